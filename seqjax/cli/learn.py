"""`seqjax learn`: train a tagger, as `crf_learn` does."""

import argparse
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from seqjax import losses
from seqjax.batching import pooling
from seqjax.cli import learn_neural, learn_outputs, learn_scale
from seqjax.cli.corpora import Example, Layout, column_numbers
from seqjax.cli.learn_arguments import PROCESS, entry, flag
from seqjax.cli.learn_log import Report
from seqjax.cli.options import use_cache
from seqjax.crf.fitting import make_loop
from seqjax.crf.trainers.margin import Online
from seqjax.data.conllu import is_conllu
from seqjax.data.lines import numbered_lines
from seqjax.data.rules import is_pattern
from seqjax.optimize.checkpoints import require_same
from seqjax.optimize.loop import shared_fit
from seqjax.registry import TRAINERS, Entry
from seqjax.tagger import defaults, files, training
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.model import Reading, TaggerModel
from seqjax.tagger.templates import Templates

_TRAINER_OPTIONS = "l1_ratio", "learning_rate", "batch_size"  # which only some trainers take


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    if len(args.files) not in (2, 3):
        raise ValueError(f"got {len(args.files)} file name(s); expected [TEMPLATE] TRAIN MODEL")
    use_cache(args)
    learn_scale.join(args)
    _learn(args)


@shared_fit()
def _learn(args: argparse.Namespace) -> None:
    began, (*_, train_path, model_path) = time.perf_counter(), args.files
    _check_options(args)
    start = None if args.warm_start is None else files.read(args.warm_start, args.encoding)
    layout = _layout(args, start)
    first, examples = _own_examples(layout, train_path)
    if layout.columns[-1:] == (-1,) and first.width:
        if first.width - 1 in layout.columns:
            raise ValueError(
                f"column {first.width - 1} is the label; take it out of --inputs, or name another "
                "with --column"
            )
        layout = layout._replace(columns=(*layout.columns[:-1], first.width - 1))
    extractor = _extractor(args, start, first)
    held_out = [] if args.held_out is None else list(layout.read(args.held_out))
    for example in held_out[:1]:
        _check_width(example, len(first.tokens[0]))
    reading = Reading(layout.columns, layout.comments, first.width)
    if learn_neural.is_chosen(args):
        learn_neural.learn(args, layout, reading, list(examples), held_out)
        return

    args.cost = args.cost or defaults.default_cost(extractor)
    trainer = entry(args).make(
        l2=1 / args.cost,
        max_step=args.cost,
        epochs=args.maxiter,
        threads=args.thread,
        **{name: getattr(args, name) for name in ("seed", *_TRAINER_OPTIONS)},
    )
    left, right = itertools.tee(examples)
    training_set = training.prepare(
        (example.tokens for example in left),
        (example.labels for example in right),
        extractor,
        start=start,
        transitions=entry(args).transitions,
        min_count=args.freq,
        top_features=args.top_features,
        max_weights=args.max_weights or training.MAX_WEIGHTS,
        on_disk=args.on_disk,
        least_pair_count=args.seen_pairs,
    )
    start = training_set.start._replace(
        fields=layout.fields, segments=layout.segments, reading=reading
    )
    training_set = dataclasses.replace(training_set, start=start)
    if training_set.feed.counts["partial"] and not trainer._takes_partial_labels:
        others = _names(lambda other: other.make()._takes_partial_labels)
        raise ValueError(f"-a {args.algorithm} needs every label; use {others}")
    summary = {
        "Number of sentences": training_set.feed.counts["sequences"],
        "Number of labels": len(start.labels),
        "Number of features": training_set.num_weights,
        "Freq": args.freq,
        "eta": f"{args.eta:g}",
        "C": f"{args.cost:g}",
    }
    if learn_scale.writes():
        is_sparse = isinstance(trainer, Online) or getattr(trainer, "l1", 0) > 0
        learn_outputs.check_model(args, training_set, is_sparse=is_sparse)
        print(
            *(f"{name + ':':<21}{value}" for name, value in summary.items()), sep="\n", flush=True
        )

    max_iter = entry(args).max_iter if args.maxiter is None else args.maxiter
    log = Report(training_set, held_out) if learn_scale.writes() else None
    loop = make_loop(trainer, max_iter, args.eta, log, False, learn_scale.checkpoint(args))
    trained, fit = training_set.train(trainer, loop)
    if not learn_scale.writes():
        return
    if args.textmodel:
        files.export(f"{model_path}.txt", trained, args.encoding)
    files.write(model_path, trained)
    print(f"\nDone! {time.perf_counter() - began:.2f} s ({fit.stop_reason})")


def _own_examples(layout: Layout, path: str) -> tuple[Example, Iterator[Example]]:
    """Return the first sentence of this process's file, and those that it is to learn from."""
    own, count = pooling.own_part(), pooling.num_parts()
    examples = layout.read(path.replace(PROCESS, str(own)))
    first = next(examples)
    share = (0, None, 1) if PROCESS in path else (own, None, count)
    return first, itertools.islice(itertools.chain([first], examples), *share)


def _check_options(args: argparse.Namespace) -> None:
    """Find the mistakes that would otherwise show only after training, or never."""
    learn_neural.check_options(args)
    require_same(**{"--bilstm": args.bilstm, "--bert": args.bert is not None})
    if not learn_neural.is_chosen(args):
        _check_trainer(args)
    if args.checkpoint_every is not None and args.checkpoint is None:
        raise ValueError("--checkpoint-every goes with --checkpoint")
    # `learn TEMPLATE TRAIN`, with the model forgotten, must not overwrite the corpus.
    if len(args.files) == 2 and _is_template(args.files[0], args.encoding):
        raise ValueError(f"{args.files[0]} is a template; expected TEMPLATE TRAIN MODEL")
    if learn_scale.writes():
        learn_outputs.check_names(args)


def _check_trainer(args: argparse.Namespace) -> None:
    for name in _TRAINER_OPTIONS:
        if getattr(args, name) is not None and name not in entry(args).options:
            users = _names(lambda other, name=name: name in other.options)  # type: ignore[misc]
            raise ValueError(f"{flag(name)} goes with -a {users}")
    trainer = entry(args).make()
    if args.textmodel and losses.properties_of(trainer.loss).local:
        raise ValueError("CRF++ cannot decode an MEMM; drop -t")
    if trainer._needs_whole_data and (args.on_disk is not None or pooling.num_parts() > 1):
        others = _names(lambda other: not other.make()._needs_whole_data)
        raise ValueError(
            f"-a {args.algorithm} needs the whole corpus in the memory of one process; use {others}"
        )


def _names(suits: Callable[[Entry], bool]) -> str:
    """List the trainers that suit, as in "SGD or ADAM"."""
    *others, last = (name for name, other in TRAINERS.items() if suits(other))
    return f"{', '.join(others)} or {last}" if others else last


def _is_template(path: str, encoding: str) -> bool:
    try:
        return Path(path).is_file() and Templates.read(path, encoding=encoding).num_columns > 0
    except ValueError:
        return False


def _layout(args: argparse.Namespace, start: TaggerModel | None) -> Layout:
    fields, known = (start.fields, start.reading) if start else (("FORM", "UPOS"), Reading())
    segments = args.segment or (start is not None and start.segments)
    comments = known.comments if args.comments is None else args.comments
    layout = Layout(
        args.encoding, fields, args.conllu, segments, args.partial, known.columns, comments
    )
    if args.text:
        for name in ("conllu", "segment", "partial", "column", "inputs", "comments"):
            if getattr(args, name):
                raise ValueError(f"{flag(name)} does not go with --text")
        scheme = "BIO" if is_pattern(args.scheme) else args.scheme or "BIO"
        return layout._replace(columns=(), comments=None, text_scheme=scheme)
    if not (args.column or args.inputs):
        return layout
    if args.conllu or is_conllu(args.files[-2]):
        chosen = (
            *(args.inputs.split(",") if args.inputs else fields[:-1]),
            args.column or fields[-1],
        )
        layout = layout._replace(fields=chosen)
    elif segments:
        raise ValueError("segmented text has no columns; drop --column and --inputs")
    else:
        *spare, column = column_numbers("--column", args.column) if args.column else [-1]
        inputs = column_numbers("--inputs", args.inputs) if args.inputs else range(column)
        if spare or not inputs:
            raise ValueError("--column takes one number, and --inputs must leave something to read")
        layout = layout._replace(columns=(*inputs, column))
        chosen = tuple(map(str, layout.columns))
    if chosen[-1] in chosen[:-1]:
        raise ValueError(f"{chosen[-1]} is the field to predict; take it out of --inputs")
    return layout


def _extractor(args: argparse.Namespace, start: TaggerModel | None, first: Example) -> Extractor:
    width = len(first.tokens[0])
    extractor: Extractor = defaults.builtin(width, args.checkpoint)
    if len(args.files) == 3:
        extractor = Templates.read(args.files[0], encoding=args.encoding)
    elif start is not None:
        extractor = start.features.extractor
    if isinstance(extractor, Templates):
        extractor.check_columns(width)
    elif not isinstance(extractor, Builtin):
        raise ValueError(f"{args.warm_start} takes feature dicts; use it from Python")
    elif args.textmodel:
        raise ValueError("a CRF++ model holds template features only; give a TEMPLATE, or drop -t")
    _check_width(first, extractor.num_columns)
    gazetteers: dict[str, list[str]] = {}
    for path in args.gazetteer or []:
        names = [line for _, line in numbered_lines(path, encoding=args.encoding) if line.strip()]
        if not names:
            raise ValueError(f"{path} has no names; expected one to a line")
        # A segmenter's tokens are characters.
        segments = args.segment or (start is not None and start.segments)
        entries = map(" ".join, names) if segments else names
        gazetteers.setdefault(Path(path).name.partition(".")[0], []).extend(entries)
    return defaults.with_gazetteers(extractor, gazetteers)


def _check_width(example: Example, needed: int) -> None:
    if len(example.tokens[0]) < needed:
        raise ValueError(
            f"{example.where}: {len(example.tokens[0])} column(s) before the label, "
            f"where {needed} are needed"
        )
