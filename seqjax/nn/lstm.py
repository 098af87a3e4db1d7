"""An LSTM over lanes, which forgets everything at a masked position."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float

from seqjax.nn.encoder import linear


class LSTM(nnx.Module):
    """One direction. The gates are in PyTorch's order: input, forget, cell, output."""

    def __init__(self, input_size: int, size: int, *, reverse: bool, rngs: nnx.Rngs) -> None:
        self.reverse = reverse
        remember = nnx.initializers.constant(np.repeat([0, 1, 0, 0], size))
        self.input = linear(input_size, 4 * size, rngs, bias_init=remember)
        bound = size**-0.5
        self.recurrent = nnx.Param(rngs.params.uniform((size, 4 * size), "float32", -bound, bound))

    def __call__(
        self, x: Float[Array, "time lanes features"], mask: Bool[Array, "time lanes"]
    ) -> Float[Array, "time lanes size"]:
        """Return the hidden states, which are 0 under the mask."""
        drive = self.input(jnp.where(mask[..., None], x, 0))
        return _states(drive, self.recurrent[...], mask, self.reverse)


def _scan(drive: Array, recurrent: Array, mask: Array, reverse: bool) -> Array:
    def step(state: tuple[Array, Array], position: tuple[Array, Array]) -> tuple[tuple, Array]:
        (hidden, cell), (gates, live) = state, position
        i, f, g, o = jnp.split(gates + jnp.dot(hidden, recurrent, precision="highest"), 4, axis=-1)
        cell = jnp.where(live[:, None], nnx.sigmoid(f) * cell + nnx.sigmoid(i) * jnp.tanh(g), 0)
        hidden = nnx.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    nothing = jnp.zeros((drive.shape[1], len(recurrent)), drive.dtype)
    return lax.scan(step, (nothing, nothing), (drive, mask), reverse=reverse)[1]


_states = jax.custom_jvp(_scan, nondiff_argnums=(3,))


@_states.defjvp
def _(
    reverse: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Count a change of the recurrent weights as one of the drive.

    Their gradient is then one large product after the scan, rather than a small one at each step.
    """
    (drive, recurrent, mask), (d_drive, d_recurrent, _) = primals, tangents
    scan = functools.partial(_scan, recurrent=recurrent, mask=mask, reverse=reverse)
    hidden, linearised = jax.linearize(scan, drive)
    edge = jnp.zeros_like(hidden[:1])
    before = jnp.concatenate([hidden[1:], edge] if reverse else [edge, hidden[:-1]])
    return hidden, linearised(d_drive + jnp.dot(before, d_recurrent, precision="highest"))
