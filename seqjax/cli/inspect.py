"""`seqjax inspect`: what a model has learnt."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from seqjax.cli import neural
from seqjax.cli.options import number

SUMMARY = "List a model's labels, its sizes, and its strongest transitions and features."
EXAMPLE = "seqjax inspect --top 20 model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a seqjax model, or a CRF++ text model")
    add("--top", type=number(int, 0), default=10, metavar="N", help="rows in each list (10)")
    add("--encoding", default="utf-8", help="of the output and a CRF++ model (utf-8)")


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from seqjax.data.lines import encoder

    encode = encoder(args.encoding)
    model = neural.read(args.model, args.encoding)
    lines = (_describe_network if neural.is_network(model) else _describe)(model, args.top)
    sys.stdout.buffer.write(encode("".join(f"{line}\n" for line in lines)))


def _describe(parts: Any, top: int) -> Iterator[str]:
    labels, features, model = parts.labels, parts.features, parts.model
    settings = features.extractor.settings()
    tables = [table for table in model if table is not None]
    kind = "CRF" if len(tables) > 1 else "per-token classifier"
    yield f"Model: {'MEMM' if parts.local else kind}" + ", for word segmentation" * parts.segments
    yield f"Labels ({len(labels)}): {' '.join(labels)}"
    if "lines" in settings:
        yield f"Templates ({len(settings['lines'])}): {' '.join(settings['lines'])}"
    else:
        yield (
            f"Input: {settings['num_columns']} column(s), built-in features"
            if settings
            else "Input: feature dicts"
        )
    for name, entries in settings.get("gazetteers", {}).items():
        yield f"Gazetteer {name}: {len(entries)} entries"
    yield f"Features: {len(features.state)} state, {len(features.edge)} edge"
    sizes = sum(table.size for table in tables), sum((table != 0).sum() for table in tables)
    yield "Weights: {}, of which {} are not zero".format(*sizes)
    lists = [
        ("transitions", model.transition, "{} -> {}", [labels, labels]),
        ("state features", model.state, "{1}\t{0}", [features.state.names, labels]),
        ("edge features", model.edge, "{1} -> {2}\t{0}", [features.edge.names, labels, labels]),
    ]
    for title, table, layout, axes in lists:
        if table is not None and table.any() and top:
            yield f"\nStrongest {title}:"
            yield from _strongest(table, layout, axes, top)


def _describe_network(parts: Any, top: int) -> Iterator[str]:
    import numpy as np

    yield from neural.summary(parts)
    allowed = np.nan_to_num(parts.model.transition, neginf=0)
    if allowed.any() and top:
        yield "\nStrongest transitions:"
        yield from _strongest(allowed, "{} -> {}", [parts.labels] * 2, top)


def _strongest(table: Any, layout: str, axes: list[Sequence[str]], top: int) -> Iterator[str]:
    import numpy as np

    order = np.argsort(-np.abs(table), axis=None, kind="stable")[:top]
    for index in zip(*np.unravel_index(order, table.shape), strict=True):
        if table[index]:
            names = (axis[place] for axis, place in zip(axes, index, strict=True))
            yield f"{table[index]:+10.4f}\t{layout.format(*names)}"
