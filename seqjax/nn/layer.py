"""The CRF layer, which turns a score for each label at each position into a `Chain`."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from seqjax.chain import Chain
from seqjax.chain.checks import check_chain, check_labels
from seqjax.checks import as_mask, require_counts
from seqjax.data import schemes
from seqjax.data.rules import is_pattern
from seqjax.runtime.arrays import as_array


class CRF(nnx.Module):
    """A layer that learns transition, start and end scores. They begin uniform in ±0.1.

    Args:
        num_labels: The number of labels, K.
        names: The name of each label, for `scheme` and for error messages.
        scheme: A tag scheme such as BIO, whose rules for those names become hard constraints.
        constraints: Further constraints: boolean `(start, transition, end)`, True where allowed.
        rngs: The random streams that draw the initial scores.

    The parameters `transition`, `start` and `end` are always finite. Constraints apply only to
    the returned chain, and are not in the module's state, so an optimiser never sees `-inf`.

    >>> import seqjax as sj
    >>> layer = CRF(3, names=["O", "B-LOC", "I-LOC"], scheme="BIO", rngs=nnx.Rngs(0))
    >>> sj.viterbi(layer([[2.0, 0.0, 0.0], [0.0, 0.0, 9.0]])).labels.tolist()
    [1, 2]
    """

    def __init__(
        self,
        num_labels: int,
        *,
        names: Sequence[str] | None = None,
        scheme: str | None = None,
        constraints: Sequence[Bool[ArrayLike, "..."]] | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        require_counts(1, num_labels=num_labels)
        if scheme is not None and names is None:
            raise ValueError("a scheme needs the labels' names; pass names=[...] too")
        if is_pattern(scheme):
            raise ValueError(
                "the layer returns a Chain, which holds rules on pairs alone; for a regular "
                "expression use structures.Constrained(layer(scores), Automaton.from_regex(...))"
            )
        self.names = tuple(map(str, range(num_labels) if names is None else names))
        self.num_labels = k = int(num_labels)
        if not k == len(self.names) == len(set(self.names)):
            raise ValueError(f"names is {self.names!r:.200}; pass {k} distinct names")
        rules = [] if scheme is None else [schemes.constraints(self.names, scheme=scheme)]
        rules += [] if constraints is None else [_checked(constraints, k)]
        # As bytes they are static and hash by value, so `jax.grad` takes the whole module.
        self._allowed = tuple(np.all(each, 0).tobytes() for each in zip(*rules, strict=True))
        self.start, self.transition, self.end = (
            nnx.Param(rngs.params.uniform(shape, jnp.float32, -0.1, 0.1)) for shape in _shapes(k)
        )

    def __call__(
        self,
        scores: Float[ArrayLike, "*batch time labels"],
        mask: Bool[ArrayLike, "*batch time"] | None = None,
    ) -> Chain:
        """Return the chain. Positions where `mask` is False are skipped, wherever they lie."""
        scores = as_array(scores)
        if scores.ndim < 2 or scores.shape[-1] != self.num_labels:
            raise ValueError(
                f"scores has shape {scores.shape} but the layer has {self.num_labels} labels; "
                f"expected (..., T, {self.num_labels})"
            )
        fields: list[Array] = [self.start[...], self.transition[...], self.end[...]]
        if self._allowed:
            pairs = zip(self._rules(), fields, strict=True)
            fields = [jnp.where(allowed, field, -jnp.inf) for allowed, field in pairs]
        start, transition, end = fields
        return Chain(scores, transition, start, end, None if mask is None else as_array(mask))

    def check_labels(
        self,
        labels: Int[ArrayLike, "*batch time"],
        mask: Bool[ArrayLike, "*batch time"] | None = None,
    ) -> None:
        """Raise an error that names the first sentence whose gold labels are not legal.

        Call it before training, outside `jit`: such a sentence has a loss of +inf.

        >>> layer = CRF(3, names=["O", "B-LOC", "I-LOC"], scheme="BIO", rngs=nnx.Rngs(0))
        >>> layer.check_labels([[1, 2], [0, 2]])
        Traceback (most recent call last):
        ValueError: sentence 1 has I-LOC after O at position 1, which the constraints forbid
        """
        gold, k = np.atleast_1d(labels), self.num_labels
        live = np.ones(gold.shape, bool) if mask is None else np.asarray(as_mask(mask))
        if live.shape != gold.shape:
            raise ValueError(f"mask has shape {live.shape} but labels has {gold.shape}; match it")
        check_labels(gold, check_chain(self(np.zeros((*gold.shape, k), np.float32), live)))
        if not self._allowed:
            return
        for row in np.ndindex(gold.shape[:-1]):
            positions = np.flatnonzero(live[row])
            if fault := violation(self._rules(), self.names, gold[row][positions], positions):
                raise ValueError(f"sentence {', '.join(map(str, row or [0]))} {fault}")

    def _rules(self) -> schemes.Constraints:
        pairs = zip(self._allowed, _shapes(self.num_labels), strict=True)
        return schemes.Constraints(*(np.frombuffer(b, bool).reshape(shape) for b, shape in pairs))


def violation(
    rules: schemes.Constraints,
    names: Sequence[str],
    path: Int[np.ndarray, " live"],
    positions: Int[np.ndarray, " live"],
) -> str | None:
    """Describe the first place where a path breaks the rules, if there is one."""
    if not len(path):
        return None
    forbidden = "which the constraints forbid"
    if not rules.start[path[0]]:
        return f"starts with {names[path[0]]}, {forbidden}"
    if len(faults := np.flatnonzero(~rules.transition[path[:-1], path[1:]])):
        t = faults[0]
        pair = f"{names[path[t + 1]]} after {names[path[t]]}"
        return f"has {pair} at position {positions[t + 1]}, {forbidden}"
    return None if rules.end[path[-1]] else f"ends with {names[path[-1]]}, {forbidden}"


def _shapes(k: int) -> list[tuple[int, ...]]:
    return [(k,), (k, k), (k,)]


def _checked(constraints: Sequence[ArrayLike], k: int) -> schemes.Constraints:
    tables = [np.asarray(table) for table in constraints]
    if [table.shape for table in tables] != _shapes(k) or any(t.dtype != bool for t in tables):
        found = ", ".join(f"{table.dtype}{list(table.shape)}" for table in tables)
        raise ValueError(
            f"constraints holds {found:.200}; expected (start, transition, end) as "
            f"bool[{k}], bool[{k}, {k}], bool[{k}]"
        )
    return schemes.Constraints(*tables)
