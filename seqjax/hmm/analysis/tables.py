"""A fit's estimates and errors as one table, for a terminal or a notebook."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from seqjax.hmm.analysis import errors, frames
from seqjax.hmm.analysis.estimates import estimates, is_matrix
from seqjax.hmm.analysis.information import NoMaximumError
from seqjax.hmm.analysis.precision import in_float64
from seqjax.hmm.data.encoding import read
from seqjax.hmm.emissions.covariates import WithCovariates
from seqjax.hmm.emissions.parts import columns_of
from seqjax.hmm.fitting.results import Fit
from seqjax.hmm.fitting.selection import Criteria, criteria
from seqjax.hmm.model import HMM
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
    """A table of estimates. It shows itself when printed, and in a notebook.

    Attributes:
        rows: For each number, its `parameter`, `estimate`, `error`, `low`, `high` and `note`.
        criteria: The log-likelihood, the count of free parameters, AIC and BIC.
        level: That of the intervals.
        remarks: How the fit ended, and why there are no errors if there are none.
    """

    rows: tuple[_Row, ...]
    criteria: Criteria
    level: float
    remarks: tuple[str, ...]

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
        return [f"{scores}AIC {aic:.2f}; BIC {bic:.2f}", *self.remarks]

    @property
    def _cells(self) -> list[list[str]]:
        ends = (f"{50 + side * 50 * self.level:g}%" for side in (-1, 1))
        body = ([row.parameter, *_numbers(row[1:5]), row.note] for row in self.rows)
        return [["Parameter", "Estimate", "Error", *ends, "Note"], *body]


@eager("hmm.unconstrain and jax.hessian")
@in_float64
def summary(fit: Fit | HMM, sequences: Any, *, level: float = 0.95, **options: Any) -> Summary:
    """Tabulate a fit, or a model. The options are the fit's, as for `standard_errors`.

    To report states in another order, pass `fit._replace(model=hmm.sort_states(fit.model))`.

    >>> from seqjax import hmm
    >>> summary(HMM.from_probs([1.0], [[1.0]], hmm.Poisson([4.0])), [3, 5, 4, 4])
    Log-likelihood -6.755; free parameters 1; AIC 15.51; BIC 14.90
    <BLANKLINE>
    Parameter         Estimate  Error   2.5%  97.5%  Note
    initial[0]               1                       boundary
    transition[0, 0]         1                       boundary
    rates[0]                 4      1  2.451  6.529
    """
    if hasattr(fit, "params") or "params" in options:
        raise TypeError("for your own parameters, use hmm.standard_errors(build, ..., params=...)")
    model, remarks, reach = fit.model if isinstance(fit, Fit) else fit, [], errors.deviate(level)
    if isinstance(fit, Fit):
        remarks.append(
            f"Stopped after {len(fit.log_likelihoods) - 1} iterations: {fit.stop_reason}"
        )
    scores = criteria(model, sequences, **{n: x for n, x in options.items() if n != "prior"})
    try:
        fields = errors.by_field(errors.measure(model, sequences, **options))
    except NoMaximumError as error:
        remarks.append(str(error).capitalize())
        found = [(n, jax.device_get(x)) for n, x in estimates(model).items()]
        fields = {
            n: errors.Measured(x, np.nan * x.values, np.full(x.values.shape, "")) for n, x in found
        }
    dataset = read(model, sequences, inputs=options.get("inputs"))
    names = [
        frames.column_names(frames.sources(x, dataset)[0])
        for x in (sequences, options.get("inputs"))
    ]
    if dataset.inputs is not None:
        del fields["transition"]  # it is for inputs of 0, which may lie far from all the data
    for part, _ in columns_of(model.emission).values():
        if isinstance(part, WithCovariates) and part.center is not None:
            remarks.append(
                f"The base of {', '.join(part.weights)} is at the covariates {part.center}"
            )
    rows = (row for pair in fields.items() for row in _rows(*pair, reach, model, *names))
    return Summary(tuple(rows), scores, level, tuple(remarks))


def _rows(
    name: str, found: errors.Measured, reach: float, model: HMM, columns: Any, inputs: Any
) -> Iterator[_Row]:
    values = found.estimate.values
    ends = [errors.end(found.estimate, by * found.errors) for by in (-reach, reach)]
    label, axes = _labelling(name, values, model, columns, inputs)
    for place in np.ndindex(values.shape):
        is_staying = name in ("log_odds", "input_weights") and place[0] == place[1]
        if is_staying or (is_matrix(name, values) and len(axes) == 2 and place[-1] > place[-2]):
            continue
        plain = len(place) - len(axes)
        named = [*place[:plain], *(axis[n] for axis, n in zip(axes, place[plain:], strict=True))]
        numbers = (float(table[place]) for table in (values, found.errors, *ends))
        note = str(found.flags[place]) or ("fixed" if found.errors[place] == 0 else "")
        yield _Row(f"{label}[{', '.join(map(str, named))}]", *numbers, note)  # type: ignore[call-arg, arg-type]


def _labelling(
    name: str, values: Any, model: HMM, columns: Any, inputs: Any
) -> tuple[str, list[Any]]:
    """Return a field's name in the table, and the names along its last axes."""
    if not name.startswith("emission."):
        return name, [inputs] if name == "input_weights" and inputs else []
    label, axes = name.removeprefix("emission."), []
    for path, (part, numbers) in columns_of(model.emission).items():
        root = path.removesuffix(".base")
        if not name.startswith(f"{root}."):
            continue
        own = [columns[n] for n in numbers] if columns else list(range(len(numbers)))
        outputs, covariates = own[: part._num_outputs], own[part._num_outputs :]
        if columns and root != "emission":
            label = f"{'+'.join(map(str, outputs))}{name.removeprefix(root)}".replace(".base.", ".")
        if getattr(part, "alphabet", ()):
            axes = [part.alphabet]
        elif ".weights" in name:
            axes = [covariates[-values.shape[-1] :]] if columns and covariates else []
        elif values.ndim > 1 and values.shape[-1] == len(outputs):
            is_diagonal = hasattr(part, "weights") and not covariates and values.ndim == 3
            axes = [outputs] * (2 if is_matrix(name, values) and not is_diagonal else 1)
    return label, axes


def _numbers(values: tuple[Any, ...]) -> list[str]:
    """Give four digits, or more where the error is small beside the estimate."""
    estimate, error = values[:2]
    ratio = abs(estimate / error) if error > 0 else 1
    digits = max(4, 2 + math.ceil(math.log10(max(ratio, 1))))
    return [
        "" if math.isnan(x) else f"{x:.{4 if n == 1 else digits}g}" for n, x in enumerate(values)
    ]
