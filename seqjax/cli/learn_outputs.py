"""What `seqjax learn` checks of its output files before it trains."""

import argparse
import itertools
from pathlib import Path

from seqjax.cli.learn_arguments import PROCESS
from seqjax.storage.files import remove_drafts, require_writable
from seqjax.storage.replacing import require_replaceable
from seqjax.tagger.formats import crfpp, files
from seqjax.tagger.training import TrainingSet


def check_names(args: argparse.Namespace) -> None:
    """Refuse an output path that is not writable, is an input, or holds another kind of file."""
    *inputs, name = args.files
    inputs = [path.replace(PROCESS, "0") for path in inputs]
    inputs += [*(args.gazetteer or []), *([args.held_out] if args.held_out else [])]
    models = [name, f"{name}.txt"] if args.textmodel else [name]
    saved = [] if args.checkpoint is None else [args.checkpoint]
    inputs += [args.vectors] if args.vectors else []
    for checkpoint, model in itertools.product(saved, models):
        if Path(model).resolve() == Path(checkpoint).resolve():
            raise ValueError(f"{model} is the model; give the checkpoint another name")
    for target in models + saved:
        require_writable(target)
        require_replaceable(target, "model" if target in models else "checkpoint", inputs)
    for model in models * len(saved):
        remove_drafts(model)  # temporary files left by a run that was killed while writing


def check_model(args: argparse.Namespace, training_set: TrainingSet, *, is_sparse: bool) -> None:
    """Refuse a model that the disk has no room for, or that CRF++ would misread."""
    model, count = training_set.start, training_set.num_weights
    if args.textmodel:
        faults = crfpp.faults(model.features, model.labels, args.encoding)
        if fault := files.RECOMPOSED if model.reading.was_recomposed else next(faults, None):
            raise ValueError(
                f"CRF++ would misread this model, since {fault}; change that, or drop -t"
            )
    names = sum(map(len, model.features.state.names + model.features.edge.names))
    rows = len(model.features.state) + len(model.features.edge)
    size = names + 3 * rows + 4 * count + count // 8
    size //= 10 if is_sparse else 2 if args.files[-1].lower().endswith(".gz") else 1
    size += args.textmodel * (names + 19 * max(count, rows * len(model.labels)))
    require_writable(args.files[-1], size)
