"""Every reader of models, on seeded damage: it gives a model or one clear refusal."""

import gzip

import numpy as np
import pytest

from seqjax import storage
from seqjax.tagger import Tagger
from tests.tagger.reference import FOLDER


def damaged(content, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        # Half of the damage falls near the start, where the sizes are.
        place = int(rng.integers(len(content) if rng.random() < 0.5 else min(len(content), 200)))
        noise = rng.choice(
            [rng.bytes(4), b"\xff\xff\xff\x7f", b"9999", bytes([content[place] ^ 1])]
        )
        head, tail = content[:place], content[place + len(noise) :]
        yield [head, head + noise + tail, head + noise + tail, head + tail][rng.integers(4)]


def contents(tagger):
    return tagger.labels, tagger.state_features, [np.asarray(x).tolist() for x in tagger.model]


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["tiny.model", "tiny.model.txt", "ours", "ours.gz"])
def test_damage_is_refused_by_name(name, count, tmp_path):
    path, refused = tmp_path / name, 0
    original = Tagger.load(FOLDER / "tiny.model")
    original.save(path)
    content = (path if "ours" in name else FOLDER / name).read_bytes()
    for broken in damaged(content, count):
        path.write_bytes(broken)
        try:
            tagger = Tagger.load(path)
        except ValueError as error:
            refused += 1
            assert str(path) in str(error)  # noqa: PT017
        else:  # CRF++'s formats have no checksum
            assert "ours" not in name or contents(tagger) == contents(original)
    assert refused > count / 2


def test_a_name_that_ends_in_gz_makes_a_round_trip(tmp_path):
    original = Tagger.load(FOLDER / "tiny.model")
    original.save(tmp_path / "model")
    original.save(tmp_path / "model.gz")
    original.save_crfpp(tmp_path / "text.gz")
    assert (
        gzip.decompress((tmp_path / "model.gz").read_bytes()) == (tmp_path / "model").read_bytes()
    )
    (tmp_path / "model").rename(tmp_path / "plain.gz")  # as the first release wrote it
    for name in "model.gz", "text.gz", "plain.gz":
        assert Tagger.load(tmp_path / name).labels == original.labels


def test_a_checkpoint_is_named():
    with pytest.raises(ValueError, match="is a checkpoint, not a model"):
        Tagger.load(FOLDER.parent / "state/tagger-1.checkpoint")


def test_a_changed_weight_fails_the_checksum(tmp_path):
    storage.save(path := tmp_path / "model", {"weights": np.ones(3)})
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(ValueError, match="checksum"):
        storage.load(path)
