"""Named entities in WNUT-17, by fine-tuning a six-layer BERT with the CRF.

Run `python -m experiments.wnut17_bert`. The development file chooses the epoch, and chose the
settings; `--tune` scores that file in place of the test file.
"""

import argparse

from experiments.corpora import columns
from experiments.neural import log, report
from seqjax import nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    """Train, and print the entity F1."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    held_out = columns("wnut17/emerging.dev.conll")
    tagger = nn.Tagger.train(
        *columns("wnut17/wnut17train.conll"),
        encoder=nn.Bert.from_pretrained(MODEL),
        scheme="BIO",
        held_out=held_out,
        max_iter=args.epochs,
        learning_rate=args.learning_rate,
        seed=args.seed,
        callback=log,
    )
    test = held_out if args.tune else columns("wnut17/emerging.test.annotated")
    report("Development" if args.tune else "Test", test, tagger.tag(test.sentences))


if __name__ == "__main__":
    main()
