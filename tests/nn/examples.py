"""A tiny corpus, and a saved model of each kind.

`python -m tests.nn.examples` trains any of those that is missing. One that exists is never
replaced, since every release must open it.
"""

import itertools

import seqjax as sj
from tests.nn.checkpoints import FOLDER

MODELS = {kind: FOLDER.parent / f"models/{kind}-1.safetensors" for kind in ("bilstm", "bert")}
_NAMES = [["Ada"], ["Bob"], ["Ada", "Bob"]]
_PARTS = list(itertools.product(_NAMES, ["visits", "sees"], ["Köln", "Rome"]))
SENTENCES = [[*name, verb, place] for name, verb, place in _PARTS]
LABELS = [[*["B-PER", "I-PER"][: len(name)], "O", "B-LOC"] for name, _, _ in _PARTS]
QUICK = {"max_iter": 30, "learning_rate": 0.03, "crf_learning_rate": 0.03}


def rngs():
    from flax import nnx

    return nnx.Rngs(0)


def encoder(kind):
    if kind == "bert":
        return sj.nn.Bert.from_pretrained(FOLDER / "bert")
    sizes = {"hidden_size": 4, "word_size": 4, "feature_size": 4, "character_size": 4}
    vectors = {"ada": [1, 0], "oslo": [0, 1]}
    return sj.nn.BiLSTM.for_corpus(SENTENCES, dropout=0.1, vectors=vectors, rngs=rngs(), **sizes)


if __name__ == "__main__":
    for kind, path in MODELS.items():
        if not path.exists():
            options = QUICK | {"encoder": encoder(kind), "scheme": "BIO", "max_iter": 60}
            sj.nn.Tagger.train(SENTENCES, LABELS, **options).save(path)
