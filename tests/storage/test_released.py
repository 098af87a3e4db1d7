"""A saved model of every kind still predicts what it did when it was saved.

`python -m tests.storage.test_released` records the predictions of any new file. Neither a file nor
its record is ever written again: they stand for users' own.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import seqjax as sj
from seqjax import crf, hmm, storage
from seqjax.cli.models import holds_network
from seqjax.tagger import Tagger

FOLDER = Path(__file__).parents[1] / "fixtures/models"
RECORD, FILES = FOLDER / "predictions.json", sorted(FOLDER.glob("*.safetensors"))
SENTENCE = [["Ada", "n"], ["saw", "v"], ["Köln", "n"]]


def answers(model):
    if isinstance(model, crf.CRF):
        return crf.marginals(model, [crf.Sparse([[0], [2], [1]])])[0]
    if model.input_weights is not None:
        return sj.marginals(hmm.to_chain(model, ["größe", "人", "größe"], inputs=np.ones((3, 1))))
    shape = 4, *model.emission.observation_shape
    values = np.arange(np.prod(shape)).reshape(shape) // 3 % 2
    return np.append(hmm.smooth(model, values), hmm.log_likelihood(model, values))


def predictions(path):
    if holds_network(path):
        return {"tagger": sj.nn.Tagger.load(path).marginals([SENTENCE])[0]}
    if isinstance(models := storage.load(path), dict):
        return {name: answers(model) for name, model in models.items()}
    return {"tagger": Tagger.load(path).marginals([SENTENCE])[0]}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_it_predicts_as_recorded(path):
    found, expected = predictions(path), json.loads(RECORD.read_text("utf-8"))[path.stem]
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        np.testing.assert_allclose(found[name], table, 1e-5, 1e-4, err_msg=name)


if __name__ == "__main__":
    record = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else {}
    record |= {path.stem: predictions(path) for path in FILES if path.stem not in record}
    rounded = jax.tree.map(lambda table: np.round(np.float64(table), 6).tolist(), record)
    RECORD.write_text(json.dumps(rounded) + "\n", "utf-8")
