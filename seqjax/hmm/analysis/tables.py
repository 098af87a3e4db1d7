"""A fit's estimates and errors as one table, for a terminal or a notebook."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from seqjax import pytrees
from seqjax.hmm.analysis import errors
from seqjax.hmm.analysis.estimates import described
from seqjax.hmm.analysis.information import NoMaximumError
from seqjax.hmm.data.checking import Dataset
from seqjax.hmm.data.reading import Source
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.parts import columns_of
from seqjax.hmm.fitting.parametric import ParameterFit
from seqjax.hmm.fitting.results import Fit, reached_best
from seqjax.hmm.fitting.selection import Counted, Criteria, sample_size, scored
from seqjax.hmm.model import HMM, ranges_of
from seqjax.hmm.parameters.ranges import Estimate, Range, Slopes
from seqjax.hmm.precision import in_float64
from seqjax.runtime.eager import eager
from seqjax.storage.pickles import pickled_as


@pickled_as("hmm._Row")
class _Row(NamedTuple):
    parameter: str
    estimate: float
    error: float
    low: float
    high: float
    note: str


@pickled_as("hmm.Summary")
@dataclass(frozen=True, repr=False)
class Summary:
    """A table of estimates, formatted when it is printed or shown in a notebook.

    Attributes:
        rows: For each number, its `parameter`, `estimate`, `error`, `low`, `high` and `note`.
        criteria: The log-likelihood, the count of free parameters, AIC and BIC.
        level: The confidence level of the intervals.
        remarks: How the fit ended, what the slopes are measured against, and why there are no
            errors if there are none.
        counted: The sample size in BIC, with its unit, such as "4 steps".
    """

    rows: tuple[_Row, ...]
    criteria: Criteria
    level: float
    remarks: tuple[str, ...]
    counted: str = "steps"

    def to_frame(self) -> Any:
        """Return the rows as a pandas `DataFrame`."""
        import pandas

        return pandas.DataFrame(self.rows).set_index("parameter")

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._cells, strict=True)]
        lines = (
            "  ".join(f"{x:{side}{n}}" for x, side, n in zip(row, "<>>>><", widths, strict=True))
            for row in self._cells
        )
        return "\n".join([*self._caption, "", *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str = "td") -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(x)}</{tag}>' for x in cells)}</tr>"

        header, *body = self._cells
        caption = "<br>".join(map(html.escape, self._caption))
        return f"<p>{caption}</p><table>{line(header, 'th')}{''.join(map(line, body))}</table>"

    @property
    def _caption(self) -> list[str]:
        likelihood, count, aic, bic = self.criteria
        scores = f"Log-likelihood {likelihood:.3f}; free parameters {count}; "
        return [f"{scores}AIC {aic:.2f}; BIC {bic:.2f}, counting {self.counted}", *self.remarks]

    @property
    def _cells(self) -> list[list[str]]:
        ends = (f"{50 + side * 50 * self.level:g}%" for side in (-1, 1))
        body = ([row.parameter, *_numbers(row[1:5]), row.note] for row in self.rows)
        return [["Parameter", "Estimate", "Error", *ends, "Note"], *body]


@eager("hmm.unconstrain and jax.hessian")
@in_float64
def summary(
    fit: Fit | ParameterFit | HMM,
    sequences: Any,
    *,
    level: float = 0.95,
    count: Counted = "steps",
    **options: Any,
) -> Summary:
    """Return a table of a fit's estimates, standard errors and confidence intervals.

    With a bare model, pass the options of `standard_errors`. To report states in another order,
    pass `hmm.sort_states(fit)`. `count` is as for `criteria`.

    >>> from seqjax import hmm
    >>> summary(HMM.from_probs([1.0], [[1.0]], hmm.Poisson([4.0])), [3, 5, 4, 4])
    Log-likelihood -6.755; free parameters 1; AIC 15.51; BIC 14.90, counting 4 steps
    <BLANKLINE>
    Parameter         Estimate  Error   2.5%  97.5%  Note
    initial[0]               1                       boundary
    transition[0, 0]         1                       boundary
    rates[0]                 4      1  2.451  6.529
    """
    if "params" in options:
        raise TypeError("pass the result of hmm.fit_parameters itself")
    asked, build, params = errors.posed(fit, sequences, None, options)
    model, reach, size = asked.model, errors.deviate(level), sample_size(asked, count)
    remarks = [] if isinstance(fit, HMM) else list(_ending(fit, asked.source))
    if build:
        own = pytrees.named_leaves(params if isinstance(params, dict) else {"params": params})
        layout = [(n, Estimate(x), Range(axes=()), np.False_) for n, x in own.items()]
    else:
        layout = jax.device_get(list(described(model)))
    try:
        found = errors.measured(asked, build, params)
        fields = errors.by_parameter(found, list(own)) if build else errors.by_field(found)
    except NoMaximumError as error:
        remarks.append(str(error).capitalize())
        fields = {
            n: errors.Measured(x, np.nan * x.values, np.full(x.values.shape, ""))
            for n, x, *_ in layout
        }
    if not build:
        fields = {name: x for name, x in fields.items() if name not in _unshown(asked.source)}
        remarks += _references(model, asked.source.source)
    rows: list[_Row] = []
    for name, _, allowed, idle in (each for each in layout if each[0] in fields):
        naming = _naming(name, allowed, fields[name].estimate.values, model, asked.source.source)
        rows += _rows(fields[name], reach, idle, *naming)
    scores = scored(asked, size, fit.builder.num_parameters if build else None)  # type: ignore[union-attr]
    return Summary(tuple(rows), scores, level, tuple(remarks), f"{size:.10g} {count}")


def _ending(fit: Fit | ParameterFit, dataset: Dataset) -> Iterator[str]:
    yield f"Stopped after {len(fit.log_likelihoods) - 1} iterations: {fit.stop_reason}"
    if isinstance(fit, Fit) and len(scores := fit.restart_scores) > 1:
        reached = reached_best(scores, dataset.weights[dataset.weights > 0].mean()).sum()
        yield f"{reached} of {len(scores)} starts reached this score"


def _unshown(dataset: Dataset) -> set[str]:
    """Return the fields to leave out of the table.

    Probabilities that depend on covariates are stored for covariates of 0, which may be far from
    all the data. Sequences of one step say nothing about transitions.
    """
    drivers, moves = dataset.drivers, {"transition", "log_odds", "input_weights", "intensities"}
    unshown = {"transition": drivers.inputs, "initial": drivers.initial_inputs}
    return {name for name, x in unshown.items() if x is not None} | (
        moves if dataset.lengths.max() < 2 else set()
    )


def _references(model: HMM, source: Source) -> Iterator[str]:
    """Say what each regression's numbers are measured from."""
    leaves, allowed = pytrees.named_leaves(model), ranges_of(model)
    for name, each in allowed.items():
        if not isinstance(each, Slopes):
            continue
        if each.of == "log_intensities":
            yield "The intensities are at inputs of 0; input_weights are log hazard ratios"
        elif each.on_shares:
            possible = ~allowed[each.of].pinned(np.asarray(leaves[each.of]))
            label, axes = _naming(name, each, leaves[name], model, source)
            numbers = np.ravel(each.reference(possible)).tolist()
            outcomes = axes[-2] if len(axes) > 1 and axes[-2] else None
            against = [repr(outcomes[n]) if outcomes else f"state {n}" for n in numbers]
            if each.of == "log_transition":
                against = ["staying" if n == row else against[row] for row, n in enumerate(numbers)]
            by_row = "; ".join(f"{x} in state {row}" for row, x in enumerate(against))
            yield f"{label} are log odds against {by_row if len(set(against)) > 1 else against[0]}"
    for part, _ in columns_of(model.emission).values():
        if isinstance(part, WithCovariates) and part.center is not None:
            yield f"The base of {', '.join(part.weights)} is at the covariates {part.center}"


def _rows(
    found: errors.Measured, reach: float, idle: Any, label: str, axes: list[Any]
) -> Iterator[_Row]:
    values = np.asarray(found.estimate.values)
    ends = [errors.end(found.estimate, by * found.errors) for by in (-reach, reach)]
    for place in map(tuple, np.argwhere(~np.broadcast_to(idle, values.shape)).tolist()):
        plain = len(place) - len(axes)
        named = [
            *place[:plain],
            *(x[n] if x else n for x, n in zip(axes, place[plain:], strict=True)),
        ]
        numbers = (float(table[place]) for table in (values, found.errors, *ends))
        note = str(found.flags[place]) or ("fixed" if found.errors[place] == 0 else "")
        entry = f"{label}[{', '.join(map(str, named))}]" if place else label
        yield _Row(entry, *numbers, note)  # type: ignore[call-arg, arg-type]


def _naming(
    name: str, allowed: Range, values: Any, model: HMM, source: Source
) -> tuple[str, list[Any]]:
    """Return a field's name in the table, and the names along its last axes, where it has any."""
    label, columns = name.removeprefix("emission.").replace("stays.base.", "stays."), source.columns
    is_first = name == "initial_weights"
    along: dict[str, Any] = {"covariates": source.initial if is_first else source.inputs}
    for path, (part, numbers) in columns_of(model.emission).items():
        root = path.removesuffix(".base")
        if not name.startswith(f"{root}."):
            continue
        own = [columns[n] for n in numbers] if columns else list(range(len(numbers)))
        outputs, covariates = own[: part._num_outputs], own[part._num_outputs :]
        if columns and root != "emission":
            label = f"{'+'.join(map(str, outputs))}{name.removeprefix(root)}".replace(".base.", ".")
        covariates = covariates[-np.shape(values)[-1] :] if columns else []
        along = {"outputs": outputs, "covariates": covariates, "outcomes": part._outcome_names}
    kinds = allowed.axes
    if kinds is None:
        kinds = ("outputs",) if np.ndim(values) > len(allowed.state_axes) else ()
    sizes = np.shape(values)[np.ndim(values) - len(kinds) :]
    axes = (along.get(kind) or () for kind in kinds)
    return label, [
        axis if len(axis) == size else () for axis, size in zip(axes, sizes, strict=True)
    ]


def _numbers(values: tuple[Any, ...]) -> list[str]:
    """Give four digits, or more where the error is small beside the estimate."""
    estimate, error = values[:2]
    ratio = abs(estimate / error) if error > 0 else 1
    digits = max(4, 2 + math.ceil(math.log10(max(ratio, 1))))
    return [
        "" if math.isnan(x) else f"{x:.{4 if n == 1 else digits}g}" for n, x in enumerate(values)
    ]
