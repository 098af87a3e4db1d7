"""What the neural studies share: a log of training, and a report on the tags."""

import itertools
import time

from experiments.corpora import Corpus
from seqjax import data
from seqjax.optimize import Step

_BEGAN = time.perf_counter()


def elapsed() -> str:
    """Say how long the study has run."""
    return f"{time.perf_counter() - _BEGAN:.0f} s, {time.process_time():.0f} s of CPU"


def log(step: Step) -> None:
    """Print an epoch's loss, and its held-out F1 if there is one."""
    scores = "".join(f", held-out F1 {100 * f1:.2f}" for f1 in step.params.held_out_scores[-1:])
    print(f"Epoch {step.iteration}: loss {step.value:.4f}{scores} ({elapsed()})", flush=True)


def count_illegal(paths: list[list[str]]) -> int:
    """Count each I-X that follows neither B-X nor I-X."""
    pairs = (pair for path in paths for pair in itertools.pairwise(["O", *path]))
    return sum(after.startswith("I-") and before[2:] != after[2:] for before, after in pairs)


def report(name: str, test: Corpus, found: list[list[str]]) -> None:
    """Print the F1 of some tags, and how many of their transitions BIO forbids."""
    f1, illegal = data.evaluate(test.labels, found).f1, count_illegal(found)
    print(f"{name}: F1 {100 * f1:.2f}, {illegal} illegal transitions ({elapsed()})", flush=True)
