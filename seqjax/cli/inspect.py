"""`seqjax inspect`: what a model has learnt."""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqjax.cli import models
from seqjax.data.lines import encoder
from seqjax.tagger import tables
from seqjax.tagger.model import TaggerModel


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    encode = encoder(args.encoding)
    model = models.read(args.model, args.encoding)
    describe = _describe_network if hasattr(model.features, "network") else _describe
    lines = describe(model, args.top)
    sys.stdout.buffer.write(encode("".join(f"{line}\n" for line in lines)))


def _describe(model: TaggerModel, top: int) -> Iterator[str]:
    labels, features, weights = model.labels, model.features, model.weights
    settings = features.extractor.settings()
    present = [table for table in weights if table is not None]
    kind = "CRF" if len(present) > 1 else "per-token classifier"
    yield f"Model: {'MEMM' if model.local else kind}" + ", for word segmentation" * model.segments
    yield f"Labels ({len(labels)}): {' '.join(labels)}"
    if "lines" in settings:
        yield f"Templates ({len(settings['lines'])}): {' '.join(settings['lines'])}"
    else:
        yield (
            f"Input: {settings['num_columns']} column(s), built-in features"
            if settings
            else "Input: feature dicts"
        )
    if columns := model.reading.columns:
        yield f"Columns: {','.join(map(str, columns[:-1]))}, and the label in {columns[-1]}"
    if model.reading.comments:
        yield f"Comments: {model.reading.comments}"
    if model.reading.scheme:
        yield f"Scheme: {model.reading.scheme}"
    for name, entries in settings.get("gazetteers", {}).items():
        yield f"Gazetteer {name}: {len(entries)} entries"
    yield f"Features: {len(features.state)} state, {len(features.edge)} edge"
    sizes = (
        sum(math.prod(table.shape) for table in present),
        sum(map(tables.count_nonzero, present)),
    )
    yield "Weights: {}, of which {} are not zero".format(*sizes)
    lists = [
        ("transitions", weights.transition, "{} -> {}", [labels, labels]),
        ("state features", weights.state, "{1}\t{0}", [features.state.names, labels]),
        ("edge features", weights.edge, "{1} -> {2}\t{0}", [features.edge.names, labels, labels]),
    ]
    for title, table, layout, axes in lists:
        if table is not None and tables.count_nonzero(table) and top:
            yield f"\nStrongest {title}:"
            yield from _strongest(table, layout, axes, top)


def _describe_network(model: TaggerModel, top: int) -> Iterator[str]:
    from seqjax.nn.encoder import weights_of  # only a neural model needs Flax

    network = model.features.network
    encoder, purpose = network.encoder, ", for word segmentation" * model.segments
    rules = f" under {network.scheme} rules" if network.scheme else ""
    yield f"Model: {type(encoder).__name__} with a {network.head} head{rules}{purpose}"
    yield f"Labels ({len(network.labels)}): {' '.join(network.labels)}"
    yield f"Input: {encoder.reader.num_columns} column(s)"
    yield "Settings: " + " ".join(f"{n}={value}" for n, value in vars(encoder.settings).items())
    yield f"Weights: {sum(table.size for table in weights_of(network).values())}"
    allowed = np.nan_to_num(model.weights.transition, neginf=0)
    if allowed.any() and top:
        yield "\nStrongest transitions:"
        yield from _strongest(allowed, "{} -> {}", [model.labels] * 2, top)


def _strongest(table: Any, layout: str, axes: list[Sequence[str]], top: int) -> Iterator[str]:
    cells, values = tables.to_cells(table)
    for n in np.argsort(-np.abs(values), kind="stable")[:top]:
        index = np.unravel_index(cells[n], table.shape)
        names = (axis[place] for axis, place in zip(axes, index, strict=True))
        yield f"{values[n]:+10.4f}\t{layout.format(*names)}"
