"""Hidden Markov models and conditional random fields as pure functions over semirings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqjax.chain import (
        Chain,
        FilterState,
        KroneckerTransition,
        LowRankTransition,
        Path,
        Posterior,
        Smoothed,
        SparseTransition,
        Transition,
        backward,
        count_distribution,
        entropy,
        expectation,
        filter,
        filter_chunk,
        forward,
        gumbel_crf,
        kl_divergence,
        log_partition,
        log_prob,
        marginals,
        pair_marginals,
        path_sum,
        perturb_and_map,
        posterior,
        relaxed_score,
        sample,
        scaled,
        score,
        sparsemax,
        top_k,
        transition_counts,
        viterbi,
    )
    from seqjax.runtime.compiling.cache import cache_compilations

__all__ = [
    "Chain",
    "FilterState",
    "KroneckerTransition",
    "LowRankTransition",
    "Path",
    "Posterior",
    "Smoothed",
    "SparseTransition",
    "Transition",
    "backward",
    "cache_compilations",
    "count_distribution",
    "entropy",
    "expectation",
    "filter",
    "filter_chunk",
    "forward",
    "gumbel_crf",
    "kl_divergence",
    "log_partition",
    "log_prob",
    "marginals",
    "pair_marginals",
    "path_sum",
    "perturb_and_map",
    "posterior",
    "relaxed_score",
    "sample",
    "scaled",
    "score",
    "sparsemax",
    "top_k",
    "transition_counts",
    "viterbi",
]

_PACKAGES = (
    "beam",
    "crf",
    "data",
    "estimators",
    "graph",
    "hmm",
    "losses",
    "nn",
    "optimize",
    "scale",
    "plot",
    "semirings",
    "storage",
    "structures",
    "tagger",
    "testing",
)


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command line can print its help without JAX.
    if name in __all__:
        home = "seqjax.runtime.compiling.cache" if name == "cache_compilations" else "seqjax.chain"
        return globals().setdefault(name, getattr(import_module(home), name))
    if name in _PACKAGES:
        return import_module(f"seqjax.{name}")
    raise AttributeError(f"module 'seqjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
