"""Chunking CoNLL-2000 with a BiLSTM and no pretraining, under a CRF head or a softmax.

Run `python -m experiments.conll2000_bilstm [--head softmax]`. The corpus has no development file,
so settings are chosen with `--tune`, which holds out a tenth of the training file and never opens
the test file.
"""

import argparse

from flax import nnx

from experiments.corpora import Corpus, columns
from experiments.neural import log, report
from seqjax import nn


def split(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Hold out every tenth run of 50 sentences, so that few articles lie on both sides."""

    def part(held: bool) -> Corpus:
        numbers = [n for n in range(len(corpus.labels)) if (n // 50 % 10 == 0) == held]
        return Corpus(*([side[n] for n in numbers] for side in corpus))

    return part(False), part(True)


def main() -> None:
    """Train with the default settings and no constraints, and score the tags with and without."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--head", choices=["crf", "softmax"], default="crf")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train = columns("conll2000/train.txt")
    train, held_out = split(train) if args.tune else (train, None)
    encoder = nn.BiLSTM.for_corpus(train.sentences, rngs=nnx.Rngs(args.seed))
    tagger = nn.Tagger.train(
        *train, encoder=encoder, head=args.head, held_out=held_out, seed=args.seed, callback=log
    )
    test = held_out or columns("conll2000/test.txt")
    report(f"{args.head} head", test, tagger.tag(test.sentences))
    report(f"{args.head} head under BIO rules", test, tagger.tag(test.sentences, scheme="BIO"))


if __name__ == "__main__":
    main()
