"""`seqjax learn`: train a tagger, as `crf_learn` does."""

import argparse
import itertools
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from seqjax import losses
from seqjax.batching import pooling
from seqjax.cli import learn_neural, learn_outputs, learn_scale
from seqjax.cli.corpora import Example, Layout, column_numbers
from seqjax.cli.learn_arguments import PROCESS, entry, flag
from seqjax.cli.learn_log import Report, print_summary
from seqjax.cli.options import use_cache
from seqjax.crf.trainers.margin import Online
from seqjax.data.conllu import is_conllu
from seqjax.data.labels import Gold
from seqjax.data.lines import numbered_lines
from seqjax.data.tokens import SentenceError
from seqjax.optimize.checkpoints import require_same
from seqjax.optimize.loop import shared_fit
from seqjax.registry import TRAINERS, Entry
from seqjax.tagger import Tagger, defaults
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.formats import files
from seqjax.tagger.model import Reading, TaggerModel
from seqjax.tagger.templates import Templates
from seqjax.tagger.training import MAX_WEIGHTS, TrainingSet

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
    held_out = ([], Gold()) if args.held_out is None else layout.held_out(args.held_out)
    for example in held_out[0][:1] if layout.text is None else ():
        _check_width(example, len(first.tokens[0]), exactly=True)
    scheme, places = args.scheme, list[str]()
    if layout.segments or layout.text is not None:
        scheme = "BMES" if layout.segments else layout.text and layout.text["scheme"]

    def noted(example: Example) -> Example:
        places.append(example.where)
        return example

    try:
        if learn_neural.is_chosen(args):
            tagger = learn_neural.train(args, list(map(noted, examples)), held_out, scheme)
        else:
            has_rules = scheme or (start and start.reading.scheme)
            examples = map(noted, examples) if has_rules else examples
            tagger = _train(args, first, examples, held_out, start, scheme)
    except SentenceError as error:
        if error.number >= len(places):
            raise
        raise ValueError(f"{places[error.number]}: this sentence {error.fault}") from None
    if not learn_scale.writes():
        return
    model = tagger._model._replace(fields=layout.fields, segments=layout.segments)
    tagger._model = model.having_read(
        columns=layout.columns,
        comments=layout.comments,
        width=first.width,
        separator=layout.separator,
    )
    if args.textmodel:
        tagger.save_crfpp(f"{model_path}.txt", encoding=args.encoding)
    tagger.save(model_path)
    kept = learn_neural.kept_epoch(tagger)
    print(f"\nDone! {time.perf_counter() - began:.2f} s ({tagger.stop_reason}{kept})")


def _train(
    args: argparse.Namespace,
    first: Example,
    examples: Iterator[Example],
    held_out: tuple[list[Example], Gold],
    start: TaggerModel | None,
    scheme: str | None,
) -> Tagger:
    template = None
    if len(args.files) == 3:
        template = Templates.read(args.files[0], encoding=args.encoding)
    extractor = template or (start.features.extractor if start else None)
    _check_extractor(args, extractor, first)
    args.cost = args.cost or defaults.default_cost(extractor)
    trainer = entry(args).make(
        l2=1 / args.cost,
        max_step=args.cost,
        epochs=args.maxiter,
        threads=args.thread,
        **{name: getattr(args, name) for name in ("seed", *_TRAINER_OPTIONS)},
    )
    reports: list[Report] = []

    def when_ready(training_set: TrainingSet) -> None:
        if training_set.feed.counts["partial"] and not trainer._takes_partial_labels:
            others = _names(lambda other: other.make()._takes_partial_labels)
            raise ValueError(f"-a {args.algorithm} needs every label; use {others}")
        if learn_scale.writes():
            is_sparse = isinstance(trainer, Online) or getattr(trainer, "l1", 0) > 0
            learn_outputs.check_model(args, training_set, is_sparse=is_sparse)
            print_summary(args, training_set)
            reports.append(Report(training_set, *held_out))

    left, right = itertools.tee(examples)
    return Tagger.train(
        (example.tokens for example in left),
        (example.labels for example in right),
        template=template,
        gazetteers=_gazetteers(args, start),
        min_count=args.freq,
        top_features=args.top_features,
        max_weights=args.max_weights or MAX_WEIGHTS,
        transitions=entry(args).transitions,
        start=Tagger(start) if start else None,
        trainer=trainer,
        max_iter=entry(args).max_iter if args.maxiter is None else args.maxiter,
        tol=args.eta,
        callback=(lambda step: reports[0](step)) if learn_scale.writes() else None,
        progress=False,
        checkpoint=learn_scale.checkpoint(args),
        on_disk=args.on_disk,
        seen_pairs=args.seen_pairs,
        scheme=scheme,
        _when_ready=when_ready,
    )


def _own_examples(layout: Layout, path: str) -> tuple[Example, Iterator[Example]]:
    """Return the first sentence of this process's file, and its share of all the sentences."""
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
    """List the trainers for which `suits` is true, as in "SGD or ADAM"."""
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
    of_columns = known.columns, comments, args.separator or known.separator
    layout = Layout(args.encoding, fields, args.conllu, segments, args.partial, *of_columns)
    if args.text:
        for name in ("conllu", "segment", "partial", "column", "inputs", "comments", "separator"):
            if getattr(args, name):
                raise ValueError(f"{flag(name)} does not go with --text")
        scheme = args.scheme or known.scheme or "BIO"
        text = {"scheme": scheme, "utf16": args.utf16, "cut_spans": args.cut_spans}
        return Layout(args.encoding, fields, text=text)
    if args.utf16 is not None or args.cut_spans:
        raise ValueError("--utf16 and --cut-spans go with --text")
    if segments and args.scheme not in (None, "BMES"):
        raise ValueError("--segment has its own scheme, BMES; drop --scheme")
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


def _check_extractor(args: argparse.Namespace, extractor: Any, first: Example) -> None:
    if isinstance(extractor, Templates):
        extractor.check_columns(len(first.tokens[0]))
    elif not isinstance(extractor, Builtin | None):
        raise ValueError(f"{args.warm_start} takes feature dicts; use it from Python")
    elif args.textmodel:
        raise ValueError("a CRF++ model holds template features only; give a TEMPLATE, or drop -t")
    if isinstance(extractor, Builtin):
        _check_width(first, extractor.num_columns, exactly=True)


def _gazetteers(args: argparse.Namespace, start: TaggerModel | None) -> dict[str, list[str]]:
    gazetteers: dict[str, list[str]] = {}
    for path in args.gazetteer or []:
        lines = {n: line.strip() for n, line in numbered_lines(path, encoding=args.encoding)}
        if number := next((n for n, line in lines.items() if "\t" in line), None):
            raise ValueError(f"{path}, line {number} has a tab; give each name alone on its line")
        if not (names := list(filter(None, lines.values()))):
            raise ValueError(f"{path} has no names; expected one to a line")
        if all(re.search(r"[,;][A-Z_-]{3,}$", name) for name in names):
            raise ValueError(f"{path} has a type after each name; give each name alone on its line")
        # A segmenter's tokens are characters.
        segments = args.segment or (start is not None and start.segments)
        entries = map(" ".join, names) if segments else names
        gazetteers.setdefault(Path(path).name.partition(".")[0], []).extend(entries)
    return gazetteers


def _check_width(example: Example, needed: int, *, exactly: bool = False) -> None:
    if (width := len(example.tokens[0])) < needed or (exactly and width > needed):
        raise ValueError(
            f"{example.where}: {width} column(s) before the label, where {needed} are needed"
        )
