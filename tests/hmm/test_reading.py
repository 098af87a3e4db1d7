"""The forms that data may take, and the errors for those that it may not."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from seqjax import hmm
from seqjax.hmm.data.encoding import read
from tests.hmm.reference import EMISSIONS, model_of

BASES = model_of(hmm.Categorical.from_probs(np.full((2, 4), 0.25), alphabet="ACGT", unknown="N"))
WORDS = model_of(hmm.Categorical.from_probs(np.full((2, 2), 0.5), alphabet=["no", "yes"]))
COUNTS, PAIRS, MIXED = (model_of(EMISSIONS[n]) for n in ("poisson", "gaussian", "independent"))
NAN = np.nan


@pytest.mark.parametrize(
    ("model", "data", "rows", "lengths"),
    [
        (BASES, "GNA", [2, NAN, 0], None),
        (BASES, ["G", NAN, "A", None], [2, NAN, 0, NAN], None),
        (BASES, [2, None, 0], [2, NAN, 0], None),
        (BASES, np.array(["G", "A"]), [2, 0], None),
        (BASES, ["GT", "", "A"], [2, 3, 0], [2, 0, 1]),
        (BASES, np.array([[2], [0]]), [2, 0], None),
        (WORDS, ["yes", "no"], [1, 0], None),
        (WORDS, [["yes", "no"], ["no"]], [1, 0, 0], [2, 1]),
        (COUNTS, range(3), [0, 1, 2], None),
        (COUNTS, [1, None], [1, NAN], None),
        (COUNTS, np.ma.masked_equal([1, -9], -9), [1, NAN], None),
        (COUNTS, jnp.arange(4).reshape(2, 2), [0, 1, 2, 3], [2, 2]),
        (COUNTS, (np.arange(n, dtype="uint8") for n in (1, 2)), [0, 0, 1], [1, 2]),
        (COUNTS, np.array([np.ones(1), np.ones(2)], object), [1, 1, 1], [1, 2]),
        (PAIRS, [[1, 2], [3, 4]], [[1, 2], [3, 4]], None),
        (PAIRS, [[[1, 2]], []], [[1, 2]], [1, 0]),
    ],
)
def test_forms_of_data(model, data, rows, lengths):
    corpus = read(model, data)
    np.testing.assert_array_equal(corpus.observations.values, rows)
    assert corpus.single == (lengths is None)
    assert corpus.lengths.tolist() == (lengths or [len(rows)])


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (COUNTS, [], {}, "nothing to fit"),
        (COUNTS, [[], [NAN]], {}, "nothing to fit"),
        (COUNTS, [[1], [2, -3]], {}, "-3 at position 1 of sequence 1 is not a count"),
        (COUNTS, [[1.5]], {}, "1.5 at position 0 of sequence 0 is not a count"),
        (COUNTS, [[1], [2, "x"]], {}, "'x' at position 1 of sequence 1 is not a number"),
        (BASES, ["AC", "", "GAx"], {}, "'x' at position 2 of sequence 2 .* one of 'A', 'C'"),
        (WORDS, ["yes", "nope"], {}, "'nope' at position 1 of sequence 0"),
        (COUNTS, [[1], [2]], {"labels": [0, 1]}, "a list for each of the 2 sequences"),
        (COUNTS, [[1]], {"prior": hmm.Prior(sticky=[1, 2, 3])}, "one for each state"),
        (BASES, [[0, 4]], {}, "4 at position 1 of sequence 0 .* from 0 to 3"),
        (PAIRS, [np.ones((2, 2)), np.ones((2, 3))], {}, r"position 0 of sequence 1 has shape \(3,"),
        (PAIRS, [[[1, 2], [1]]], {}, r"position 1 of sequence 0 has shape \(1,\)"),
        (PAIRS, [[[1, 2], [3, np.inf]]], {}, "inf at position 1 of sequence 0, column 1,"),
        (PAIRS, [[[1, 1e300]]], {}, "for float64 to hold its density"),
        (MIXED, [[[1, 2, 3], [-1, -2, -3]]], {}, "-1 at position 1 of sequence 0, column 0,"),
        (COUNTS, [[1, 2]], {"labels": [[0]]}, "sequence 0 has 2 positions but 1 labels"),
        (COUNTS, [[1, 2]], {"labels": [[0, 2]]}, "2 at position 1 of sequence 0 is not a label"),
        (COUNTS, [[1], [2]], {"weights": [1, -1]}, "sequence 1 has weight -1"),
        (COUNTS, [[1]], {"frozen": "means"}, "this model has initial, transition, emission.rates"),
        (PAIRS, [[1, 2]], {"frozen": {"covariances": np.eye(2) > 0}}, "part of a matrix"),
    ],
)
def test_errors_name_the_place(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        hmm.baum_welch(model, data, **options)


@pytest.mark.parametrize("family", [hmm.Gaussian, hmm.Poisson, hmm.Categorical, hmm.Bernoulli])
def test_fit_names_the_place_too(family):
    with pytest.raises(ValueError, match="inf at position 1 of sequence 1"):
        hmm.fit(jax.random.key(0), [[1.0], [0.0, np.inf]], 2, family)


def test_fit_reads_words_by_the_declared_alphabet():
    family = hmm.Categorical.family(alphabet=["no", "yes"])
    model = hmm.fit_supervised(["yes", "yes", "no", "yes"], [0, 0, 0, 0], 1, family)
    np.testing.assert_allclose(model.emission.probs, [[0.25, 0.75]], 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: hmm.decode(BASES, {"A": "AC"}), "got a dict"),
        (lambda key: hmm.decode(BASES, [b"AC"]), "sequence 0 is bytes"),
        (lambda key: hmm.sample(0, COUNTS, 3), "must be a random key"),
        (lambda key: hmm.sweep(key, [1], 3, hmm.Poisson), "the sizes to try"),
        (lambda key: hmm.fit(key, [1], 2, hmm.Poisson, frozen="transition"), "would only guess"),
        (lambda key: hmm.Categorical.family(alfabet=3), r"family\(\).*alfabet"),
        (lambda key: model_of(hmm.Poisson), "with its parameters"),
        (lambda key: model_of(hmm.DiagonalGaussian([[NAN], [0]], [[1], [1]])), "means holds NaN"),
        (lambda key: jax.jit(lambda model: hmm.smooth(model, [1]))(COUNTS), "use hmm.to_chain"),
    ],
)
def test_a_mistaken_call_gets_its_remedy(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(jax.random.key(0))


def test_sparse_codes_are_refused():
    with pytest.raises(ValueError, match=r"21 symbols have codes up to 11000020.* renumber"):
        hmm.fit(jax.random.key(0), 11_000_000 + np.arange(21), 2, hmm.Categorical)


def test_a_soft_masked_genome_needs_one_option():
    probs = [[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]]
    strict, either = (
        model_of(hmm.Categorical.from_probs(probs, alphabet="ACGT", unknown="N", ignore_case=on))
        for on in (False, True)
    )
    assert hmm.log_likelihood(either, "ACgtn") == hmm.log_likelihood(strict, "ACGTN")
    with pytest.raises(ValueError, match=r"'g' at position 2 .*ignore_case=True"):
        hmm.decode(strict, "ACgt")


def test_pandas_own_missing_value_is_missing():
    frame, model = pd.DataFrame({"a": [1, pd.NA], "b": [0.5, 2.0]}), model_of(EMISSIONS["diagonal"])
    expected = hmm.log_likelihood(model, np.array([[1, 0.5], [np.nan, 2]]))
    assert hmm.log_likelihood(model, frame) == expected
    assert hmm.log_likelihood(model, frame.convert_dtypes()) == expected


def test_a_raw_series_for_an_autoregression_names_lagged():
    with pytest.raises(ValueError, match=r"hmm\.lagged\(series, 1\)"):
        hmm.decode(model_of(EMISSIONS["regression"]), np.ones((9, 2)))


@pytest.mark.parametrize("query", [hmm.decode, hmm.smooth])
def test_a_reading_whose_density_overflows_is_named(query):
    with pytest.raises(ValueError, match=r"e\+200 at position 1 .*column 1"):
        query(model_of(EMISSIONS["diagonal"]), np.array([[0, 0], [0, 1e200], [1, 1]]))
