"""`Program`, the library's `jit`. Every call on concrete arrays is compiled through it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from seqjax import sharding
from seqjax.arrays import is_eager, platform
from seqjax.compiling import forks, options, tiers
from seqjax.compiling.tiers import Tier


def size_of(*trees: Any) -> int:
    """Count the numbers in some pytrees, which is about the work of a few passes over them."""
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(trees))


class Program:
    """A function compiled in the tier that suits its work. Under a transformation it is `jit`.

    Args:
        function: It takes positional arguments only.
        static: How many of the first arguments are static.
        donate: The place of an argument whose memory the result may take.
        in_fit: Whether it is a step of some fit, whose tier must not depend on earlier calls.
        inline: As for `jax.jit`.
        shards_itself: Whether it sees to a caller's mesh; if not, no result is divided.

    >>> double = Program(lambda x: 2 * x)
    >>> float(double(1.5)), float(jax.grad(double)(1.5))
    (3.0, 2.0)
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        static: int = 0,
        donate: int | None = None,
        in_fit: bool = False,
        inline: bool = False,
        shards_itself: bool = False,
    ) -> None:
        functools.update_wrapper(self, function)
        if not shards_itself:
            function = _on_any_mesh(function, static)
        self._function, self._static, self._in_fit = function, static, in_fit
        self._jit = functools.partial(
            jax.jit, static_argnums=range(static), donate_argnums=donate, inline=inline
        )
        self._nested = self._jit(function)
        self._compiled: dict[tuple[Tier, options.Options], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any, work: float | None = None) -> Any:
        """Run the function. By default its `work` is the size of the arguments."""
        if not is_eager():
            return self._nested(*arguments)
        work = size_of(arguments[self._static :]) if work is None else work
        if self._in_fit:
            return self.at(tiers.for_fit(work), quick=tiers.is_mid_size(work))(*arguments)
        return self.at(self.charge(*arguments, work=work))(*arguments)

    def charge(self, *arguments: Any, work: float) -> Tier:
        """Count one more call like this one, and return its tier."""
        return tiers.usage(self, arguments[: self._static], work).charge(work)

    def at(self, tier: Tier, *, quick: bool = False) -> Callable[..., Any]:
        """Return the function as one tier compiles it; with `quick`, less thoroughly."""
        if not is_eager():  # only the outermost `jit` can have compiler options
            return self._nested
        forks.require_usable_jax()
        tuning = options.QUICK if quick else options.OPTIMIZED
        wanted = options.UNOPTIMIZED if tier is Tier.CHEAP else tuning
        key = tier, wanted if platform() == "cpu" else ()
        if key not in self._compiled:

            @functools.wraps(self._function)
            def in_tier(*arguments: Any) -> Any:
                with tiers.tracing(tier):
                    return self._function(*arguments)

            jitted = self._jit(in_tier, compiler_options=dict(options.supported(key[1])))
            self._compiled.setdefault(key, jitted)
        return self._compiled[key]


def _on_any_mesh(function: Callable[..., Any], static: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        bound = functools.partial(function, *arguments[:static])
        return sharding.automatic(bound, *arguments[static:])

    return call


def program(**settings: Any) -> Callable[[Callable[..., Any]], Program]:
    """Return a decorator that makes a `Program` with these settings."""
    return functools.partial(Program, **settings)


def traced_once(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator for a part of programs, whose trace later ones can reuse.

    It is also far quicker for `vmap` and `grad` to transform one trace than each call in it.
    """
    return functools.partial(jax.jit, static_argnames=static, inline=True)
