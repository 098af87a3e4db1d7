"""What the public fits share: choosing a precision, and wrapping the user's callback."""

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
    """Decorate a fit to resume in its checkpoint's precision, and retry in float64 if needed."""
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
    """Wrap a user's callback to get models with column names, under the user's own precision."""
    outside = precision.as_the_caller_set(callback)
    return converting(outside, lambda model: named(model, names))
