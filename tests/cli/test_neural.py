"""Neural models at the command line."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from seqjax import nn
from tests.nn.checkpoints import FOLDER
from tests.nn.examples import LABELS, MODELS, SENTENCES

ROWS = [list(zip(*pair, strict=True)) for pair in zip(SENTENCES, LABELS, strict=True)]
TEXT = "".join("".join(f"{word}\t{label}\n" for word, label in rows) + "\n" for rows in ROWS)


@pytest.fixture(autouse=True)
def _files(seqjax):
    Path("train").write_text(TEXT, "utf-8")
    shutil.copytree(FOLDER / "roberta", "roberta")
    for kind, path in MODELS.items():
        shutil.copy(path, kind)


def test_a_bilstm_learns_with_vectors_and_stops_early(seqjax):
    Path("vectors").write_text("ada 1 0\noslo 0 1\n")
    log = seqjax(
        "learn --bilstm --hidden-size 8 --num-layers 1 --dropout 0.1 --vectors vectors -m 40 "
        "--scheme bio --held-out train --patience 8 --learning-rate 0.02 train model"
    )
    assert "heldout_f1=100.00" in log
    assert "(stalled; kept epoch" in log
    assert "FB1: 100.00" in seqjax("eval", seqjax("tag -m model train"))
    summary = seqjax("inspect model")
    assert "BiLSTM with a crf head under BIO rules" in summary
    assert "hidden_size=8 num_layers=1" in summary
    assert "Strongest transitions" in summary
    assert "inf" not in summary


@pytest.mark.slow
def test_a_frozen_roberta_segments_text_without_its_checkpoint(seqjax):
    Path("words").write_text("北京 是 城市\n", "utf-8")
    seqjax("learn --bert roberta --freeze --segment -m 60 --crf-learning-rate 0.2 words model")
    shutil.rmtree("roberta")
    assert seqjax("tag -m model", "北京是城市\n") == "北京 是 城市\n"


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow
def test_n_best_confidences_spans_and_forced_labels(seqjax, kind):
    tagger, words = nn.Tagger.load(kind), ["Ada", "sees", "Rome"]
    (ranked,), (table,) = tagger.top_k([words], 2), tagger.marginals([words])
    blocks = seqjax(f"tag -m {kind} -n2 -v1", "\n".join(words)).strip().split("\n\n")
    for block, (labels, probability) in zip(blocks, ranked, strict=True):
        header, *rows = block.splitlines()
        shown = [row.split("\t")[1].split("/") for row in rows]
        assert float(header.split()[2]) == pytest.approx(probability, abs=1e-5)
        assert [label for label, _ in shown] == labels
        marginals = table[range(3), [tagger.labels.index(label) for label in labels]]
        np.testing.assert_allclose([float(p) for _, p in shown], marginals, atol=1e-5)
    assert seqjax(f"tag -m {kind} --spans", "\n".join(words)).endswith("\tRome\n")
    assert seqjax(f"tag -m {kind} -c 2 --forced", "Rome ?\nsees I-PER").split()[2] == "B-PER"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--bilstm --scheme BIO bad model", "bad, line 3: this sentence starts with I-PER"),
        ("--bilstm -c 4 train model", "--cost does not go with --bilstm"),
        ("--bert roberta -f 2 train model", "--freq does not go with --bert"),
        ("--bert roberta --dropout 0 train model", "--dropout goes with --bilstm"),
        ("--head softmax train model", "--head goes with --bilstm or --bert"),
        ("--bilstm --patience 2 train model", "--patience goes with --held-out"),
        ("--bilstm --segment --scheme BIO train model", "--segment has its own scheme"),
        ("--bilstm tiny.template train model", "takes no template"),
        ("--bilstm --vectors bad train bad", "bad is one of the inputs"),
        ("--bilstm --vectors absent train model", "absent: No such file"),
        ("--bert ./absent train model", "neither a folder nor"),
        ("--warm-start bilstm train model", "bilstm is a neural model"),
    ],
)
def test_mistakes(seqjax, options, message):
    Path("bad").write_text("Ada B-PER\n\nBob I-PER\n")
    assert message in seqjax(f"learn {options}", status=1)
    assert not Path("model").exists()


def test_a_missing_extra_is_named(seqjax, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install huggingface-hub" in seqjax("tag -m bert train", status=1)


@pytest.mark.slow
def test_a_new_process_tags_with_neither_the_hub_nor_torch():
    script = (
        "import sys; sys.modules.update(huggingface_hub=None, torch=None, transformers=None); "
        "from seqjax.cli import main; sys.exit(main('tag -m bert train'.split()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert done.stdout.split()[2::3] == [label for row in LABELS for label in row], done.stderr
