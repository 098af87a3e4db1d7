import json
import pickle
from collections import Counter

import numpy as np
import pytest

from seqjax.tagger.builtin import Builtin
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.features import Features
from seqjax.tagger.gazetteer import Gazetteer
from seqjax.tagger.selection import information_gain
from seqjax.tagger.templates import Templates

WORDS = [["New", "York", "größe"], [], ["人\n名", "New", '"\ud800'], ["York"]]
DICTS = [
    [{"w": word, **dict.fromkeys(word, -0.5 if n else 1)} for word in words]
    for n, words in enumerate(WORDS)
]
CASES = {
    "templates": (Templates(["U:%x[0,0]", "U:%x[1,0] # text", "B", "B:%x[0,0]"]), WORDS),
    "builtin": (Builtin(gazetteers={"places": ["new york"]}), WORDS),
    "dicts": (Dicts(), DICTS),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def named(features, encoded):
    """Return each token's features as sorted pairs of a string and a value."""
    values = np.ones(encoded.ids.shape) if encoded.values is None else encoded.values
    return [
        sorted(
            [(features.state.names[i], v) for i, v in zip(ids, row, strict=True) if i >= 0]
            + [(features.edge.names[i], 1) for i in edges if i >= 0]
        )
        for ids, row, edges in zip(encoded.ids, values, encoded.edge_ids, strict=True)
    ]


def extract(extractor, sentence):
    return named(*Features(extractor).grow([sentence]))


def test_batching_changes_nothing(case, monkeypatch):
    extractor, sentences = case
    features, encoded = Features(extractor).grow(iter(sentences))
    expected = named(features, encoded)
    assert encoded.ids.dtype == encoded.edge_ids.dtype == np.int32
    assert [t for s in sentences for t in named(features, features.encode([s]))] == expected
    assert named(features, features.encode(sentences * 30)) == expected * 30
    monkeypatch.setattr("seqjax.tagger.features._BATCH_TOKENS", 1)
    assert named(*Features(extractor).grow(iter(sentences))) == expected


@pytest.mark.parametrize("sentences", [[], [[]]])
def test_no_tokens(case, sentences):
    features, encoded = Features(case[0]).grow(sentences)
    assert len(features.state) == len(encoded.ids) == len(encoded.compact().edge_ids) == 0


def test_growing_keeps_old_ids(case):
    extractor, sentences = case
    old, _ = Features(extractor).grow(sentences[:1])
    new, encoded = old.grow(sentences[2:] * 2, min_count=2)
    assert new.state.names[: len(old.state)] == old.state.names
    assert new.edge.names[: len(old.edge)] == old.edge.names
    assert named(new, encoded) == named(*Features(extractor).grow(sentences[2:] * 2))
    assert old.grow(sentences[2:], min_count=99)[0].state.names == old.state.names


def test_selecting(case):
    extractor, sentences = case
    features, encoded = Features(extractor).grow(sentences)
    choice = {"state": np.array([4, 0, 1]), "edge": np.arange(len(features.edge)) % 2 == 0}
    small = features.select(**choice)
    assert small.state.names == tuple(features.state.names[i] for i in (4, 0, 1))
    kept = small.state.names + features.edge.names[::2]
    expected = [[pair for pair in token if pair[0] in kept] for token in named(features, encoded)]
    compact = features.renumber(encoded, **choice).compact()
    assert named(small, compact) == named(small, small.encode(sentences)) == expected
    assert (compact.ids[:, -1] >= 0).any()


def test_round_trips(case):
    extractor, sentences = case
    features, encoded = Features(extractor).grow(sentences)
    arrays, settings = features.to_arrays()
    stored = Features.from_arrays(arrays, json.loads(json.dumps(settings)))
    for copy in stored, pickle.loads(pickle.dumps(features)):
        assert named(copy, copy.encode(sentences)) == named(features, encoded)
    with pytest.raises(ValueError, match="damaged"):
        Features.from_arrays({**arrays, "state_names": arrays["state_names"][:-3]}, settings)


@pytest.mark.parametrize("sentence", ["New York", [3], [[3]], [[["a"]]], [None]])
def test_bad_sentences_are_named(case, sentence):
    extractor, sentences = case
    with pytest.raises(ValueError, match="sentence 4"):
        Features(extractor).encode([*sentences, sentence])


def test_dict_values():
    token = {
        "s": "cat",
        b"bytes": b"x",
        "yes": True,
        "no": False,
        "zero": 0.0,
        "n": -2,
        "numpy": {"f": np.float32(0.5), "b": np.True_, "s": np.str_("x"), "deep": {"l": ["a"]}},
        "set": {"b", "a"},
    }
    ones = ["s:cat", "bytes:x", "yes", "numpy:b", "numpy:s:x", "numpy:deep:l:a", "set:a", "set:b"]
    expected = sorted([("n", -2), ("numpy:f", 0.5), *((name, 1) for name in ones)])
    assert extract(Dicts(), [token, ["a", "a"], {}]) == [expected, [("a", 1), ("a", 1)], []]


def test_the_cut_off_counts_occurrences():
    sentence = [{"cancels": 1.5, "negative": -1, "large": 9}, {"cancels": -1.5, "negative": -1}]
    features, _ = Features(Dicts()).grow([sentence], min_count=2)
    assert features.state.names == ("cancels", "negative")


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39, 10**400, None])
def test_unusable_values_are_named(value):
    with pytest.raises(ValueError, match="sentence 1, token 0: feature 'a:b'"):
        Features(Dicts()).grow([[{}], [{"a": {"b": value}}]])


BY_VERSION = {
    1: "before=_B-1|before=_B-2|before=_B-3|after=ends|after=_B+1|after=_B+2",
    2: "bias|suffix5=id-19|suffix6=vid-19|shapes[-1]=_B-1 Xx-d|shapes[+1]=Xx-d x|shape[-2]=_B-2|"
    "shape[+2]=_B+1|inner=ovi|inner=vid|inner=id-|inner=d-1|inner=|inner=",
}


@pytest.mark.parametrize("version", BY_VERSION)
def test_builtin_strings_never_change(version):
    expected = (
        "word=Covid-19|lower=covid-19|prefix1=c|prefix2=co|prefix3=cov|prefix4=covi|suffix1=9|"
        "suffix2=19|suffix3=-19|suffix4=d-19|shape=Xx-d|case=title,first|has=digit,hyphen|length=8|"
        "lower[-2]=_B-2|lower[-1]=_B-1|lower[+1]=ends|lower[+2]=_B+1|shape[-1]=_B-1|shape[+1]=x|"
        "suffix2[-1]=_B-1|suffix2[+1]=ds|pair[-1]=_B-1 covid-19|pair[+1]=covid-19 ends|"
        f"{BY_VERSION[version]}|"
        "column1=N|column1+lower=N covid-19|column1[-1]=_B-1|column1[+1]=V|"
        "column1.pair[-1]=_B-1 N|column1.pair[+1]=N V|gazetteer[ills]=S"
    )
    extractor = Builtin(num_columns=2, gazetteers={"ills": ["COVID-19"]}, version=version)
    token, _ = extract(extractor, [["Covid-19", "N", "gold"], ["ends", "V", "gold"]])
    assert [name for name, _ in token] == sorted(expected.split("|"))


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("Москва", "shape=Xx"),
        ("ΑΘΗΝΑ", "case=upper,first"),
        ("食べる", "shape=<CJK><HIRAGANA>"),
        ("हिन्दी", "shape=<DEVANAGARI>"),
        ("٢٠٢٤", "has=number,digit"),
        ("北京", "case=none,first"),
        ("", "length=0"),
    ],
)
def test_builtin_features_in_other_scripts(word, name):
    assert (name, 1) in extract(Builtin(), [word])[0]


def test_gazetteers():
    names = Gazetteer(["New  York City", ("new", "york"), "STRASSE", "", list("北京")])
    assert names.mark(["new", "York", "city", "New"]) == ["B", "EI", "E", ""]
    assert names.mark(["New York", "Straße", "", "北", "京"]) == ["S", "S", "", "B", "E"]
    features, encoded = Features(Builtin(gazetteers={"g": ["a b"]})).grow([["a"], ["b"]])
    assert {features.state.names[i] for i in encoded.ids[:, -1]} == {"gazetteer[g]=O"}


def test_information_gain():
    def entropy(items):
        p = np.array(list(Counter(items).values())) / len(items)
        return -(p * np.log(p)).sum()

    rng = np.random.default_rng(0)
    ids, labels = rng.integers(-1, 12, (60, 3)), rng.integers(-1, 4, 60)
    known = labels[labels >= 0]
    expected = []
    for feature in range(14):
        present = (ids[labels >= 0] == feature).any(1)
        pairs = list(zip(present, known, strict=True))
        expected.append(entropy(known) + entropy(present) - entropy(pairs))
    np.testing.assert_allclose(
        information_gain(np.nonzero(ids >= 0)[0], ids[ids >= 0], labels, num_features=14),
        expected,
        atol=1e-12,
    )
