"""What `seqjax learn` prints, as `crf_learn` does: a summary, and a line for each iteration."""

import argparse
from collections.abc import Sequence

import numpy as np

from seqjax.cli.corpora import Example
from seqjax.data.labels import Gold, score_paths
from seqjax.optimize.loop import Step
from seqjax.tagger import tables
from seqjax.tagger.corpus import Batch
from seqjax.tagger.encoded import Encoded, concatenate
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.training import TrainingSet

# Training errors are measured on about this many tokens. Decoding all of a large corpus would
# make each iteration half as long again.
_SAMPLE_TOKENS = 3500


class Report:
    """A callback that prints the errors on a sample, the objective, and any held-out scores."""

    def __init__(self, training_set: TrainingSet, held_out: Sequence[Example], gold: Gold) -> None:
        stride = -(-sum(len(batch.targets) for batch in training_set.batches) // _SAMPLE_TOKENS)
        encoded, targets = zip(
            *(_every(stride, batch) for batch in training_set.batches), strict=True
        )
        self.sample, self.targets = concatenate(encoded), np.concatenate(targets)
        self.held_out = training_set.start.encode(example.tokens for example in held_out)
        self.gold = gold
        self.last: float | None = None

    def __call__(self, step: Step) -> None:
        model, value = step.params._model, step.value
        found = np.concatenate(_decode(model, self.sample))
        if self.targets.ndim == 1:
            wrong = found != self.targets
        else:
            wrong = ~self.targets[np.arange(len(found)), found]
        owners = np.arange(len(self.sample.lengths)).repeat(self.sample.lengths)
        terr, serr = wrong.mean(), np.mean(np.bincount(owners, wrong) > 0)
        active = sum(tables.count_nonzero(table) for table in model.weights if table is not None)
        change = abs(self.last - value) / self.last if self.last else 1.0
        self.last = value
        print(
            f"iter={step.iteration} terr={terr:.5f} serr={serr:.5f} act={active} "
            f"obj={value:.5f} diff={change:.5f}{self._held_out_scores(model)}",
            flush=True,
        )

    def _held_out_scores(self, model: TaggerModel) -> str:
        if not self.gold:
            return ""
        result = score_paths(self.gold, _decode(model, self.held_out), model.labels)
        f1 = f" heldout_f1={100 * result.f1:.2f}" if result.scheme else ""
        return f" heldout_acc={100 * result.accuracy:.2f}{f1}"


def print_summary(args: argparse.Namespace, training_set: TrainingSet) -> None:
    """Print the sizes and the options, as `crf_learn` does before it trains."""
    summary = {
        "Number of sentences": training_set.feed.counts["sequences"],
        "Number of labels": len(training_set.start.labels),
        "Number of features": training_set.num_weights,
        "Freq": args.freq,
        "eta": f"{args.eta:g}",
        "C": f"{args.cost:g}",
    }
    print(*(f"{name + ':':<21}{value}" for name, value in summary.items()), sep="\n", flush=True)


def _decode(model: TaggerModel, encoded: Encoded) -> list[np.ndarray]:
    return model.checked(encoded).best_paths()


def _every(stride: int, batch: Batch) -> Batch:
    lengths = batch.encoded.lengths
    chosen = np.arange(len(lengths)) % stride == 0
    return Batch(batch.encoded.take(chosen), batch.targets[chosen.repeat(lengths)])
