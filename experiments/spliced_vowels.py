"""A small CTC model that names the speakers in spliced Japanese Vowels utterances, in order."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
import optax
from flax import nnx

from experiments.japanese_vowels import TEST_SPEAKERS, TRAIN_SPEAKERS, load
from experiments.plotting import figure
from seqjax import plot, structures

MOST, FRAMES, STEPS = 5, 145, 600


class Spliced(NamedTuple):
    """Padded recordings. The labels are speakers from 1, and `owners` is each frame's utterance."""

    frames: np.ndarray
    owners: np.ndarray
    labels: np.ndarray

    @property
    def targets(self) -> tuple[np.ndarray, ...]:
        """What the CTC calls take after the logits."""
        return self.owners < 0, self.labels, self.labels == 0


def splice(rng: np.random.Generator, utterances: list, speakers: np.ndarray, count: int) -> Spliced:
    """Join two to five random utterances into each recording."""
    found = Spliced(
        np.zeros((count, FRAMES, 12), "f"),
        np.full((count, FRAMES), -1),
        np.zeros((count, MOST), int),
    )
    for frames, owners, labels in zip(*found, strict=True):
        chosen = rng.choice(len(utterances), rng.integers(2, MOST + 1))
        own = np.repeat(range(len(chosen)), [len(utterances[n]) for n in chosen])
        frames[: len(own)] = 4 * np.concatenate([utterances[n] for n in chosen])
        owners[: len(own)], labels[: len(chosen)] = own, speakers[chosen] + 1
    return found


@nnx.jit
def update(network: nnx.Module, optimizer: nnx.Optimizer, batch: Spliced) -> jax.Array:
    """Take one step on the CTC loss."""
    loss, slope = nnx.value_and_grad(
        lambda net: structures.ctc_loss(net(batch.frames), *batch.targets).mean()
    )(network)
    optimizer.update(network, slope)
    return loss


def main() -> None:
    """Train with no times at all, and then ask where each test utterance lies."""
    rng, rngs, train = np.random.default_rng(0), nnx.Rngs(0), load("ae.train")
    layers = [
        nnx.Conv(12, 48, 5, rngs=rngs),
        nnx.relu,
        nnx.Conv(48, 48, 5, kernel_dilation=2, rngs=rngs),
        nnx.relu,
    ]
    network = nnx.Sequential(*layers, nnx.Linear(48, 10, rngs=rngs))
    optimizer = nnx.Optimizer(
        network, optax.adamw(optax.cosine_decay_schedule(1e-2, STEPS)), wrt=nnx.Param
    )
    for _ in range(STEPS):
        update(network, optimizer, splice(rng, train, TRAIN_SPEAKERS, 16))

    test = splice(rng, load("ae.test"), TEST_SPEAKERS, 300)
    logits, spoken = network(test.frames), test.labels > 0
    best = np.where(test.owners >= 0, logits.argmax(2), 0)
    heard = (row[(row > 0) & (np.diff(row, prepend=0) != 0)] for row in best)
    right = np.mean([np.array_equal(a, b[b > 0]) for a, b in zip(heard, test.labels, strict=True)])
    times = jax.device_get(structures.ctc_align(logits, *test.targets))
    inside = np.take_along_axis(test.owners, (times.starts + times.stops) // 2, 1) == np.arange(
        MOST
    )
    print(f"Transcripts wholly right: {right:.1%}")
    print(f"Forced labels that fall in their own utterance: {inside[spoken].mean():.1%}")

    with figure("spliced_vowels", 2) as panels:
        for ax, n in zip(panels, np.flatnonzero(spoken.all(1)), strict=False):
            live, heights = test.owners[n] >= 0, itertools.cycle([1.01, 1.07])
            names = [f"Speaker {label}" for label in test.labels[n]]
            plot.signal(test.frames[n, live, 0] / 4, test.owners[n, live], names=names, ax=ax)
            for start, stop, confidence, label in zip(
                *(x[n] for x in (*times[:3], test.labels)), strict=True
            ):
                ax.axvspan(start - 0.5, stop - 0.5, fill=False, hatch="///", linewidth=0.8)
                ax.text(
                    (start + stop - 1) / 2,
                    next(heights),
                    f"{label}: {confidence:.2f}",
                    ha="center",
                    transform=ax.get_xaxis_transform(),
                )
            ax.set(
                xlabel="Frame; hatching marks each forced label, under its confidence",
                ylabel="First coefficient",
            )
            ax.get_legend().set_title("True utterance")


if __name__ == "__main__":
    main()
