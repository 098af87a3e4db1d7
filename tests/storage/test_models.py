import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from seqjax import crf, hmm, storage
from tests.hmm.reference import EMISSIONS, model_of

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"

# What `version-1.safetensors` holds. Never write that file again: it stands for users' files.
MODELS = {name: model_of(emission) for name, emission in EMISSIONS.items()} | {
    "left to right": hmm.HMM.from_probs(
        [1, 0],
        [[0.5, 0.5], [0, 1]],
        hmm.Categorical.from_probs([[1, 0], [1e-300, 1]], alphabet=["größe", "人"], unknown="?"),
        input_weights=np.arange(4, dtype=np.float32).reshape(2, 2, 1),
    ),
    "crf": crf.CRF(np.arange(6, dtype=np.float32).reshape(3, 2), np.array([[0, -np.inf], [1, 2]])),
}


def described(model, exactly=True):
    leaves, structure = jax.tree.flatten(model)
    arrays = map(np.asarray, leaves)
    return structure, [(x.dtype, x.shape, x.tobytes() if exactly else None) for x in arrays]


@pytest.mark.parametrize("name", MODELS)
def test_a_round_trip_keeps_every_bit(name, tmp_path):
    storage.save(tmp_path / "größe", MODELS[name])
    assert described(storage.load(tmp_path / "größe")) == described(MODELS[name])


def test_a_file_of_version_1_opens_whole():
    found = storage.load(FIXTURES / "version-1.safetensors")
    assert described(found, exactly=False) == described(MODELS, exactly=False)
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(MODELS), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6)  # logarithms differ between machines


def test_views_and_device_arrays_are_saved_by_value(tmp_path):
    table = np.arange(6.0).reshape(2, 3)
    storage.save(tmp_path / "m", {"a.b": table.T, "a": {"b": jax.numpy.float32(2)}})
    found = storage.load(tmp_path / "m")
    assert (found["a.b"].tolist(), found["a"]["b"].tolist()) == (table.T.tolist(), 2)


def with_header(header):
    return safetensors.numpy.save({}, metadata={"seqjax": json.dumps(header)})


WHOLE = (FIXTURES / "version-1.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "truncated", id="empty"),
        pytest.param(WHOLE[:100], "truncated", id="half a header"),
        pytest.param(WHOLE[:-1], "truncated", id="one byte short"),
        pytest.param(pickle.dumps([1]), "not a seqjax model", id="pickle"),
        pytest.param(safetensors.numpy.save({"w": np.ones(2)}), "but not a seqjax", id="foreign"),
        pytest.param(with_header({"version": 99}), "version 99.*upgrade", id="newer"),
        pytest.param(
            with_header({"version": 1, "model": {"class": "os.system", "fields": {}}}),
            "'os.system', which is not registered",
            id="unknown class",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_fault(content, message, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad .*{message}"):
        storage.load(tmp_path / "bad")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    @dataclass
    class Unregistered:
        pass

    def interrupted():
        with storage.atomic(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match=r"model\.0 \(Unregistered\).*register"):
        storage.save(path, [Unregistered()])
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
