"""BERT and RoBERTa, against transformers."""

import json
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import scipy.special

from seqjax import data, nn
from tests.nn.checkpoints import FOLDER, LABELS, SENTENCES, WINDOW, expected

hidden_states = jax.jit(nn.Bert.hidden_states)
encode = jax.jit(nn.Bert.__call__)


@pytest.fixture(scope="module")
def bert():
    return nn.Bert.from_pretrained(FOLDER / "bert")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER / "bert", tmp_path / "größe")


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def same_weights(a, b):
    return all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_states_and_scores_equal_those_of_transformers(kind):
    codes, tagger = expected(kind), nn.Tagger.from_pretrained(FOLDER / kind)
    ids, mask = np.array(codes["ids"]), np.array(codes["mask"], bool)
    states = np.array(codes["states"])
    found = hidden_states(tagger.encoder, ids, mask)
    np.testing.assert_allclose(found[mask], states[mask], atol=1e-5)

    ids, mask = np.where(mask, ids, -100), np.sort(mask)  # the padding moves to the left
    ids = np.array([np.roll(row, (~live).sum()) for row, live in zip(ids, mask, strict=True)])
    found = hidden_states(tagger.encoder, ids, mask)
    np.testing.assert_allclose(found[mask], states[mask[:, ::-1]], atol=1e-5)

    assert tagger.labels == tuple(LABELS)
    rows = zip(tagger.marginals(SENTENCES), codes["scores"], codes["first"], strict=True)
    for table, scores, first in rows:
        np.testing.assert_allclose(table, scipy.special.softmax(scores, -1)[first], atol=1e-5)


@pytest.mark.slow
def test_a_real_checkpoint_equals_transformers():
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        peer = transformers.AutoModel.from_pretrained(name)
    except OSError:
        pytest.skip(f"needs {name} from the Hugging Face hub")
    words = ["The", "naïve", "tokenizer", "can't", "spell", "Reykjavík", "🙂", "."] * 12
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer([words], is_split_into_words=True, return_tensors="pt")
    first = [batch.word_ids().index(n) for n in range(len(words))]
    assert first[-1] > 128  # where its tokenizer.json would cut the text
    encoder = nn.Bert.from_pretrained(name)
    found = encode(encoder, encoder.prepare([words])[0])
    np.testing.assert_allclose(found, peer(**batch)[0].detach().numpy()[:, first], atol=1e-4)


def test_a_scheme_makes_a_pretrained_head_legal():
    rng = np.random.default_rng(0)
    sentences = [[*rng.choice(SENTENCES[0] + SENTENCES[2], 4)] for _ in range(40)]
    tagger = nn.Tagger.from_pretrained(FOLDER / "bert", scheme="BIO")
    free = nn.Tagger.from_pretrained(FOLDER / "bert")

    def is_legal(labels):
        return data.spans(labels) == data.spans(labels, strict="BIO")

    assert all(map(is_legal, tagger.tag(sentences)))
    assert not all(map(is_legal, free.tag(sentences)))


def test_words_without_pieces_and_words_that_look_special(bert):
    words = ["\u200b", "", " ", "\ud800", "[SEP]", "Go"]
    inputs, mask = bert.prepare([words])
    firsts = inputs.ids.ravel()[inputs.first[0]].tolist()
    assert mask.all()
    assert firsts[:3] == [bert.reader.unknown] * 3
    assert (np.diff(inputs.first[0]) > 0).all()
    assert (inputs.ids == bert.reader.closing).sum() == 1


def test_long_text_is_read_in_windows_with_context_on_both_sides(bert):
    rng = np.random.default_rng(0)
    words = [*rng.choice(SENTENCES[0], 30), "s" * 60, "Go"]
    by_word = [bert.reader.tokenizer.encode(w, add_special_tokens=False).ids for w in words]
    pieces, span = sum(by_word, []), WINDOW - 2  # noqa: RUF017
    starts = [*range(0, len(pieces) - span, span // 2), len(pieces) - span]
    windows = [[bert.reader.opening, *pieces[s : s + span], bert.reader.closing] for s in starts]
    states = hidden_states(bert, np.array(windows))

    found = encode(bert, bert.prepare([["Go"], words])[0])[1]
    for n, vector in enumerate(found):
        first = sum(map(len, by_word[:n]))
        best = np.argmax([min(first - s, s + span - 1 - first) for s in starts])
        np.testing.assert_allclose(vector, states[best, first - starts[best] + 1], atol=1e-5)


def test_shards_old_names_and_bfloat16(bert, folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    index = {}
    for name, value in tensors.items():
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        index[name] = f"{len(index)}.safetensors"
        tensor = {name.removeprefix("bert."): value.astype(jnp.bfloat16)}
        safetensors.numpy.save_file(tensor, folder / index[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    rounded = [np.asarray(leaf).astype(jnp.bfloat16).astype("f") for leaf in jax.tree.leaves(bert)]
    assert same_weights(nn.Bert.from_pretrained(folder), rounded)


def test_a_tokenizer_file_that_truncates_and_pads_does_neither(bert, folder):
    tokenizer = type(bert.reader.tokenizer).from_str(bert.reader.tokenizer.to_str())
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=9)
    (folder / "tokenizer_config.json").unlink()
    unstated = nn.Bert.from_pretrained(folder)  # the vocabulary shows that it keeps case
    tokenizer.save(str(folder / "tokenizer.json"))
    for other in unstated, nn.Bert.from_pretrained(folder):
        assert same_weights(other.prepare(SENTENCES), bert.prepare(SENTENCES))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "distilbert"}, "architecture 'distilbert', which is not supported"),
        ({"position_embedding_type": "relative_key"}, "'bert' with relative_key positions"),
        ({"is_decoder": True}, "as a decoder"),
        ({"hidden_act": "mish"}, "activation 'mish'"),
        ({"hidden_size": None}, "hidden_size is None"),
        ({"num_hidden_layers": 3}, r"blocks\.2\.\S+ are missing"),
        ({"intermediate_size": 9}, "have shape"),
        ({"vocab_size": 9}, "more pieces than the model"),
        ({"architectures": ["BertForSequenceClassification"]}, "no head that labels tokens"),
        ({"id2label": {"0": "O"}}, "no usable classifier"),
    ],
)
def test_configurations_that_cannot_be_used(folder, changes, message):
    configure(folder, **changes)
    with pytest.raises(ValueError, match=message):
        nn.Tagger.from_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "found no config.json"),
        ("config.json", b"{", "not valid JSON"),
        ("vocab.txt", None, "found no tokenizer.json or vocab.txt"),
        ("tokenizer.json", b"{}", "cannot read its tokenizer"),
        ("model.safetensors", None, "pickles"),
        ("model.safetensors", b"version https://git-lfs", "truncated or damaged"),
    ],
)
def test_missing_and_damaged_files(folder, name, content, message):
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    with pytest.raises(ValueError, match=message):
        nn.Bert.from_pretrained(folder)


def test_other_mistakes(bert, folder, monkeypatch):
    with pytest.raises(ValueError, match="neither a folder nor"):
        nn.Bert.from_pretrained(folder / "absent")
    with pytest.raises(ValueError, match=f"from 3 to {WINDOW} pieces"):
        nn.Bert.from_pretrained(folder, window=WINDOW + 1)
    with pytest.raises(ValueError, match=f"at most {WINDOW} pieces"):
        bert.hidden_states(np.ones((1, WINDOW + 1), int))
    with pytest.raises(ValueError, match="piece -1 at position 1 of sequence 0"):
        bert.hidden_states([[1, -1]])
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(ImportError, match=r"not 1\.0\.1; run: pip install"):
        nn.Bert.from_pretrained(folder)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match="pip install huggingface-hub"):
        nn.Bert.from_pretrained(folder)
