"""The trainers by name, for `seqjax learn -a` and the estimator. Listing them imports no JAX."""

import inspect
import pkgutil
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from seqjax.crf import Trainer


class Entry(NamedTuple):
    """One name of a trainer.

    Attributes:
        maker: `module:name` of a class or function under `seqjax.crf.trainers`. It is given those
            of `l2`, `l1`, `l1_ratio`, `max_step`, `learning_rate`, `batch_size`, `epochs`, `seed`
            and `threads` that its signature names.
        crfsuite: The estimator's name for it, if it has one.
        extended: The maker of a form that takes more of the estimator's arguments, by their names.
        max_iter: The default of `seqjax learn -m`, if that is not the trainer's own.
        transitions: Whether the model has any.
    """

    maker: str
    crfsuite: str | None = None
    max_iter: int | None = None
    transitions: bool = True
    extended: str | None = None

    @property
    def options(self) -> Collection[str]:
        """The names of the options that it takes."""
        return inspect.signature(self._resolved()).parameters.keys()

    def make(self, **options: Any) -> "Trainer":
        """Return the trainer. Options that it does not take, or that are None, are left out."""
        taken = {name: options.get(name) for name in self.options}
        return self._resolved()(**{name: x for name, x in taken.items() if x is not None})

    def _resolved(self) -> Callable[..., "Trainer"]:
        return pkgutil.resolve_name(f"seqjax.crf.trainers.{self.maker}")


TRAINERS = {
    "CRF-L2": Entry(
        "gradient:LBFGS", crfsuite="lbfgs", max_iter=100_000, extended="gradient:CRFsuiteLBFGS"
    ),
    "CRF-L1": Entry("gradient:elastic_net", max_iter=100_000),
    "SGD": Entry("minibatch:SGD", crfsuite="l2sgd"),
    "ADAM": Entry("minibatch:Adam"),
    "IIS": Entry("scaling:IterativeScaling", max_iter=100_000),
    "PERCEPTRON": Entry("margin:Perceptron", crfsuite="ap"),
    "MIRA": Entry("margin:MIRA", crfsuite="pa", extended="margin:PassiveAggressive"),
    "AROW": Entry("arow:AROW", crfsuite="arow"),
    "SVM": Entry("margin:StructuredSVM"),
    "MEMM": Entry("gradient:memm", max_iter=100_000),
    "LOGISTIC": Entry("gradient:LBFGS", max_iter=100_000, transitions=False),
}
