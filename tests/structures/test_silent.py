"""Automata, alignments, warpings and CTC, against lists of their outcomes made in plain Python."""

import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from Bio import Align
from scipy import special, stats

import seqjax as sj
from seqjax import semirings as sr
from seqjax import structures as st
from seqjax import testing
from seqjax.chain.structure import chain_under
from tests.semirings.custom import Matrices

RNG = np.random.default_rng(0)
GRID, UNARY, PAIRS, ENDS = (RNG.normal(size=s) for s in [(3, 3), (4, 3), (3, 3), (2, 3)])
# Parallel arcs, and silent routes that are ambiguous, branch, and lie at both ends.
ARCS = [
    (3, 1, None),
    (3, 2, None),
    (2, 1, None),
    (1, 1, 0),
    (1, 0, 1),
    (1, 0, 1),
    (0, 3, 2),
    (0, 4, None),
    (1, 4, None),
    (2, 0, 2),
]
WEIGHTS = RNG.normal(size=len(ARCS))
MASK = np.array([True, False, True, True])


def walks(state, left):
    if state == 4 and not left:
        yield ()
    for number, (source, target, label) in enumerate(ARCS):
        if source == state and (label is None or left):
            yield from ((number, *rest) for rest in walks(target, left - (label is not None)))


def automaton_case(paired):
    automaton = st.Automaton(*zip(*ARCS, strict=True), WEIGHTS, start=3, final=[4])
    chain = sj.Chain(UNARY, *([PAIRS, *ENDS] if paired else [None]), mask=MASK)
    outcomes = []
    for walk in walks(3, 3):
        read = [ARCS[n] for n in walk if ARCS[n][2] is not None]
        y, marks, rows = [arc[2] for arc in read], np.zeros((4, 3)), np.full((2, 4), -1)
        marks[MASK, y], rows[:, MASK] = 1, [y, [arc[1] for arc in read]]
        pairs = ENDS[0, y[0]] + PAIRS[y[:-1], y[1:]].sum() + ENDS[1, y[-1]]
        outcomes.append(
            ((marks * UNARY).sum() + WEIGHTS[list(walk)].sum() + paired * pairs, marks, rows)
        )
    return st.Constrained(chain, automaton), outcomes


def moves(n, m):
    if n == m == 0:
        yield ""
    for move, down, right in ("M", 1, 1), ("X", 1, 0), ("Y", 0, 1):
        if n >= down and m >= right:
            yield from (rest + move for rest in moves(n - down, m - right))


def padded(grid):
    return np.pad(grid, ((0, 1), (0, 1)), constant_values=np.nan)


def alignment_case(mode):
    spans = [(0, 3)] if mode == "global" else list(itertools.combinations(range(4), 2))
    outcomes = [] if mode == "global" else [(0.0, np.zeros((4, 4)), np.full((2, 4), -1))]
    for (top, bottom), (left, right) in itertools.product(spans, spans):
        for path in moves(bottom - top, right - left):
            if mode == "local" and path[0] + path[-1] != "MM":
                continue
            i, j, marks, rows = top, left, np.zeros((4, 4)), np.full((2, 4), -1)
            for move in path:
                j += move != "X"
                if move != "Y":
                    marks[i, j - 1], rows[:, i] = move == "M", [j - 1 if move == "M" else -1, j]
                    i += 1
            gaps = sum(-0.7 - 0.2 * (len(run) - 1) for run in re.findall("X+|Y+", path))
            outcomes.append(((marks[:3, :3] * GRID).sum() + gaps, marks, rows))
    return st.Alignment(padded(GRID), -0.7, -0.2, mode, lengths=(3, 3)), outcomes


def warping_case():
    outcomes = []
    for path in moves(2, 2):
        cells = np.cumsum([[0, 0], *([move != "Y", move != "X"] for move in path)], 0)
        marks = np.zeros((4, 4))
        marks[*cells.T] = 1
        rows = np.where(marks.any(1), [marks.argmax(1), 3 - marks[:, ::-1].argmax(1)], -1)
        outcomes.append((GRID[*cells.T].sum(), marks, rows))
    return st.Warping(padded(GRID), lengths=(3, 3)), outcomes


def collapsed(frames, blank):
    return [label for label, _ in itertools.groupby(frames) if label != blank]


def ctc_case():
    scores, outcomes = RNG.normal(size=(6, 3)), []
    live = np.arange(6) != 2
    for frames in itertools.product(range(3), repeat=5):
        if collapsed(frames, 1) == [2, 0, 0]:
            marks, rows, y = np.zeros((6, 3)), np.full((2, 6), -1), np.array(frames)
            begun = np.cumsum((y != 1) & (np.diff(y, prepend=-1) != 0))
            marks[live, y], rows[:, live] = (
                1,
                [y, np.where(y == 1, -1, np.array([0, 2, 3])[begun - 1])],
            )
            outcomes.append(((marks * scores).sum(), marks, rows))
    scores[2] = np.nan
    return st.CTC(scores, [2, 9, 0, 0], mask=live, label_mask=[1, 0, 1, 1], blank=1), outcomes


CASES = {
    "automaton": automaton_case(True),
    "automaton alone": automaton_case(False),
    "global": alignment_case("global"),
    "local": alignment_case("local"),
    "warping": warping_case(),
    "ctc": ctc_case(),
}


def cases(*quick):
    each = (
        pytest.param(*x, id=n, marks=[pytest.mark.slow] * (n not in quick))
        for n, x in CASES.items()
    )
    return pytest.mark.parametrize(("structure", "outcomes"), list(each))


def posterior(outcomes):
    scores, marks, rows = map(np.array, zip(*outcomes, strict=True))
    return scores, special.softmax(scores), marks, rows


@cases("automaton", "local", "warping")
@pytest.mark.slow
def test_marginals_and_the_best_outcome(structure, outcomes):
    scores, probs, marks, rows = posterior(outcomes)
    np.testing.assert_allclose(sj.marginals(structure), np.tensordot(probs, marks, 1), atol=2e-6)
    *best, score = sj.viterbi(structure)
    np.testing.assert_array_equal(best, rows[scores.argmax()])
    assert score == pytest.approx(scores.max(), abs=1e-5)


@cases("global")
def test_sums_and_entropy(structure, outcomes):
    scores, probs, *_ = posterior(outcomes)
    found = sj.path_sum(structure, sr.Product(sr.Count(), sr.Log(), sr.Tempered(0.5)))
    expected = len(scores), special.logsumexp(scores), special.logsumexp(2 * scores) / 2
    np.testing.assert_allclose(found, expected, 1e-5)
    assert sj.entropy(structure) == pytest.approx(stats.entropy(probs), 1e-5)


@cases()
def test_every_other_query(structure, outcomes):
    scores, probs, marks, rows = posterior(outcomes)
    order = np.argsort(-scores)[:6]
    *found, best = sj.top_k(structure, 6)
    np.testing.assert_allclose(best, scores[order], atol=1e-5)
    np.testing.assert_array_equal(np.stack(found, 1), rows[order])
    draws = np.stack(sj.sample(jax.random.split(jax.random.key(0), 4000), structure)[:2], 1)
    kinds, numbers = np.unique(np.concatenate([rows, draws]), axis=0, return_inverse=True)
    expected = np.bincount(numbers[: len(rows)], probs, len(kinds))
    np.testing.assert_allclose(
        np.bincount(numbers[len(rows) :], minlength=len(kinds)) / 4000, expected, atol=0.025
    )
    sharper = stats.entropy(probs, special.softmax(2 * scores))
    assert sj.kl_divergence(structure, sj.scaled(structure, 2.0)) == pytest.approx(sharper, 1e-4)
    slope = jax.grad(lambda factor: sj.log_partition(sj.scaled(structure, factor)))
    assert slope(1.0) == pytest.approx(probs @ scores, abs=1e-5)
    assert jax.grad(slope)(1.0) == pytest.approx(probs @ scores**2 - (probs @ scores) ** 2, 1e-4)
    for method in "sequential", "parallel":
        hard = sj.marginals(structure, semiring=sr.MaxPlus(), method=method)
        np.testing.assert_array_equal(hard, marks[order[0]])
    assert testing.enumerate_paths(structure, sr.Count()) == len(scores)


@cases("ctc")
@pytest.mark.parametrize("factor", [1.0, pytest.param(1e6, marks=pytest.mark.slow)])
def test_a_compiled_gradient_is_exact_for_small_scores_and_for_huge(structure, outcomes, factor):
    scores, _, marks, _ = posterior(outcomes)
    probs = special.softmax(factor * scores)

    @jax.jit
    def run(factor):
        total = jax.value_and_grad(lambda x: sj.log_partition(sj.scaled(structure, x)))(factor)
        return *total, sj.marginals(sj.scaled(structure, factor))

    value, slope, marginals = run(factor)
    np.testing.assert_allclose(
        [value, slope], [special.logsumexp(factor * scores), probs @ scores], 1e-5, 1e-5
    )
    np.testing.assert_allclose(marginals, np.tensordot(probs, marks, 1), atol=2e-6)


@cases()
def test_backward_sums_keep_the_order_of_a_product(structure, outcomes):
    semiring = Matrices()
    chain = chain_under(structure, semiring, False)[0]
    alpha, beta = (query(chain, semiring, lifted=True) for query in (sj.forward, sj.backward))
    live = np.asarray(chain.mask)
    totals = np.einsum("tkab,tkbc->tac", alpha, beta)[live]
    np.testing.assert_allclose(
        totals, np.broadcast_to(totals[0], totals.shape), 1e-4, 1e-4 * abs(totals).max()
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["automaton", "global", "local"])
def test_the_loss_of_given_labels(name):
    structure, outcomes = CASES[name]
    scores, probs, _, rows = posterior(outcomes)
    labels = rows[-1, 0]
    given = labels.clip(0) if name == "automaton" else labels
    expected = -np.log(probs[(rows[:, 0] == labels).all(1)].sum())
    assert st.crf_loss(structure, given) == pytest.approx(expected, 1e-5)
    check = testing.check_gradient(
        lambda factor: sj.scaled(structure, factor), jnp.float32(1), given
    )
    assert check.expected == pytest.approx(probs @ scores, 1e-4)


@pytest.mark.slow
def test_a_transition_may_vary_and_a_sequence_may_be_empty():
    automaton, tables = st.Automaton.from_regex(".*", "abc"), RNG.normal(size=(3, 3, 3))
    chain = sj.Chain(UNARY, tables, *ENDS, MASK)
    np.testing.assert_allclose(
        sj.marginals(st.Constrained(chain, automaton)), sj.marginals(chain), atol=1e-6
    )
    both = st.Automaton.stack([automaton, st.Automaton.from_regex("a+", "abc")])
    assert sj.log_partition(st.Constrained(sj.Chain(UNARY[:0], PAIRS), both)).tolist() == [
        0,
        -np.inf,
    ]


def test_a_regular_expression_counts_each_labelling_once_and_compiles_once():
    patterns = [
        "a+ (b | c c)* a?",
        "(a | a b | b)* . {2}",
        "[^a]{1,2} (a* )* [a c]?",
        "a{3,} (b c){0} | 'b' c{,3} a{0}",
    ]
    traces = []

    @jax.jit
    def count(automata):
        traces.append(1)
        return sj.path_sum(st.Constrained(sj.Chain(UNARY, PAIRS), automata), sr.Count())

    for pair in patterns[:2], patterns[2:]:
        automata = [st.Automaton.from_regex(pattern, "abc") for pattern in pair]
        words = list(map("".join, itertools.product("abc", repeat=4)))
        expected = [sum(bool(re.fullmatch(re.sub("[ ']", "", p), w)) for w in words) for p in pair]
        assert count(st.Automaton.stack(automata, num_states=12, num_arcs=30)).tolist() == expected
    assert len(traces) == 1
    listed = st.Automaton.from_sequences(["abca", "abca", "ab", "cbca"], "abc")
    assert count(st.Automaton.stack([listed] * 2, num_states=12, num_arcs=30)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: st.Automaton([0, 1, 2], [1, 2, 1], [0, None, None], final=2),
            "cycle, (1 → 2 → 1|2 → 1 → 2)",
        ),
        (lambda: st.Automaton([0], [10**9], [0], final=0), "at most 20,000 states"),
        (lambda: st.Automaton.from_regex(".* a .{30}", "ab"), "over 2,000 states"),
        (lambda: st.Automaton.from_regex("((a{99}){99}){99}", "ab"), "over 2,000 states"),
        (lambda: st.Automaton.from_regex("(a?){1000}", "ab"), "too much work"),
        (lambda: st.Automaton.from_regex("a+? b", "ab"), "must follow a label or a group"),
        (lambda: st.Automaton.from_regex("a{} b", "ab"), "unmatched {"),
        (lambda: st.crf_loss(st.Alignment(GRID, -1, -1), [0, 3, -1]), r"match at \[1\] is no item"),
        (lambda: st.Automaton.from_regex("ab+", "ab"), "'ab' is not among the labels"),
        (lambda: st.Automaton.from_regex("(a b", "ab"), r"unmatched \("),
        (lambda: st.Automaton.from_regex("a{3,2}", "ab"), "larger count first"),
        (lambda: st.Automaton.from_regex("a [b", "ab"), r"unmatched \["),
        (lambda: st.ctc_loss(UNARY, None, [1, 0], None), r"label at \[1\] is the blank"),
        (lambda: st.ctc_loss(UNARY[None], [4], [[1]], [1]), "rather than lengths"),
        (lambda: sj.viterbi(st.Alignment(GRID, -1, -1, lengths=(4, 1))), "room for 0 to 3"),
        (lambda: sj.sparsemax(st.Warping(GRID)), "cannot regroup"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_ctc_is_optaxs_and_an_impossible_transcript_has_no_gradient():
    logits, labels = np.float32(3 * RNG.normal(size=(4, 30, 5))), RNG.integers(1, 5, (4, 8))
    gaps = (
        np.float32(np.arange(30) >= [[30], [20], [9], [3]]),
        np.float32(np.arange(8) >= [[8], [5], [0], [4]]),
    )

    def run(loss):
        values, pull_back = jax.vjp(lambda x: loss(x, gaps[0], labels, gaps[1]), logits)
        return values, pull_back(jnp.ones(4))[0]

    (values, slopes), expected = (
        jax.jit(run, static_argnums=0)(f) for f in (st.ctc_loss, optax.ctc_loss)
    )
    np.testing.assert_allclose(values, [*expected[0][:3], np.inf], 1e-5)
    np.testing.assert_allclose(slopes, expected[1].at[3].set(0), atol=1e-4)


@pytest.mark.slow
def test_ctc_is_pytorchs():
    torch = pytest.importorskip("torch")
    logits, labels = 3 * RNG.normal(size=(1, 200, 6)), RNG.integers(1, 6, (1, 30))
    x = torch.tensor(logits, requires_grad=True)
    loss = torch.nn.functional.ctc_loss(
        x.log_softmax(2).swapaxes(0, 1), torch.tensor(labels), [200], [30], reduction="sum"
    )
    value, slope = jax.value_and_grad(lambda x: st.ctc_loss(x, None, labels, None)[0])(logits)
    np.testing.assert_allclose(value, loss.item(), 1e-6)
    np.testing.assert_allclose(slope, torch.autograd.grad(loss, x)[0], atol=5e-6)


@pytest.mark.slow
def test_ctc_crf_and_forced_alignment_by_enumeration():
    logs, every = special.log_softmax(UNARY, 1), list(itertools.product(range(3), repeat=4))
    own = np.array([logs[range(4), frames].sum() for frames in every])
    texts = [collapsed(frames, 1) for frames in every]
    scores = own + [PAIRS[[1, *text], [*text, 1]].sum() for text in texts]
    for text in [], [2, 2], [0, 2]:
        chosen, labels = np.array([each == text for each in texts]), np.array(text, int)
        loss = st.ctc_crf_loss(UNARY, None, labels, None, PAIRS, blank_id=1)
        assert loss == pytest.approx(-np.log(special.softmax(scores)[chosen].sum()), 1e-5)
    best = np.array(every[np.where(chosen, own, -np.inf).argmax()])
    found = st.ctc_align(UNARY, None, [0, 2, 0], [0, 0, 1], blank_id=1)
    frames = [np.flatnonzero(best == label) for label in (0, 2)]
    np.testing.assert_array_equal(
        found[:2], [[*(x[0] for x in frames), -1], [*(x[-1] + 1 for x in frames), -1]]
    )
    np.testing.assert_allclose(
        found.confidences, [*(np.exp(logs[x, best[x]]).mean() for x in frames), 0], 1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["global", "local"])
def test_best_scores_are_biopythons(mode):
    table = Align.substitution_matrices.load("BLOSUM62")
    aligner = Align.PairwiseAligner(
        mode=mode, substitution_matrix=table, open_gap_score=-5, extend_gap_score=-1
    )
    first, second, lengths = *RNG.integers(20, size=(2, 8, 60)), RNG.integers(1, 61, (2, 8))
    scores = np.asarray(table)[first[:, :, None], second[:, None]]
    spelt = [
        ["".join(table.alphabet[x] for x in row[:n]) for row, n in zip(*each, strict=True)]
        for each in zip((first, second), lengths, strict=True)
    ]
    found = sj.viterbi(st.Alignment(scores, -5, -1, mode, lengths=tuple(lengths)))
    assert found.score.tolist() == list(map(aligner.score, *spelt))


@pytest.mark.slow
def test_alignments_number_as_delannoy_found():
    n, m = np.indices((6, 6))
    found = sj.path_sum(st.Alignment(np.zeros((6, 6, 5, 5)), 0, 0, lengths=(n, m)), sr.Count())
    expected = np.vectorize(
        lambda n, m: sum(math.comb(n, k) * math.comb(m, k) * 2**k for k in range(6))
    )
    np.testing.assert_array_equal(found, expected(n, m))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(400, 300), (2000, 40), (20_000, 10)])
def test_a_long_alignment_keeps_its_digits_in_float32(shape):
    structure = st.Alignment(np.float32(4 * RNG.normal(size=shape)), -3.0, -0.5)
    narrow = jax.jit(lambda x: (sj.log_partition(x), sj.marginals(x)))(structure)
    with jax.enable_x64(True):
        wide = st.Alignment(np.float64(structure.scores), -3.0, -0.5)
        np.testing.assert_allclose(narrow[0], sj.log_partition(wide), 1e-6)
        np.testing.assert_allclose(narrow[1], sj.marginals(wide), atol=3e-5)


@pytest.mark.slow
def test_a_traced_length_out_of_range_gives_nan():
    @jax.jit
    def log_z(*lengths):
        each = st.Alignment(GRID, -1, -1, lengths=lengths), st.Warping(GRID, lengths=lengths)
        return list(map(sj.log_partition, each))

    assert np.isnan([log_z(4, 3), log_z(3, 4), log_z(-1, 2)]).all()
