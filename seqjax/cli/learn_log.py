"""The line that `seqjax learn` prints for each iteration, as `crf_learn` does."""

from collections.abc import Sequence

import numpy as np

from seqjax.cli.corpora import Example
from seqjax.data.labels import score_paths
from seqjax.optimize.loop import Step
from seqjax.tagger import tables
from seqjax.tagger.corpus import Batch
from seqjax.tagger.encoded import Encoded, concatenate
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.training import TrainingSet

_SAMPLE_TOKENS = 3500  # decoding all of a large corpus would add half to each iteration's time


class Report:
    """A callback that prints the errors on a sample, the objective, and any held-out scores."""

    def __init__(self, training_set: TrainingSet, held_out: Sequence[Example]) -> None:
        stride = -(-sum(len(batch.targets) for batch in training_set.batches) // _SAMPLE_TOKENS)
        encoded, targets = zip(
            *(_every(stride, batch) for batch in training_set.batches), strict=True
        )
        self.sample, self.targets = concatenate(encoded), np.concatenate(targets)
        self.held_out = training_set.start.features.encode(example.tokens for example in held_out)
        self.gold = [example.labels for example in held_out]
        self.last: float | None = None

    def __call__(self, step: Step) -> None:
        model, value = step.params, step.value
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


def _decode(model: TaggerModel, encoded: Encoded) -> list[np.ndarray]:
    return model.checked(encoded).best_paths()


def _every(stride: int, batch: Batch) -> Batch:
    lengths = batch.encoded.lengths
    chosen = np.arange(len(lengths)) % stride == 0
    return Batch(batch.encoded.take(chosen), batch.targets[chosen.repeat(lengths)])
