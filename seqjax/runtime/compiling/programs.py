"""`Program`, the library's `jit`. Every call on concrete arrays is compiled through it."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

import jax
import numpy as np

from seqjax.runtime import internals, sharding
from seqjax.runtime.arrays import devices, is_eager, platform
from seqjax.runtime.compiling import forks, kept, options, tiers, traces, users
from seqjax.runtime.compiling.tiers import Tier

Function = Callable[..., Any]


def size_of(*trees: Any) -> int:
    """Count the numbers in some pytrees, which is about the work of a few passes over them."""
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(trees))


class Program:
    """A function compiled in the tier that suits its work. Under a transformation it is `jit`.

    Each shape has a `jit` of its own, so that `kept` can drop it. Where the arguments hold a
    user's code, the function is traced again, and compiled again only if the trace is new.

    Args:
        function: It takes positional arguments only.
        static: How many of the first arguments are static.
        donate: The index of an argument whose memory the result may reuse.
        in_fit: Whether it is a step of some fit, whose tier must not depend on earlier calls.
        inline: As for `jax.jit`.
        shards_itself: Whether it handles a caller's mesh; if not, its results are replicated.

    >>> double = Program(lambda x: 2 * x)
    >>> float(double(1.5)), float(jax.grad(double)(1.5))
    (3.0, 2.0)
    """

    def __init__(
        self,
        function: Function,
        *,
        static: int = 0,
        donate: int | None = None,
        in_fit: bool = False,
        inline: bool = False,
        shards_itself: bool = False,
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._static, self._in_fit = function, static, in_fit
        self._donate = () if donate is None else (donate - static,)
        self._inline, self._shards_itself = inline, shards_itself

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
        return tiers.usage(self, users.kind(arguments[: self._static]), work).charge(work)

    def at(self, tier: Tier, *, quick: bool = False) -> Function:
        """Return the function as one tier compiles it; with `quick`, less thoroughly."""
        if not is_eager():  # only the outermost `jit` can have compiler options
            return self._nested
        forks.require_usable_jax()
        tuning = options.QUICK if quick else options.OPTIMIZED
        wanted = options.UNOPTIMIZED if tier is Tier.CHEAP else tuning
        return functools.partial(
            self._run, tier, wanted if platform() == "cpu" else (), users.traces()
        )

    def lower(self, tier: Tier, *given: Any) -> Any:
        """Return what `jax.jit(...).lower` does, for a look at the program of one tier."""
        return jax.jit(self._bound(given[: self._static], tier)).lower(*given[self._static :])

    def _run(self, tier: Tier, wanted: options.Options, traced: users.Traces, *given: Any) -> Any:
        static, arguments = given[: self._static], given[self._static :]
        leaves, structure = jax.tree.flatten(arguments)
        key: tuple = self, tier, wanted, *map(users.Held, static), structure, *map(_shape, leaves)
        if found := kept.find(key):
            return found(*arguments)
        if code := list(users.code_in((static, structure))):
            key += *map(id, code), *_placement(leaves)
            if key not in traced:
                traced[key] = self._afresh(self._bound(static, tier), wanted, arguments), code
            return traced[key][0](*arguments)

        def first_call(known: dict[str, Any]) -> Any:
            bound = self._bound(static, tier)
            jitted = jax.jit(bound, donate_argnums=self._donate, compiler_options=known)
            result = jitted(*arguments)
            kept.keep(key, jitted)
            return result

        return options.attempt(first_call, wanted)

    def _afresh(self, bound: Function, wanted: options.Options, arguments: Any) -> Function:
        """Trace a function, and return it compiled. Nothing that is kept holds the trace.

        While any trace holds a NumPy array, JAX does not see that array change.
        """
        if jax.config.jax_disable_jit or not internals.READS_TRACES:  # type: ignore[attr-defined]
            return jax.jit(bound)
        trace, results = jax.make_jaxpr(bound, return_shape=True)(*arguments)
        run, identity, constants = traces.without_constants(trace)
        constants = list(map(_placed, constants))

        def inputs(arguments: Any) -> list[Any]:
            return [constants, *map(jax.tree.leaves, arguments)]

        def compiled(known: dict[str, Any]) -> Function:
            donate = [1 + place for place in self._donate]
            jitted = jax.jit(_named(run, self), donate_argnums=donate, compiler_options=known)
            return jitted.lower(*inputs(arguments)).compile()

        leaves, layout = jax.tree.flatten(inputs(arguments))
        key = self, wanted, identity, layout, _placement(leaves)
        executable = kept.find(key) or kept.keep(key, options.attempt(compiled, wanted))
        structure = jax.tree.structure(results)
        return lambda *arguments: jax.tree.unflatten(structure, executable(*inputs(arguments)))

    def _nested(self, *given: Any) -> Any:
        static, arguments = given[: self._static], given[self._static :]
        leaves, structure = jax.tree.flatten(arguments)
        key: Hashable = self, *map(users.Held, static), structure, *map(_shape, leaves)
        if found := kept.find(key):
            return found(*arguments)
        jitted = jax.jit(self._bound(static), inline=self._inline)
        if any(True for _ in users.code_in((static, structure))):
            trace = jitted.trace(*arguments).jaxpr
            is_lasting = internals.READS_TRACES and all(map(_is_lasting, trace.consts))
            if not is_lasting or traces.has_users_rules(trace.jaxpr):
                return jitted(*arguments)
            key = key, traces.identity(trace)
        return (kept.find(key) or kept.keep(key, jitted))(*arguments)

    def _bound(self, static: tuple[Any, ...], tier: Tier | None = None) -> Function:
        """Return a new function of the other arguments. JAX's caches last as long as it does."""
        function = functools.partial(self._function, *static)
        if not self._shards_itself:
            function = functools.partial(sharding.automatic, function)

        def bound(*arguments: Any) -> Any:
            with tiers.tracing(tier or tiers.tracing.value):
                return function(*arguments)

        return _named(bound, self)


class Runner:
    """Runs one job's programs in one tier, and moves from `OPTIMISTIC` to `TUNED` on a failure.

    Args:
        tier: The tier.
        quick: Whether an optimistic program may be compiled less thoroughly.
    """

    def __init__(self, tier: Tier, *, quick: bool = False) -> None:
        self._tier, self._quick = tier, quick

    @classmethod
    def for_fit(
        cls, work: float, *, optimistic: bool = False, quick: bool = False, **more: Any
    ) -> Self:
        """Choose as `tiers.for_fit` does. `quick` applies only to a fit of middle size."""
        return cls(
            tiers.for_fit(work, optimistic=optimistic, **more),
            quick=quick and tiers.is_mid_size(work),
        )

    @classmethod
    def for_call(cls, program: Program, *arguments: Any, work: float) -> Self:
        """Count one call. Use `OPTIMISTIC` for `TUNED`, since the fallback is slow to compile."""
        tier = program.charge(*arguments, work=work)
        return cls(Tier.OPTIMISTIC if tier is Tier.TUNED else tier)

    @property
    def is_cheap(self) -> bool:
        """Whether its programs take little time and memory to compile."""
        return self._tier is Tier.CHEAP

    def start(
        self, program: Program, *arguments: Any, failed: Callable[[Any], Any]
    ) -> Callable[[], Any]:
        """Start a program, and return a function that waits for its result.

        If the tier is `OPTIMISTIC` and `failed(result)`, that function reruns the program as
        `TUNED`.
        """
        is_optimistic = self._tier is Tier.OPTIMISTIC
        result = program.at(self._tier, quick=self._quick and is_optimistic)(*arguments)

        def finish() -> Any:
            if not is_optimistic or not failed(result):
                return result
            self._tier = Tier.TUNED  # data that needed the fallback once are likely to again
            return program.at(self._tier)(*arguments)

        return finish


def program(**settings: Any) -> Callable[[Function], Program]:
    """Return a decorator that makes a `Program` with these settings."""
    return functools.partial(Program, **settings)


def traced_once(*static: str) -> Callable[[Function], Function]:
    """Return a decorator for a function called inside programs, so that they share its trace.

    It is also far quicker for `vmap` and `grad` to transform one trace than each call in it.
    """

    def decorate(function: Function) -> Function:
        jit = functools.partial(jax.jit, static_argnames=static, inline=True)
        shared = jit(function)

        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            if any(True for _ in users.code_in(jax.tree.structure((arguments, named)))):
                return jit(functools.partial(function))(*arguments, **named)
            return shared(*arguments, **named)

        return call

    return decorate


def _named(function: Function, like: Any) -> Function:
    function.__name__ = getattr(like, "__name__", "program")
    return function


def _shape(leaf: Any) -> Hashable:
    return getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)


def _placement(leaves: list[Any]) -> tuple[Hashable, ...]:
    """Return what `jit` would tell calls apart by, besides their structure."""
    places = [isinstance(x, jax.Array) and x.committed and x.sharding for x in leaves]
    wide = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    return *map(jax.typeof, leaves), *places, devices()[0], jax.sharding.get_mesh(), wide


def _placed(constant: Any) -> Any:
    is_numpy = not isinstance(constant, jax.Array) and hasattr(constant, "__array__")
    return jax.device_put(np.array(constant)) if is_numpy else constant


def _is_lasting(constant: Any) -> bool:
    """Whether a kept trace may hold this constant. NumPy arrays can change, and tracers expire."""
    return isinstance(constant, jax.Array) and not isinstance(constant, internals.Tracer)
