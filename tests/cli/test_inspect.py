import subprocess
import sys

import pytest

from tests.tagger.reference import TextModel


def test_labels_sizes_and_the_strongest_weights(seqjax):
    head, *lists = seqjax("inspect --top 1 tiny.model.txt").split("\n\n")
    assert "Labels (5): B-LOC B-PER I-LOC I-PER O" in head
    assert "Weights: 280," in head
    model, tables = TextModel(), {"transitions": {}, "state features": {}, "edge features": {}}
    pairs = [f"{a} -> {b}" for a in model.labels for b in model.labels]
    for name, offset in model.offsets.items():
        title = (
            "transitions" if name == "B" else f"{'edge' if name[0] == 'B' else 'state'} features"
        )
        for place, labels in enumerate(pairs if name[0] == "B" else model.labels, offset):
            tables[title][labels if name == "B" else f"{labels}\t{name}"] = model.weights[place]
    for (title, weights), text in zip(tables.items(), lists, strict=True):
        heading, row = text.splitlines()
        weight, name = row.split("\t", 1)
        assert heading == f"Strongest {title}:"
        assert float(weight) == pytest.approx(weights[name], abs=1e-4)
        assert abs(float(weight)) == pytest.approx(max(map(abs, weights.values())), abs=1e-4)


@pytest.mark.parametrize("command", ["learn", "tag", "eval", "inspect"])
def test_help_has_an_example_and_needs_no_jax(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "seqjax", command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--encoding" in done.stdout
    assert f"seqjax {command}" in done.stdout.partition("example:")[2]
    assert "jax" not in done.stderr.split()
