"""What `seqjax learn` checks of its output files before it trains."""

import argparse
import itertools
import os
from pathlib import Path

from seqjax.cli.learn_arguments import PROCESS
from seqjax.storage.files import is_stream, remove_drafts, require_writable
from seqjax.tagger import crfpp, files
from seqjax.tagger.training import TrainingSet


def check_names(args: argparse.Namespace) -> None:
    """Refuse to write where that cannot be done, or over anything but a model."""
    *inputs, name = args.files
    inputs = [path.replace(PROCESS, "0") for path in inputs]
    inputs += [*(args.gazetteer or []), *([args.held_out] if args.held_out else [])]
    models = [name, f"{name}.txt"] if args.textmodel else [name]
    saved = [] if args.checkpoint is None else [args.checkpoint]
    for target in map(Path, models + saved):
        require_writable(target)
        if target.is_file() and not os.access(target, os.W_OK):
            raise ValueError(f"cannot write {target}, which is read-only; name another file")
        if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
            raise ValueError(f"{target} is one of the inputs; name another file to write")
    for target in map(Path, models):
        is_empty = is_stream(target) or not target.exists() or not target.stat().st_size
        if not is_empty and not files.holds_model(target):
            raise ValueError(
                f"{target} exists and is not a model, so it is left alone; the last name is the "
                "model to write, as in [TEMPLATE] TRAIN MODEL"
            )
    for checkpoint, model in itertools.product(saved, models):
        if Path(model).resolve() == Path(checkpoint).resolve():
            raise ValueError(f"{model} is the model; give the checkpoint another name")
        remove_drafts(model)  # of a run that was killed as it wrote


def check_model(args: argparse.Namespace, training_set: TrainingSet, *, is_sparse: bool) -> None:
    """Refuse a model that the disk has no room for, or that CRF++ would misread."""
    model, count = training_set.start, training_set.num_weights
    if args.textmodel:
        for fault in crfpp.faults(model.features, model.labels, args.encoding):
            raise ValueError(
                f"CRF++ would misread this model, since {fault}; change that, or drop -t"
            )
    names = sum(map(len, model.features.state.names + model.features.edge.names))
    rows = len(model.features.state) + len(model.features.edge)
    size = names + 3 * rows + 4 * count + count // 8
    size //= 10 if is_sparse else 2 if args.files[-1].lower().endswith(".gz") else 1
    size += args.textmodel * (names + 19 * max(count, rows * len(model.labels)))
    require_writable(args.files[-1], size)
