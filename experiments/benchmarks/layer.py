"""The CRF layer's loss and gradient beside pytorch-crf's, under ragged masks.

Run `python -m experiments.benchmarks.layer`.
"""

import jax
import numpy as np
import torch
import torchcrf
from flax import nnx

from experiments.benchmarks.timing import compare, describe_machine, table
from seqjax import losses, nn

SHAPES = (32, 128, 17), (64, 128, 64)
NAMES = {"transition": "transitions", "start": "start_transitions", "end": "end_transitions"}


def check(answers: dict) -> None:
    """Require the same loss and the same gradients."""
    for ours, theirs in zip(answers["seqjax"], answers["pytorch-crf"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def row(batch: int, length: int, num_labels: int) -> list:
    """Time both on the same scores, labels and parameters."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((batch, length, num_labels), np.float32)
    labels = rng.integers(num_labels, size=(batch, length))
    lengths = np.r_[length, rng.integers(length // 4, length + 1, batch - 1)]
    mask = np.arange(length) < lengths[:, None]
    layer, peer = nn.CRF(num_labels, rngs=nnx.Rngs(0)), torchcrf.CRF(num_labels, batch_first=True)
    weights = {theirs: np.array(getattr(layer, ours)[...]) for ours, theirs in NAMES.items()}
    peer.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    @jax.jit
    def step(layer: nn.CRF, scores: jax.Array, labels: jax.Array, mask: jax.Array) -> list:
        def loss(layer: nn.CRF, scores: jax.Array) -> jax.Array:
            return losses.crf(layer(scores, mask=mask), labels).mean()

        value, (by_layer, by_scores) = jax.value_and_grad(loss, (0, 1))(layer, scores)
        return [value, by_scores, *(getattr(by_layer, name)[...] for name in NAMES)]

    arrays = jax.device_put((scores, labels, mask))
    tensors = torch.tensor(scores, requires_grad=True), torch.tensor(labels), torch.tensor(mask)
    inputs = [tensors[0], *(getattr(peer, name) for name in NAMES.values())]

    def torch_step() -> list:
        value = -peer(*tensors, reduction="mean")
        return [value.item(), *(part.numpy() for part in torch.autograd.grad(value, inputs))]

    found = compare({"seqjax": lambda: step(layer, *arrays), "pytorch-crf": torch_step}, check)
    ours, theirs = (measure.seconds for measure in found.values())
    return [(batch, length, num_labels), 1000 * ours, 1000 * theirs, f"{theirs / ours:.1f}×"]


def main() -> None:
    """Print the table."""
    describe_machine("flax", "torch", "pytorch-crf")
    header = "(B, T, K)", "seqjax", "pytorch-crf", "Speed"
    table("The layer's loss and gradient, ms", header, (row(*shape) for shape in SHAPES))


if __name__ == "__main__":
    main()
