"""The interface of a trainer."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from seqjax import losses
from seqjax.checks import require_numbers
from seqjax.crf.problem import Problem
from seqjax.optimize.algorithms import Algorithm


class Trainer(ABC):
    """A way to train a CRF: a frozen dataclass of settings, which makes an `optimize.Algorithm`.

    A setting that is a number must be finite, and 0 or more.

    Attributes:
        loss: What the problem's objective adds up over the sequences.
        max_iter: The default of `crf.fit`.
        tol: The default of `crf.fit`.
    """

    loss: Any = staticmethod(losses.crf)
    max_iter: ClassVar[int] = 1000
    tol: ClassVar[float] = 1e-5
    _allows_padded_weights: ClassVar[bool] = False  # whether unused rows leave its steps unchanged
    _needs_whole_data: ClassVar[bool] = False  # as one batch on one device, with every label

    @abstractmethod
    def algorithm(self, problem: Problem) -> Algorithm:
        """Return the algorithm for one fit. Each iterate's `params` are like `problem.weights`."""

    @property
    def _takes_partial_labels(self) -> bool:
        return not self._needs_whole_data and losses.properties_of(self.loss).partial is not None

    @property
    def _settings(self: Any) -> dict[str, Any]:
        if not dataclasses.is_dataclass(self):
            return vars(self)
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __post_init__(self) -> None:
        require_numbers(**{n: x for n, x in self._settings.items() if isinstance(x, int | float)})

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(loss := vars(cls).get("loss")):  # it would become a method
            cls.loss = staticmethod(loss)
