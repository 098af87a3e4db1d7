import itertools
import math

import numpy as np
import pytest

from seqjax.optimize import Algorithm
from seqjax.optimize.algorithms import Iterate
from seqjax.optimize.loop import Loop, total


def run(values, *, rounding=math.inf, max_iter=20, tol=0.0, **options):
    values = iter(values)

    def step(count):
        return count + 1, Iterate(count, next(values), rounding=rounding)

    algorithm = Algorithm(init=lambda: 0, evaluate=step, step=step)
    return Loop(max_iter, tol, **options).run(algorithm)[0][0]


@pytest.mark.parametrize("max_iter", [0, 3])
def test_zero_tolerance_runs_every_iteration(max_iter):
    result = run(itertools.repeat(1.0), max_iter=max_iter)
    assert (result.params, len(result.values)) == (max_iter, max_iter + 1)
    assert result.stop_reason == "max_iter"


def test_patience_counts_quiet_iterations_in_a_row():
    result = run([9, 8, 8, 8, 4, 4, 4, 4, 1], tol=1e-3, patience=3)
    assert (result.params, result.stop_reason) == (7, "converged")


def test_an_objective_of_zero_converges():
    assert run(itertools.repeat(0.0), tol=1e-3).stop_reason == "converged"


@pytest.mark.parametrize(
    ("values", "maximize", "reason"),
    [
        ([3, 2, math.nan], False, "non_finite"),
        ([3, 2, math.inf], False, "non_finite"),
        ([3, 2, 2.5], False, "increased"),
        ([1, 2, 1.5], True, "decreased"),
    ],
)
def test_a_failed_step_keeps_the_last_good_one(values, maximize, reason):
    result = run(values, rounding=0.1, maximize=maximize, tol=1e-3)
    assert (result.params, result.values.tolist(), result.stop_reason) == (1, values[:2], reason)


def test_only_true_stops_from_a_callback():
    seen = []
    result = run(range(9, 0, -1), callback=lambda step: seen.append(step) or step.iteration == 2)
    assert (seen, result.stop_reason) == ([(0, 9, 0), (1, 8, 1), (2, 7, 2)], "callback")
    assert run(range(9, 0, -1), max_iter=4, callback=lambda step: 12).stop_reason == "max_iter"


def test_the_bar_needs_a_terminal_or_a_request(capsys):
    run([2, 1], max_iter=1)
    assert capsys.readouterr().err == ""
    run([2, 1], max_iter=1, progress=True)
    assert "0/1" in capsys.readouterr().err


@pytest.mark.parametrize("bad", [{"max_iter": -1}, {"max_iter": 2.5}, {"tol": math.nan}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        run([1], **bad)


def test_terms_add_up_in_float64():
    assert total(np.array([2**24, 1, 1], np.float32)) == 2**24 + 2
