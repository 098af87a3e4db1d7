"""Figures of a tagger."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from seqjax.plot import style
from seqjax.tagger import Tagger


def confidences(
    tagger: Tagger, sentence: Sequence[Any], *, scheme: str | None = None, ax: Axes | None = None
) -> Axes:
    """Tag one sentence, and draw the marginal probability of each token's tag."""
    [tags] = tagger.tag([sentence], scheme=scheme)
    [probs] = tagger.marginals([sentence], scheme=scheme)
    heights = probs[np.arange(len(tags)), list(map(tagger.labels.index, tags))]
    words = [token[0] if isinstance(token, list | tuple) else token for token in sentence]
    ax = style.axes(ax, np.clip(0.8 * len(tags), 4, 14))
    bars, crowded = ax.bar(range(len(tags)), heights, color=style.BLUE), len(tags) > 16
    if len(tags) <= 80:
        ax.bar_label(bars, tags, padding=2, rotation=90 * crowded, size=9, **style.LITERAL)
    shown = [word if isinstance(word, str) else str(n) for n, word in enumerate(words)]
    style.label_ticks(ax.xaxis, shown, 80, rotation=90 * crowded)
    ax.set(xlabel="Token", ylabel="Probability of its tag", ylim=(0, 1.35 if crowded else 1.15))
    ax.set_yticks([0, 0.5, 1])
    return ax


def features(
    tagger: Tagger, *, label: str | None = None, count: int = 15, ax: Axes | None = None
) -> Axes:
    """Draw the state features with the largest weights, for one label or for any."""
    if label is not None and label not in tagger.labels:
        raise ValueError(f"label is {label!r}; pass one of {', '.join(tagger.labels)}")
    names = tagger.state_features
    columns = range(len(tagger.labels)) if label is None else [tagger.labels.index(label)]
    weights = np.asarray(tagger.model.state)[:, columns]
    strongest = np.unravel_index(np.argsort(-abs(weights), axis=None)[:count], weights.shape)
    values, ax = weights[strongest], style.axes(ax, 7, 1 + count / 4.5)
    ax.barh(range(len(values)), values, color=np.where(values > 0, style.BLUE, style.RED).tolist())
    rows = [f"{names[i]} → {tagger.labels[columns[k]]}" for i, k in zip(*strongest, strict=True)]
    style.label_ticks(ax.yaxis, rows, max(count, 1))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(xlabel="Weight", ylabel="Feature → label", ylim=(len(values) - 0.4, -0.6))
    return ax
