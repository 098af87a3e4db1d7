"""Minimisers over any pytree, built on Optax, and the one loop that runs every fit."""

from seqjax.optimize.algorithms import Algorithm, Iterate
from seqjax.optimize.checkpoints import Checkpoint
from seqjax.optimize.descent import descend
from seqjax.optimize.loop import Result, Step
from seqjax.optimize.quasi_newton import lbfgs
from seqjax.storage.pickles import answer_to_old_names

__all__ = ["Algorithm", "Checkpoint", "Iterate", "Result", "Step", "descend", "lbfgs"]

answer_to_old_names(__name__)
