"""Data as people pass them: frames, panels, missing values of every kind, and ambiguous lists."""

import datetime
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seqjax import hmm, storage
from seqjax.hmm.data.values import as_values
from tests.hmm.reference import EMISSIONS, model_of, simulate

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
STATES, VALUES = simulate(EMISSIONS["diagonal"], 60)
DAYS = pd.date_range("2020-01-01", periods=60)
FRAME = pd.DataFrame(VALUES, DAYS, ["a", "b"])
INPUTS = pd.DataFrame(RANDOM.normal(size=(60, 2)), DAYS, ["u", "v"])
COUNTS = model_of(EMISSIONS["poisson"])
DRIVEN = COUNTS._replace(
    input_weights=RANDOM.normal(size=(2, 2, 2)), names=hmm.model.Names(None, ("u", "v"))
)
SERIES = pd.Series(simulate(EMISSIONS["poisson"], 60)[1], DAYS, name="count")
LONG = pd.DataFrame(
    {"id": np.tile(["c", "a", "b"], 20), "time": np.arange(60) // 3, "count": SERIES.to_numpy()}
)
EACH = {name: LONG["count"][LONG["id"] == name].to_numpy() for name in "abc"}
PANELS = {"index": LONG.set_index(["id", "time"])["count"], "group-by": LONG.groupby("id")["count"]}


@pytest.fixture(scope="module")
def named():
    return hmm.fit(KEY, [FRAME[:30], FRAME[30:][["b", "a"]]], 2, hmm.DiagonalGaussian).model


@pytest.mark.slow
def test_frames_are_read_by_name(named, tmp_path):
    plain = hmm.fit(KEY, [VALUES[:30], VALUES[30:]], 2, hmm.DiagonalGaussian).model
    assert_array_equal(named.emission.means, plain.emission.means)
    storage.save(tmp_path / "model", named)
    wanted, other = hmm.smooth(plain, VALUES), FRAME.assign(note="x")[["note", "b", "a"]]
    for model in named, storage.load(tmp_path / "model"), pickle.loads(pickle.dumps(named)):
        assert_array_equal(hmm.smooth(model, other), wanted)
        assert_array_equal(hmm.smooth(model, VALUES), wanted)
    assert_array_equal(hmm.to_chain(named, other).unary, hmm.to_chain(plain, VALUES).unary)
    belief = hmm.filter_step(named, hmm.Belief.start(named), other.iloc[0])
    assert_allclose(belief.probs, hmm.filter(plain, VALUES)[0], atol=1e-6)
    with pytest.raises(ValueError, match=r"\['a', 'b'\] are expected"):
        hmm.smooth(named, FRAME.rename(columns={"a": "c"}))


@pytest.mark.slow
def test_every_fit_keeps_the_names(named):
    start, ours = named._replace(names=None), named.names
    assert hmm.baum_welch(start, FRAME, max_iter=1).model.names == ours
    assert hmm.baum_welch(start, lambda: [FRAME], max_iter=1).model.names == ours
    assert hmm.online_em(start, iter([FRAME])).model.names == ours
    assert hmm.fit_supervised(FRAME, STATES, 2, hmm.DiagonalGaussian).names == ours
    assert hmm.sort_states(named).names == ours


def test_inputs_and_labels_are_aligned_or_refused():
    wanted = hmm.log_likelihood(DRIVEN, SERIES.to_numpy(), inputs=INPUTS.to_numpy())
    shuffled = INPUTS.sample(frac=1, random_state=0)[["v", "u"]]
    assert hmm.log_likelihood(DRIVEN, SERIES, inputs=shuffled) == wanted
    assert hmm.log_likelihood(DRIVEN, [SERIES], inputs=[shuffled]) == [wanted]
    ahead = hmm.forecast(DRIVEN, SERIES[:50], 4, inputs=shuffled).states
    plain = hmm.forecast(DRIVEN, SERIES[:50].to_numpy(), 4, inputs=INPUTS[:54].to_numpy())
    assert_array_equal(ahead, plain.states)
    labels = pd.Series(STATES, DAYS)
    found = [hmm.criteria(COUNTS, SERIES, labels=x) for x in (labels[::-1], STATES)]
    assert found[0] == found[1]
    with pytest.raises(ValueError, match="no row for 2020-01-01"):
        hmm.decode(DRIVEN, SERIES, inputs=INPUTS.shift(5, freq="D"))


@pytest.mark.parametrize(
    "index",
    [DAYS, DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%m/%d/%Y"), DAYS.date, DAYS.to_period()],
)
def test_times_must_increase(index):
    series = SERIES.set_axis(index)
    assert hmm.log_likelihood(COUNTS, series) == hmm.log_likelihood(COUNTS, SERIES.to_numpy())
    for wrong in series[::-1], pd.concat([series, series]):
        with pytest.raises(ValueError, match="times must increase"):
            hmm.decode(COUNTS, wrong)


def test_row_numbers_may_come_in_any_order():
    assert len(hmm.decode(COUNTS, SERIES.reset_index(drop=True)[::-1])) == 60


@pytest.mark.parametrize("kind", PANELS)
@pytest.mark.slow
def test_a_panel_is_a_sequence_for_each_subject(kind):
    panel, each = PANELS[kind], list(EACH.values())
    index = LONG.index if kind == "group-by" else panel.index
    totals = hmm.log_likelihood(COUNTS, panel)
    assert_allclose(totals[list(EACH)], hmm.log_likelihood(COUNTS, each))
    posteriors = hmm.smooth(COUNTS, panel)
    assert posteriors.index.equals(index)
    assert_allclose(posteriors[LONG["id"].to_numpy() == "a"], hmm.smooth(COUNTS, EACH["a"]))
    for found in hmm.decode(COUNTS, panel), hmm.residuals(COUNTS, panel):
        assert found.index.equals(index)
    assert hmm.predict(COUNTS, panel).means.index.equals(index)
    wanted = hmm.forecast(COUNTS, EACH["b"], 2).observations
    assert_allclose(hmm.forecast(COUNTS, panel, 2).observations["b"], wanted)
    assert_allclose(hmm.predict(COUNTS, panel, 2).means["b"], wanted)
    assert hmm.segments(COUNTS, panel).loc["a"]["stop"].iloc[-1] == 20
    weights = pd.Series({"b": 2, "c": 0, "a": 1})
    total = hmm.criteria(COUNTS, panel, weights=weights).log_likelihood
    assert total == pytest.approx(totals["a"] + 2 * totals["b"])
    inputs = INPUTS.set_axis(index)
    wanted = hmm.log_likelihood(DRIVEN, EACH["a"], inputs=INPUTS.to_numpy()[1::3])
    for given in inputs[::-1], inputs.to_numpy():
        assert hmm.log_likelihood(DRIVEN, panel, inputs=given)["a"] == pytest.approx(wanted)
    rows = hmm.lagged(panel, 1)
    own = rows.get_group("a") if kind == "group-by" else rows.loc["a"]
    assert_array_equal(own, hmm.lagged(EACH["a"], 1))


def test_a_group_by_is_read_by_its_own_keys():
    wanted = hmm.log_likelihood(COUNTS, PANELS["group-by"]).sort_index()
    table, dated = LONG[["id", "count"]], LONG.assign(time=DAYS).set_index(["time", "id"])
    numbered = table.assign(id=table["id"].map(ord)).set_index("id")
    for data in (
        table.groupby(table["id"]),
        table.groupby(pd.Grouper(key="id")),
        numbered.groupby("id"),
        dated["count"].groupby(level="id"),
    ):
        assert_allclose(hmm.log_likelihood(COUNTS, data).sort_index(), wanted)
    with pytest.raises(ValueError, match="times must increase"):
        hmm.decode(COUNTS, dated["count"][::-1].groupby(level="id"))


def test_inputs_and_weights_go_to_their_own_subjects():
    table = LONG.join(INPUTS.reset_index(drop=True)).set_index(DAYS[np.arange(60) // 3])
    people, others = table.groupby("id"), table.sort_values("id", ascending=False).groupby("id")
    wanted = hmm.log_likelihood(DRIVEN, people["count"], inputs=people[list(INPUTS)])
    assert_allclose(
        hmm.log_likelihood(DRIVEN, people["count"], inputs=others[list(INPUTS)]), wanted
    )
    weights, each = pd.Series({"c": 0, "b": 0, "a": 1}), people["count"].apply(np.array)
    total = hmm.criteria(COUNTS, each, weights=weights).log_likelihood
    assert total == pytest.approx(hmm.log_likelihood(COUNTS, each["a"]))


@pytest.mark.parametrize("form", ["%Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%b %d, %Y", "%Y%m%d"])
def test_dates_as_text_must_increase_too(form):
    series = SERIES.set_axis(DAYS.strftime(form))
    assert len(hmm.decode(COUNTS, series)) == 60
    with pytest.raises(ValueError, match="times must increase"):
        hmm.decode(COUNTS, series[::-1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PANELS["index"][::-1], "times must increase"),
        (LONG.assign(time=DAYS).set_index(["time", "id"])["count"], "swaplevel"),
        (LONG.assign(id=LONG["id"].where(LONG.index > 0)).groupby("id")["count"], "no subject"),
        (SERIES.set_axis(pd.MultiIndex.from_product([DAYS[:20], range(3)])), "swaplevel"),
        ([PANELS["index"]], "pass it alone"),
    ],
)
def test_a_doubtful_panel_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        hmm.decode(COUNTS, data)


@pytest.mark.parametrize(
    "given",
    [
        np.ma.masked_equal([1, -999, 3], -999),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        [1, pd.NA, 3],
        [1, np.ma.masked, 3],
        pd.Series([1, None, 3], dtype="category"),
        np.array([1_000_000, "NaT", 3_000_000], "m8[us]"),
        pd.to_timedelta([1, None, 3], unit="s"),
        pd.Series(pd.to_datetime([1, None, 3], unit="s", utc=True)).dt.tz_convert("Asia/Tokyo"),
        [datetime.timedelta(seconds=1), pd.NaT, datetime.timedelta(seconds=3)],
        np.array([0x3FF0 << 48, 0x7FF00000000007A2, 0x4008 << 48], np.uint64).view(float),  # R's
    ],
)
def test_what_means_missing_is_missing_and_times_are_seconds(given):
    assert_array_equal(as_values(given).astype(np.float32), [1, np.nan, 3])


def test_lagged_keeps_masks_and_dates():
    assert_array_equal(hmm.lagged(np.ma.masked_equal([1, 9, 3], 9), 1)[2], [3, np.nan])
    assert hmm.lagged(SERIES, 2).index.equals(DAYS)
    assert [each.shape for each in hmm.lagged([SERIES, np.ones(60)], 1)] == [(60, 2)] * 2
    with pytest.raises(ValueError, match="could be the steps of one sequence, or 2 sequences"):
        hmm.lagged([[1.0, 2, 3], [4.0, 5, 6]], 1)


@pytest.mark.parametrize(
    ("data", "family", "message"),
    [
        (VALUES.tolist(), hmm.Gaussian, r"np\.array\(rows\) for one"),
        ([[0], [0], [1]], hmm.Poisson, "steps of one sequence"),
        (["sunny", "rainy", "sunny"], hmm.Categorical, r"np\.array\(strings\)"),
        ("the quick brown fox jumps".split(), hmm.Categorical, "symbols of one"),  # noqa: SIM905
        (["low", "mid", "high"], hmm.Categorical, "symbols of one"),
        ([0, 1, "absent", "refused"], hmm.Categorical, "mix numbers"),
        ("ACGTacgtR", hmm.Categorical, "ignore_case=True"),
    ],
)
def test_what_has_two_readings_is_refused(data, family, message):
    with pytest.raises(ValueError, match=message):
        hmm.fit(KEY, data, 2, family)


@pytest.mark.slow
def test_a_series_of_names_is_one_sequence_and_a_categorical_keeps_its_order():
    words = pd.Series(["low", "high", None, "high"])
    fit = hmm.fit(KEY, words, 1, hmm.Categorical, restarts=1)
    assert fit.model.emission.alphabet == ("high", "low")
    ordered = words.astype(pd.CategoricalDtype(["low", "middle", "high"], ordered=True))
    fit = hmm.fit(KEY, ordered, 1, hmm.Categorical, restarts=1)
    means = hmm.predict(fit.model, ordered, 1).means
    assert means.iloc[0].to_dict() == pytest.approx({"low": 1 / 3, "middle": 0, "high": 2 / 3})
    assert list(means) == ["low", "middle", "high"]
    assert hmm.criteria(fit, ordered).num_parameters == 1
    codes = np.array([1, 2, 2, 1])
    assert hmm.criteria(hmm.fit(KEY, codes, 1, hmm.Categorical, restarts=1), codes)[1] == 1
