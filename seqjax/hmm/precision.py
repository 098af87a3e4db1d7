"""Which floats a call on the host computes in: float64, unless the data arrive narrower.

JAX's setting is changed only for the length of a call, and never under a transformation.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from seqjax.runtime.arrays import is_eager, is_on_host, platform
from seqjax.runtime.eager import Function

_ROWS, _COLUMNS = 2000, 32  # float32 data: rows sampled, and most columns tested for collinearity
_CLOSE = 1e-5  # a relative change between steps below this is blurred by float32
_DEPENDENT = 1e-3  # a relative spread in some direction below this is too collinear for float32
_LARGE = 1e3  # a parameter above this may be too large, beside its spread, for float32


class TooNarrowError(Exception):
    """A float32 fit is limited by rounding, and must be done again in float64."""


@dataclasses.dataclass
class _Call:
    exits: contextlib.ExitStack
    was_wide: bool  # the caller's own setting
    fixed: bool | None = None  # True or False forces the precision; None lets the data decide


_call = contextvars.ContextVar[_Call | None]("call", default=None)


def is_wide() -> bool:
    """Whether JAX computes in float64 now."""
    return jnp.result_type(float) == jnp.float64


def has_widened() -> bool:
    """Whether this call has turned float64 on."""
    own = _call.get()
    return own is not None and is_wide() and not own.was_wide


def for_the_caller(results: Any) -> Any:
    """Return results as NumPy arrays if this call turned float64 on, so they are not rounded."""
    return jax.device_get(results) if has_widened() else results


def may_widen() -> bool:
    """Whether this call computes in float32 and could be done again in float64."""
    own = _call.get()
    return own is not None and own.fixed is None and not is_wide()


@contextlib.contextmanager
def call(fixed: bool | None = None) -> Iterator[None]:
    """Mark a call in which `settle` may turn float64 on; or one whose precision is `fixed`."""
    with contextlib.ExitStack() as exits:
        token = _call.set(_Call(exits, is_wide(), fixed) if is_eager() else None)
        exits.callback(_call.reset, token)
        settle(False)
        yield


def fix(wide: bool | None) -> None:
    """Force this call's precision, as to match a checkpoint. None lets the data decide."""
    if own := _call.get():
        own.fixed = wide


def settle(wide: bool) -> None:
    """Compute the rest of this call in float64, if the data call for it."""
    if (own := _call.get()) and (wide if own.fixed is None else own.fixed) and not is_wide():
        own.exits.enter_context(jax.enable_x64(True))
        if platform() == "tpu":  # it has no float64
            own.exits.enter_context(jax.default_device(jax.devices("cpu")[0]))


def while_undecided() -> contextlib.AbstractContextManager[None]:
    """Return a context for work before `settle`: float64, unless float32 has been forced."""
    own = _call.get()
    return call(own is None or own.fixed is not False)


def in_float64(function: Function) -> Function:
    """Decorate a call on the host so that it always computes in float64."""
    return call(fixed=True)(function)


def widest(method: Function) -> Function:
    """Decorate a pure function to compute in float64 and return NumPy, if it is on the host."""

    @functools.wraps(method)
    def wide(*arguments: Any, **options: Any) -> Any:
        if not is_on_host(arguments, options):
            return method(*arguments, **options)
        with call(fixed=True):
            return jax.device_get(method(*arguments, **options))

    return cast(Function, wide)


def as_the_caller_set(callback: Callable[..., Any] | None) -> Any:
    """Wrap a user's callback so that it runs under the user's own float64 setting."""
    if callback is None or (own := _call.get()) is None:
        return callback

    def outside(*arguments: Any) -> Any:
        with jax.enable_x64(own.was_wide):
            return callback(*arguments)

    return outside


def data_need_float64(rows: np.ndarray) -> bool:
    """Whether numbers arrived wider than float32, or vary so little that it would blur them."""
    if not jnp.issubdtype(rows.dtype, jnp.floating) or rows.dtype.itemsize > 4:
        return True
    rows = rows.reshape(len(rows), rows[:1].size)
    starts = np.arange(0, len(rows) - 1, len(rows) // _ROWS + 1)
    here, following = (rows[at].astype(float) for at in (starts, starts + 1))
    with np.errstate(all="ignore"):
        sizes, changes = np.nan_to_num(abs(here)), abs(following - here)
        largest = sizes.max(0, initial=0)
        if ((largest > 1e12) | ((largest > 0) & (largest < 1e-12))).any():
            return True  # their squares could overflow or underflow float32
        if (20 * ((changes > 0) & (changes < _CLOSE * sizes)).sum(0) > (changes > 0).sum(0)).any():
            return True
    whole = here[np.isfinite(here).all(1)][:, largest > 0]
    if whole.shape[1] > _COLUMNS or len(whole) < 4 * (whole.shape[1] + 1):
        return False
    design = np.column_stack([np.ones(len(whole)), whole])
    design /= np.linalg.norm(design, axis=0).clip(1e-300)
    return bool(np.linalg.eigvalsh(design.T @ design)[0] < _DEPENDENT**2)


def model_needs_float64(model: Any) -> bool:
    """Whether a model has a large parameter that float32 may not hold closely enough."""
    wide = (x for x in jax.tree.leaves(model) if isinstance(x, np.ndarray) and x.itemsize > 4)
    return any(((abs(x) > _LARGE) & np.isfinite(x)).any() for x in wide)
