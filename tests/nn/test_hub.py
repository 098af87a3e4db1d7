"""Tokenizers that their files alone do not describe, and a hub that fails."""

import json
import shutil
from unittest import mock

import huggingface_hub
import pytest
import tokenizers
from huggingface_hub import errors

from seqjax.nn.pretrained import Pretrained
from tests.nn.checkpoints import FOLDER


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER / "bert", tmp_path / "bert")


def pieces(folder, *words):
    return Pretrained(folder).splitter(None).read([words]).content[0].ids[0, 1:-1].tolist()


def test_another_class_of_tokenizer_is_refused(folder):
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(ValueError, match="has a BertJapaneseTokenizer"):
        pieces(folder, "Ada")


def test_the_configuration_overrides_the_case_of_a_whole_tokenizer(folder):
    Pretrained(folder).splitter(None).tokenizer.save(str(folder / "tokenizer.json"))
    assert pieces(folder, "The") != pieces(folder, "the")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert pieces(folder, "The") == pieces(folder, "the")


def test_added_tokens_keep_their_numbers(folder):
    *kept, _ = (folder / "vocab.txt").read_text("utf-8").splitlines()
    (folder / "vocab.txt").write_text("\n".join(kept) + "\n", "utf-8")
    (folder / "added_tokens.json").write_text(json.dumps({"covid": len(kept)}))
    assert pieces(folder, "covid") == [len(kept)]
    (folder / "added_tokens.json").write_text(json.dumps({"covid": len(kept) + 5}))
    with pytest.raises(ValueError, match="'covid' does not get its number"):
        pieces(folder, "covid")


def test_a_word_that_spells_a_separator_is_text_under_a_unigram_model(folder):
    vocabulary = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>")]
    vocabulary += [(piece, -5.0) for piece in ("▁", "<", ">", "s", "/")]
    whole = tokenizers.Tokenizer(tokenizers.models.Unigram(vocabulary, 3))
    whole.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    whole.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    whole.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>"])
    whole.save(str(folder / "tokenizer.json"))
    assert min(pieces(folder, "<s>", "s</s>")) > 3


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.LocalEntryNotFoundError("503"), "could not be reached.*503"),
        (ConnectionError("cut\nshort"), r"did not give its model.safetensors \(cut short\)"),
    ],
)
def test_a_failing_hub_gets_one_line(monkeypatch, error, message):
    def download(name, file, revision):
        if file == "config.json":
            return FOLDER / "bert" / file
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(ValueError, match=message):
        Pretrained("example/absent").weights()


def test_a_mirror_may_report_a_missing_file_by_its_status_alone(monkeypatch):
    def download(name, file, revision):
        if (FOLDER / "bert" / file).exists():
            return FOLDER / "bert" / file
        response = mock.Mock(status_code=404, headers={})
        raise errors.LocalEntryNotFoundError("") from errors.HfHubHTTPError("", response=response)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    found, wanted = (Pretrained(name).splitter(None) for name in ("example/bert", FOLDER / "bert"))
    assert vars(found)["description"].tobytes() == vars(wanted)["description"].tobytes()


def test_a_model_in_the_cache_loads_without_the_hub(monkeypatch, tmp_path):
    snapshot = tmp_path / "models--example--bert/snapshots" / ("0" * 40)
    shutil.copytree(FOLDER / "bert", snapshot)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=OSError("down")))
    assert pieces("example/bert", "Ada") == pieces(FOLDER / "bert", "Ada")
    assert Pretrained("example/bert").weights()
    (snapshot / "model.safetensors").unlink()  # a download that was cut short
    with pytest.raises(ValueError, match="down"):
        Pretrained("example/bert")
