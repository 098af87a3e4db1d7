"""The laws of a semiring and of its optional hooks, tried on sample elements."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from seqjax.chain import Chain, path_sum
from seqjax.runtime.compiling.programs import Program
from seqjax.semirings.base import Semiring, UnrankedError, require_semiring
from seqjax.semirings.elements import Element, Stack, float_dtype, same_structure, take
from seqjax.testing.enumeration import enumerate_paths

_SCORES = -2.0, -0.5, 0.0, 0.25, 1.0, 1.5  # these add without rounding, so ties stay ties
_TRIALS = 4096


def check_laws(
    semiring: Semiring, *, elements: Iterable[Element] | None = None, gradients: bool = True
) -> None:
    """Check the semiring laws, and that the optional hooks agree with `add` and `mul`.

    By default the elements are a few lifted scores, with some of their sums and products. Pass
    your own if `lift` does not reach the kind that you use. `zero` and `one` are always included.
    Every triple of up to 16 elements is tried, and a seeded sample of the triples of more. Floats
    may differ by the square root of their precision, 3e-4 in float32.

    With `gradients`, and no `elements`, the path sum of a small chain must also have the gradient
    that `add` and `mul` give, and a finite one when the chain has bans.

    Raises:
        AssertionError: With the name of the first broken law, and a counterexample.

    >>> from seqjax.semirings import MaxPlus
    >>> check_laws(MaxPlus())
    >>> class Careless(MaxPlus):
    ...     def zero(self, dtype): return jnp.array(0.0, dtype)
    >>> check_laws(Careless())
    Traceback (most recent call last):
    AssertionError: Careless() breaks the law that zero is the identity of add: a ⊕ 0 = a
      a = -2.0
      left side = 0.0
      right side = -2.0
    """
    require_semiring(semiring, "semiring")
    trials = _Trials(semiring, None if elements is None else list(elements))
    _check_algebra(trials)
    _check_hooks(trials)
    _check_rank(trials)
    if gradients and elements is None:
        _check_gradients(semiring)


class _Trials:
    """Stacks of elements `a`, `b`, `c`, and the semiring's methods mapped over such stacks."""

    def __init__(self, semiring: Semiring, elements: list[Element] | None) -> None:
        self.semiring = semiring
        dtype = float_dtype(elements)
        self._one = jax.tree.map(jnp.asarray, semiring.one(dtype))
        zero = self._closed("zero", semiring.zero(dtype))
        self.add, self.mul = self.mapped("add"), self.mapped("mul")
        if elements is None:
            lifts = [self._cast("lift", semiring.lift(jnp.array(s, dtype))) for s in _SCORES]
            a, b, c = (_sample(lifts, np.arange(_TRIALS) + shift) for shift in (0, 1, 3))
            mixed = self.add(a, b), self.mul(b, c), self.add(self.mul(self.add(a, c), b), a)
            elements = lifts + [take(stack, i) for stack in mixed for i in (0, 3)]
        pool = [self._cast("an entry of elements", element) for element in elements]
        pool += [zero, self._one]
        size, trial = len(pool), np.arange(_TRIALS)
        indices = np.stack([trial, trial // size, trial // size**2])
        if size**3 > _TRIALS:
            indices = np.random.default_rng(0).integers(size, size=indices.shape)
        self.a, self.b, self.c = (_sample(pool, index) for index in indices)
        self.zero, self.one = _sample([zero], trial), _sample([self._one], trial)

    def mapped(self, name: str) -> Callable[..., Stack]:
        """Map a method that returns one element."""
        method = getattr(self.semiring, name)
        return _on_host(lambda *arguments: self._closed(name, method(*arguments)))

    def equal(self, law: str, left: Stack, right: Stack, **operands: Stack) -> None:
        """Require two sides to be equal in every trial."""
        holds = np.all(jax.tree.leaves(jax.tree.map(_close, left, right)), axis=0)
        self.require(law, holds, operands | {"left side": left, "right side": right})

    def require(
        self, law: str, holds: Bool[np.ndarray, " trials"], shown: dict[str, Stack]
    ) -> None:
        """Raise with the first trial in which a law does not hold."""
        if not holds.all():
            trial = holds.argmin(), ...
            lines = [
                f"\n  {name} = {jax.tree.map(np.ndarray.tolist, take(stack, trial))}"
                for name, stack in shown.items()
            ]
            raise AssertionError(f"{self.semiring!r} breaks the law that {law}{''.join(lines)}")

    def _cast(self, name: str, element: Element) -> Element:
        if same_structure(element, self._one):
            element = jax.tree.map(lambda x, one: jnp.asarray(x, one.dtype), element, self._one)
        return self._closed(name, element)

    def _closed(self, name: str, element: Element) -> Element:
        law = "all elements have one structure, shape and type"
        chex.assert_trees_all_equal_shapes_and_dtypes(
            jax.tree.map(jnp.asarray, element),
            self._one,
            custom_message=f"{self.semiring!r} breaks the law that {law}: {name} differs from one",
        )
        return element


def _check_algebra(trials: _Trials) -> None:
    a, b, c, zero, one = trials.a, trials.b, trials.c, trials.zero, trials.one
    add, mul, equal = trials.add, trials.mul, trials.equal
    equal_for_three = functools.partial(equal, a=a, b=b, c=c)
    equal("add is commutative: a ⊕ b = b ⊕ a", add(a, b), add(b, a), a=a, b=b)
    equal("zero is the identity of add: a ⊕ 0 = a", add(a, zero), a, a=a)
    equal_for_three(
        "add is associative: (a ⊕ b) ⊕ c = a ⊕ (b ⊕ c)", add(add(a, b), c), add(a, add(b, c))
    )
    equal("one is the identity of mul: 1 ⊗ a = a", mul(one, a), a, a=a)
    equal("one is the identity of mul: a ⊗ 1 = a", mul(a, one), a, a=a)
    equal("zero annihilates: 0 ⊗ a = 0", mul(zero, a), zero, a=a)
    equal("zero annihilates: a ⊗ 0 = 0", mul(a, zero), zero, a=a)
    equal_for_three(
        "mul is associative: (a ⊗ b) ⊗ c = a ⊗ (b ⊗ c)", mul(mul(a, b), c), mul(a, mul(b, c))
    )
    equal_for_three(
        "mul distributes from the left: a ⊗ (b ⊕ c) = (a ⊗ b) ⊕ (a ⊗ c)",
        mul(a, add(b, c)),
        add(mul(a, b), mul(a, c)),
    )
    equal_for_three(
        "mul distributes from the right: (a ⊕ b) ⊗ c = (a ⊗ c) ⊕ (b ⊗ c)",
        mul(add(a, b), c),
        add(mul(a, c), mul(b, c)),
    )
    if trials.semiring.commutative:
        law = "mul is commutative, as `commutative` claims: a ⊗ b = b ⊗ a"
        equal(law, mul(a, b), mul(b, a), a=a, b=b)


def _check_hooks(trials: _Trials) -> None:
    add, mul, equal = trials.add, trials.mul, trials.equal
    terms = trials.a, trials.b, trials.c
    vector = _stacked(terms)
    equal(
        "sum agrees with add: sum(stack) = ⊕ᵢ stack[i]",
        trials.mapped("sum")(vector),
        functools.reduce(add, terms),
        stack=vector,
    )

    rng = np.random.default_rng(0)
    rows = [[take(trials.a, rng.permutation(_TRIALS)) for _ in terms] for _ in terms]
    matrix = _stacked(map(_stacked, rows))
    equal(
        "vecmat agrees with add and mul: vecmat(vector, matrix)[j] = ⊕ᵢ vector[i] ⊗ matrix[i, j]",
        _on_host(trials.semiring.vecmat)(vector, matrix),
        _stacked(functools.reduce(add, map(mul, terms, col)) for col in zip(*rows, strict=True)),
        vector=vector,
        matrix=matrix,
    )

    a, scale = rows[0][0], trials.mapped("scale")(vector)
    shown = {"a": a, "message": vector, "s": scale}
    restored = mul(scale, trials.mapped("divide")(a, scale))
    equal("divide undoes s = scale(message): s ⊗ divide(a, s) = a", restored, a, **shown)
    equal("s = scale(message) commutes: s ⊗ a = a ⊗ s", mul(scale, a), mul(a, scale), **shown)


def _check_rank(trials: _Trials) -> None:
    a, b, c, mul = trials.a, trials.b, trials.c, trials.mul
    rank = _on_host(trials.semiring.rank)
    try:
        best = np.maximum(rank(a)[0], rank(b)[0])
    except UnrankedError:
        return

    def ahead(x: Stack, y: Stack) -> Bool[np.ndarray, " trials"]:
        result = np.zeros(_TRIALS, bool)
        for p, q in zip(rank(x)[::-1], rank(y)[::-1], strict=True):
            result = np.where(_close(p, q), result, p > q)
        return result

    law = "add keeps the better rank: rank(a ⊕ b)[0] = max(rank(a)[0], rank(b)[0])"
    trials.equal(law, rank(trials.add(a, b))[0], best, a=a, b=b)
    trials.require("zero has the lowest rank", ~ahead(trials.zero, a), {"a": a})
    overtakes = ahead(mul(b, c), mul(a, c)) | ahead(mul(c, b), mul(c, a))
    trials.require(
        "mul keeps the order of rank: if a leads b, then b ⊗ c ≤ a ⊗ c and c ⊗ b ≤ c ⊗ a",
        ~(ahead(a, b) & overtakes),
        {"a": a, "b": b, "c": c},
    )


def _check_gradients(semiring: Semiring) -> None:
    rng = np.random.default_rng(0)
    plain = Chain(*(rng.standard_normal(shape, np.float32) for shape in [(3, 3), (3, 3), (3,)]))
    # At the second position, no legal edge leads to the last label.
    legal = Chain(np.ones((3, 3)), np.eye(3) + np.eye(3, k=1), np.eye(3)[0])
    banned = jax.tree.map(lambda x, mark: np.where(mark, x, np.float32(-np.inf)), plain, legal)

    def slope(total: Callable[..., Element], chain: Chain) -> Any:
        def scalar(chain: Chain) -> Any:
            floats = [x for x in jax.tree.leaves(total(chain, semiring)) if x.dtype.kind == "f"]
            return sum((jnp.where(jnp.isfinite(x), x, 0).sum() for x in floats), jnp.zeros(()))

        return jax.tree.map(lambda x: x[None], jax.grad(scalar)(chain))

    def slopes(plain: Chain, banned: Chain) -> Any:
        both = jax.tree.map(lambda *x: jnp.stack(x), plain, banned)
        return jax.vmap(functools.partial(slope, path_sum))(both), slope(enumerate_paths, plain)

    found, wanted = jax.device_get(Program(slopes)(plain, banned))
    for name, (free, with_bans), own in zip(Chain._fields, found[:3], wanted[:3], strict=False):
        if not np.allclose(free, own, 1e-3, 1e-4):
            raise AssertionError(
                f"{semiring!r} breaks the law that the optional members keep the gradient of "
                f"add and mul\n  by {name} = {free[0].tolist()}\n"
                f"  by enumeration = {own[0].tolist()}"
            )
        if not np.isfinite(with_bans).all():
            raise AssertionError(
                f"{semiring!r} breaks the law that a ban leaves the gradient finite\n  by {name} = "
                f"{with_bans[0].tolist()}\nKeep log(0) and inf - inf out of a sum of zeros, as "
                "Log().add does, or pass gradients=False"
            )


def _on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    compiled = Program(jax.vmap(method))
    return lambda *stacks: jax.device_get(compiled(*stacks))


def _sample(pool: list[Element], index: np.ndarray) -> Stack:
    return jax.tree.map(lambda *leaves: np.stack(leaves)[index % len(pool)], *pool)


def _stacked(stacks: Iterable[Stack]) -> Stack:
    """Join stacks along a new second axis, so that each trial has a vector of elements."""
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *stacks)


def _close(x: np.ndarray, y: np.ndarray) -> Bool[np.ndarray, " trials"]:
    if x.shape != y.shape:
        return np.zeros(_TRIALS, bool)
    tolerance = float(jnp.finfo(x.dtype).eps) ** 0.5 if jnp.issubdtype(x.dtype, jnp.inexact) else 0
    same = np.isclose(x, y, rtol=tolerance, atol=tolerance / 10) if tolerance else x == y
    return same.reshape(_TRIALS, -1).all(1)
