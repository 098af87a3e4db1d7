"""Stands in for jaxtyping on a machine that lacks it. seqjax uses it only in annotations."""

from typing import Any

from jax import Array as Array
from jax.typing import ArrayLike as ArrayLike

PRNGKeyArray = Array


class _Shaped:
    def __class_getitem__(cls, described: tuple[Any, str]) -> Any:
        return described[0]


Bool = Float = Int = Shaped = UInt8 = _Shaped
