"""What every public fit does around its algorithm: choose a precision, and address the user."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any, cast

from seqjax.hmm import precision
from seqjax.hmm.model import named
from seqjax.optimize import checkpoints
from seqjax.optimize.loop import Callback, converting
from seqjax.runtime.eager import Function


def fitting(function: Function) -> Function:
    """Return a fit that keeps a checkpoint's precision, and leaves float32 if it is too narrow."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options).arguments
        checkpoint = given.get("checkpoint")
        if hasattr(given.get("model"), "builder"):
            raise TypeError("this drops build's constraints; use fit_parameters, or fit.model")
        for name in given.keys() & {
            "sequences",
            "inputs",
            "initial_inputs",
            "times",
            "labels",
            "weights",
        }:
            given[name] = list(given[name]) if isinstance(given[name], Iterator) else given[name]
        try:
            with precision.call(saved_precision(checkpoint)):
                return function(**given)
        except precision.TooNarrowError:
            checkpoints.discard(checkpoint)
        with precision.call(fixed=True):
            return function(**given)

    return cast(Function, call)


def saved_precision(checkpoint: checkpoints.CheckpointLike) -> bool | None:
    """Whether the fit that is to be resumed was in float64; None if there is none."""
    recorded = checkpoints.recorded_options(checkpoint)
    return None if recorded is None else recorded["precision"] == repr("float64")


def with_names(callback: Callback | None, names: Any) -> Callback | None:
    """Return a user's callback, which gets models that know their columns."""
    outside = precision.as_the_caller_set(callback)
    return converting(outside, lambda model: named(model, names))
