"""Factor graphs with exact and approximate inference, and the dense CRF for images."""

from seqjax.graph.builders import grid, skip_chain, tree
from seqjax.graph.dense import dense_crf
from seqjax.graph.factors import FactorGraph, clamp, score
from seqjax.graph.junction import Exact, junction_tree, path_sum, viterbi
from seqjax.graph.lattice import gaussian_kernel
from seqjax.graph.learning import crf_loss, pseudolikelihood_loss, structured_hinge_loss
from seqjax.graph.propagation import Approximation, Decoding, belief_propagation, max_product
from seqjax.graph.sampling import Draws, gibbs
from seqjax.graph.variational import mean_field

__all__ = [
    "Approximation",
    "Decoding",
    "Draws",
    "Exact",
    "FactorGraph",
    "belief_propagation",
    "clamp",
    "crf_loss",
    "dense_crf",
    "gaussian_kernel",
    "gibbs",
    "grid",
    "junction_tree",
    "max_product",
    "mean_field",
    "path_sum",
    "pseudolikelihood_loss",
    "score",
    "skip_chain",
    "structured_hinge_loss",
    "tree",
    "viterbi",
]
