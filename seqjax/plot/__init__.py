"""Figures. Each draws on `ax`, or on a new figure, and returns the `Axes`."""

from importlib.util import find_spec

if not find_spec("matplotlib"):
    raise ImportError("seqjax.plot needs Matplotlib; run: pip install matplotlib")

from seqjax.plot.checks import autocorrelation, densities, qq
from seqjax.plot.effects import transition_curves
from seqjax.plot.panels import prevalence, subjects
from seqjax.plot.sequences import signal, track, trellis
from seqjax.plot.states import state_diagram, transitions
from seqjax.plot.tagging import confidences, features
from seqjax.plot.training import training_curves

__all__ = [
    "autocorrelation",
    "confidences",
    "densities",
    "features",
    "prevalence",
    "qq",
    "signal",
    "state_diagram",
    "subjects",
    "track",
    "training_curves",
    "transition_curves",
    "transitions",
    "trellis",
]
