"""Fit English EWT with each word's UPOS and FEATS as its label, for ten iterations.

Its one argument is `seqjax` or `peer`.
"""

import sys

from experiments.datasets import fetch

if sys.argv[1] == "peer":
    from sklearn_crfsuite import CRF
else:
    from seqjax.tagger import CRF


def features(words: list[str], t: int) -> dict[str, object]:
    """Describe a word and its neighbours."""
    word, padded = words[t].lower(), ["<s>", "<s>", *words, "</s>", "</s>"]
    found = {f"word{n:+}": padded[t + 2 + n].lower() for n in range(-2, 3)}
    found |= {f"suffix{n}": word[-n:] for n in (1, 2, 3, 4)} | {
        f"prefix{n}": word[:n] for n in (1, 2, 3)
    }
    pairs = {f"pair{n:+}": f"{word} {padded[t + 2 + n].lower()}" for n in (-1, 1)}
    return found | pairs | {"bias": 1.0, "case": str(words[t].istitle())}


def read(split: str) -> tuple[list, list]:
    """Return the features and labels of a part of the treebank."""
    X, y = [], []
    for block in (
        fetch(f"ud_english_ewt/en_ewt-ud-{split}.conllu").read_text("utf-8").strip().split("\n\n")
    ):
        rows = [row for line in block.split("\n") if (row := line.split("\t"))[0].isdigit()]
        words = [row[1] for row in rows]
        X.append([features(words, t) for t in range(len(words))])
        y.append([f"{row[3]}|{row[5]}" for row in rows])
    return X, y


model = CRF(c2=0.125, max_iterations=10, all_possible_transitions=True).fit(*read("train"))
loss = model.training_log_.last_iteration["loss"]
print(
    f"{len(model.classes_)} labels, objective {loss:,.0f}, accuracy {model.score(*read('dev')):.4f}"
)
