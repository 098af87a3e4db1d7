"""Kill `seqjax learn` twenty times, and compare what it resumes to with an unbroken run.

Run `python -m experiments.kills`, on Linux or macOS. Each round starts from nothing but an earlier
model at the output's name. One kill in four waits for a checkpoint to be half written, one for the
model, and the rest fall at random.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from experiments.corpora import WINDOW
from experiments.datasets import fetch
from seqjax.tagger import Tagger

ROUNDS, SENTENCES = 20, 300


def learn(folder: Path) -> subprocess.Popen:
    """Start training, with a checkpoint after every iteration."""
    options = "-m", "12", "--checkpoint", "checkpoint", "--checkpoint-every", "0"
    command = sys.executable, "-m", "seqjax", "learn", *options, WINDOW, "../corpus", "model"
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def kill(folder: Path, *, after: float = 0, writing_after: int | None = None) -> str:
    """Kill a run after some seconds, or in a write that follows an iteration; say what it left."""
    with learn(folder) as process:
        time.sleep(after)
        if writing_after is not None:
            next(line for line in process.stdout if line.startswith(f"iter={writing_after} "))
            while writing_after == 12 and not any(folder.glob(".seqjax-*")):
                pass  # the last checkpoint's write begins ...
            while writing_after == 12 and any(folder.glob(".seqjax-*")):
                pass  # ... and ends, before the model's
            while process.poll() is None and not any(folder.glob(".seqjax-*")):
                pass
        process.kill()
    left = {"a checkpoint": "checkpoint", "a half-written file": ".seqjax-*"}
    return " and ".join(name for name, glob in left.items() if any(folder.glob(glob))) or "nothing"


def finished(folder: Path) -> bytes:
    """Run to the end, and return the model."""
    with learn(folder) as process:
        process.communicate()
    if process.returncode:
        raise SystemExit("seqjax learn failed")
    return (folder / "model").read_bytes()


def main(root: Path) -> None:
    """Print what each kill left, and fail on any difference."""
    sentences = fetch("conll2000/train.txt").read_text("utf-8").split("\n\n")[:SENTENCES]
    (root / "corpus").write_text("\n\n".join(sentences), "utf-8")
    Tagger.train([["an", "earlier", "model"]], [["A", "B", "B"]]).save(root / "earlier")
    earlier = (root / "earlier").read_bytes()
    began, rng = time.perf_counter(), np.random.default_rng(0)
    expected = finished(Path(tempfile.mkdtemp(dir=root)))
    seconds = time.perf_counter() - began
    for number in range(ROUNDS):
        folder = Path(tempfile.mkdtemp(dir=root))
        (folder / "model").write_bytes(earlier)
        if number % 2:
            left = kill(folder, writing_after=12 if number % 4 == 1 else int(rng.integers(12)))
        else:
            left = kill(folder, after=rng.uniform(0.5, 1) * seconds)  # the first half is start-up
        if (folder / "model").read_bytes() not in (earlier, expected):
            raise SystemExit("the kill damaged the earlier model")
        if finished(folder) != expected or any(folder.glob(".seqjax-*")):
            raise SystemExit("the resumed run made another model, or left a half-written file")
        print(f"Kill {number + 1} left {left}; resumed to the same bytes", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
