"""Losses and trainers that users write."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import seqjax as sj
from seqjax import crf, losses, optimize, registry
from seqjax.cli import main
from seqjax.crf.custom_losses import require_additive
from seqjax.tagger import Tagger
from tests import oracle
from tests.crf.examples import K, chain_by_loops
from tests.scale.jobs import CRF, FEATURES, TARGETS
from tests.tagger.reference import FOLDER

WORDS, TAGS = [list("rib"), list("rob"), list("rob")], [list("123"), list("453"), list("453")]


def train(loss):
    trainer = crf.LBFGS(loss=loss)
    tagger = Tagger.train(WORDS, TAGS, template="U:%x[0,0]\nB", trainer=trainer, max_iter=4)
    return tagger.marginals(WORDS[:1])[0]


def mixed(chain, labels):
    return losses.crf(chain, labels) + losses.memm(chain, labels)


@pytest.mark.parametrize(
    ("wrapped", "loss"),
    [
        (functools.partial(losses.memm), losses.memm),
        (losses.declare(local=False)(lambda chain, labels: losses.crf(chain, labels)), losses.crf),
        (jax.jit(losses.declare(local=True)(losses.memm)), losses.memm),
    ],
)
@pytest.mark.slow
def test_a_tagger_decodes_a_wrapped_loss_as_the_loss_itself(wrapped, loss):
    np.testing.assert_allclose(train(wrapped), train(loss), atol=1e-5)


def test_a_users_loss_must_say_how_to_decode():
    with pytest.raises(ValueError, match=r"losses\.declare"):
        train(mixed)
    local, whole = (losses.declare(local=x)(functools.partial(mixed)) for x in (True, False))
    assert abs(train(local) - train(whole)).max() > 0.01


def test_a_loss_may_ban_pairs_and_index_varying_edges():
    def banning(chain, labels):
        return losses.crf(
            chain._replace(transition=chain.transition.at[:, :, 0, 1].set(-np.inf)), labels
        )

    model = CRF._replace(edge=np.zeros((1, K, K)))
    require_additive(banning, model)


def test_a_constant_for_each_gap_gets_a_warning():
    with pytest.warns(UserWarning, match="only adds a constant"):
        require_additive(functools.partial(losses.structured_hinge, cost=1.0), CRF)


def test_a_wrapper_does_not_inherit_a_declaration():
    doubled = functools.wraps(losses.crf)(lambda chain, labels: 2 * losses.crf(chain, labels))
    with pytest.raises(ValueError, match="needs every label"):
        crf.fit(CRF, FEATURES[:1], [np.ones((9, K), bool)], trainer=crf.LBFGS(loss=doubled))


def test_a_declared_form_for_partial_labels_is_used():
    @losses.declare(local=False, partial=lambda chain, allowed: 2 * losses.partial(chain, allowed))
    def doubled(chain, labels):
        return 2 * losses.crf(chain, labels)

    data = CRF, FEATURES[:1], [np.arange(K) != TARGETS[0][:, None]]
    once, twice = (
        crf.fit(*data, trainer=crf.LBFGS(l2=0, loss=loss), max_iter=0).objectives
        for loss in (losses.crf, doubled)
    )
    assert twice == pytest.approx(2 * once)


def test_a_loss_that_adds_up_has_its_value_on_plain_chains():
    def expected_errors(chain, labels):
        right = jnp.take_along_axis(sj.marginals(chain), labels[..., None], -1)[..., 0]
        return (1 - right).sum(-1)

    fit = crf.fit(CRF, FEATURES, TARGETS, trainer=crf.LBFGS(l2=0, loss=expected_errors), max_iter=0)
    expected = sum(
        (1 - oracle.forward_backward(chain_by_loops(CRF, x)).marginals[np.arange(len(y)), y]).sum()
        for x, y in zip(FEATURES, TARGETS, strict=True)
        if len(y)
    )
    assert fit.objectives[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda chain, labels: losses.crf(chain, labels) / labels.shape[-1] / 1e5,
        lambda chain, labels: losses.crf(chain, labels) - 0.1 * chain.unary.mean((-2, -1)),
        lambda chain, labels: losses.structured_hinge(chain, labels, cost=jnp.eye(K)[labels]),
    ],
    ids=["per token", "smoothed", "K costs"],
)
def test_a_loss_that_packing_would_change_is_refused(loss):
    with pytest.raises(ValueError, match="one more label"):
        crf.fit(CRF, FEATURES, TARGETS, trainer=crf.LBFGS(loss=loss))


@dataclass(frozen=True, kw_only=True, slots=True)
class Steepest(crf.Trainer):
    l2: float = 1.0

    loss = losses.crf

    def algorithm(self, problem):
        def evaluate(weights):
            return weights, optimize.Iterate(weights, problem.objective(weights, l2=self.l2))

        def step(weights):
            _, gradient = problem.value_and_gradient(weights, l2=self.l2)
            return evaluate(optax.tree.add_scale(weights, -0.01, gradient))

        return optimize.Algorithm(init=lambda: problem.weights, evaluate=evaluate, step=step)


def test_a_new_trainer_resumes_without_skipping_an_iterate(tmp_path):
    fit = functools.partial(crf.fit, CRF, FEATURES, TARGETS, trainer=Steepest())
    fit(max_iter=2, checkpoint=tmp_path / "saved")
    resumed, whole = fit(max_iter=4, checkpoint=tmp_path / "saved"), fit(max_iter=4)
    assert np.diff(whole.objectives).max() < 0
    jax.tree.map(np.testing.assert_array_equal, resumed, whole)
    with pytest.raises(ValueError, match="l2 1 rather than 2"):
        fit(trainer=Steepest(l2=2), checkpoint=tmp_path / "saved")


def test_one_line_of_the_registry_brings_it_to_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("seqjax.crf.trainers.gradient.Steepest", Steepest, raising=False)
    monkeypatch.setitem(registry.TRAINERS, "STEEPEST", registry.Entry("gradient:Steepest"))
    files = [str(path) for path in (FOLDER / "tiny.template", FOLDER / "tiny.data", tmp_path / "m")]
    logs = []
    for name in ("steepest", "CRF-L2"):
        assert main(["learn", "-a", name, "-m", "2", *files]) == 0
        logs.append([line for line in capsys.readouterr().out.splitlines() if "iter=" in line])
    assert logs[0][0] == logs[1][0]
    assert logs[0][2] != logs[1][2]
