"""The work of `seqjax learn`."""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

import optax

from seqjax import crf, losses
from seqjax.batching import pooling
from seqjax.cli import neural, scale
from seqjax.cli.corpora import Example, Layout
from seqjax.cli.report import Report
from seqjax.crf.trainers.base import Problem, Trainer
from seqjax.crf.trainers.gradient import annealed
from seqjax.data.conllu import field_index, is_conllu
from seqjax.data.lines import numbered_lines
from seqjax.optimize.checkpoints import require_same
from seqjax.optimize.loop import shared_fit
from seqjax.storage.files import remove_drafts, require_writable
from seqjax.tagger import parts, training
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.templates import Templates

_NEED_ALL = "IIS", "PERCEPTRON", "MIRA", "SVM"  # refused before the corpus is read
_ONLY_FOR = {
    "l1_ratio": ["CRF-L1"],
    "learning_rate": ["SGD", "ADAM"],
    "batch_size": ["SGD", "ADAM"],
}


@shared_fit()
def learn(args: argparse.Namespace) -> None:
    """Read, train and write."""
    began, (*_, train_path, model_path) = time.perf_counter(), args.files
    _check_options(args)
    start = None if args.warm_start is None else parts.read(args.warm_start, args.encoding)
    layout = _layout(args, start)
    first, examples = _own_examples(layout, train_path)
    extractor = _extractor(args, start, first)
    held_out = [] if args.held_out is None else list(layout.read(args.held_out))
    for example in held_out[:1]:
        _check_width(example, len(first.tokens[0]))
    if neural.is_chosen(args):
        neural.learn(args, layout, list(examples), held_out)
        return

    left, right = itertools.tee(examples)
    lesson = training.prepare(
        (example.tokens for example in left),
        (example.labels for example in right),
        extractor,
        start=start,
        transitions=args.algorithm != "LOGISTIC",
        min_count=args.freq,
        top_features=args.top_features,
        max_weights=args.max_weights or training.MAX_WEIGHTS,
        on_disk=args.on_disk,
    )
    start = lesson.start._replace(fields=layout.fields, segments=layout.segments)
    lesson, args.cost = lesson._replace(start=start), args.cost or lesson.default_cost
    problem = lesson.pose()
    trainer = _trainer(args, problem)
    summary = {
        "Number of sentences": problem.num_sequences,
        "Number of labels": len(start.labels),
        "Number of features": sum(table.size for table in start.model if table is not None),
        "Freq": args.freq,
        "eta": f"{args.eta:g}",
        "C": f"{args.cost:g}",
    }
    if scale.writes():
        print(
            *(f"{name + ':':<21}{value}" for name, value in summary.items()), sep="\n", flush=True
        )

    batch = isinstance(trainer, crf.LBFGS | crf.IterativeScaling)
    trained, fit = lesson.solve(
        problem,
        trainer,
        max_iter=100_000 if args.maxiter is None and batch else args.maxiter,
        tol=args.eta,
        callback=Report(lesson, held_out) if scale.writes() else None,
        progress=False,
        checkpoint=scale.checkpoint(args),
    )
    if not scale.writes():
        return
    if args.textmodel:
        parts.export(f"{model_path}.txt", trained, args.encoding)
    parts.write(model_path, trained)
    print(f"\nDone! {time.perf_counter() - began:.2f} s ({fit.stop_reason})")


def _own_examples(layout: Layout, path: str) -> tuple[Example, Iterator[Example]]:
    """Return the first sentence of this process's file, and those that it is to learn from."""
    own, count = pooling.own_part(), pooling.num_parts()
    examples = layout.read(path.replace(scale.PROCESS, str(own)))
    first = next(examples)
    share = (0, None, 1) if scale.PROCESS in path else (own, None, count)
    return first, itertools.islice(itertools.chain([first], examples), *share)


def _check_options(args: argparse.Namespace) -> None:
    """Find the mistakes that would otherwise show only after training, or never."""
    neural.check_options(args)
    require_same(**{"--bilstm": args.bilstm, "--bert": args.bert is not None})
    for name, users in () if neural.is_chosen(args) else _ONLY_FOR.items():
        if getattr(args, name) is not None and args.algorithm not in users:
            raise ValueError(f"--{name.replace('_', '-')} goes with -a {' or '.join(users)}")
    if args.textmodel and args.algorithm == "MEMM":
        raise ValueError("CRF++ cannot decode an MEMM; drop -t")
    if args.checkpoint_every is not None and args.checkpoint is None:
        raise ValueError("--checkpoint-every goes with --checkpoint")
    if args.algorithm in _NEED_ALL and (args.on_disk is not None or pooling.num_parts() > 1):
        raise ValueError(
            f"-a {args.algorithm} needs the whole corpus in the memory of one process; use "
            "CRF-L2, CRF-L1, SGD, ADAM, MEMM or LOGISTIC"
        )
    # `learn TEMPLATE TRAIN`, with the model forgotten, must not overwrite the corpus.
    if len(args.files) == 2 and _is_template(args.files[0], args.encoding):
        raise ValueError(f"{args.files[0]} is a template; expected TEMPLATE TRAIN MODEL")
    if scale.writes():
        _check_outputs(args)


def _check_outputs(args: argparse.Namespace) -> None:
    *inputs, name = args.files
    inputs = [path.replace(scale.PROCESS, "0") for path in inputs]
    inputs += [*(args.gazetteer or []), *([args.held_out] if args.held_out else [])]
    models = [name, f"{name}.txt"] if args.textmodel else [name]
    saved = [] if args.checkpoint is None else [args.checkpoint]
    for target in map(Path, models + saved):
        require_writable(target)
        if target.is_file() and not os.access(target, os.W_OK):
            raise ValueError(f"cannot write {target}, which is read-only; name another file")
        if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
            raise ValueError(f"{target} is one of the inputs; name another file to write")
    for checkpoint, model in itertools.product(saved, models):
        if Path(model).resolve() == Path(checkpoint).resolve():
            raise ValueError(f"{model} is the model; give the checkpoint another name")
        remove_drafts(model)  # of a run that was killed as it wrote


def _is_template(path: str, encoding: str) -> bool:
    try:
        return Path(path).is_file() and Templates.read(path, encoding=encoding).num_columns > 0
    except ValueError:
        return False


def _layout(args: argparse.Namespace, start: parts.Parts | None) -> Layout:
    if (args.column or args.inputs) and not (args.conllu or is_conllu(args.files[-2])):
        raise ValueError("--column and --inputs name CoNLL-U fields; pass --conllu for such a file")
    *inputs, column = ("FORM", "UPOS") if start is None else start.fields
    fields = *(args.inputs.split(",") if args.inputs else inputs), args.column or column
    if field_index(fields[-1]) in [field_index(field) for field in fields[:-1]]:
        raise ValueError(f"{fields[-1]} is the field to predict; take it out of --inputs")
    segments = args.segment or (start is not None and start.segments)
    return Layout(args.encoding, fields, args.conllu, segments, args.partial)


def _extractor(args: argparse.Namespace, start: parts.Parts | None, first: Example) -> Extractor:
    width = len(first.tokens[0])
    extractor: Extractor = Builtin(num_columns=width)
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
    return training.with_gazetteers(extractor, gazetteers)


def _check_width(example: Example, needed: int) -> None:
    if len(example.tokens[0]) < needed:
        raise ValueError(
            f"{example.where}: {len(example.tokens[0])} column(s) before the label, "
            f"where {needed} are needed"
        )


def _trainer(args: argparse.Namespace, problem: Problem) -> Trainer:
    l2, name = 1 / args.cost, args.algorithm
    trainer: Trainer
    if name in ("SGD", "ADAM"):
        method, rate = (optax.sgd, 1.0) if name == "SGD" else (optax.adam, 0.02)
        settings = {"l2": l2, "seed": args.seed, "batch_size": args.batch_size or 32}
        rate = args.learning_rate or rate
        trainer = annealed(method, problem, epochs=args.maxiter, rate=rate, **settings)
    else:
        l1 = (name == "CRF-L1") * l2 * (1.0 if args.l1_ratio is None else args.l1_ratio)
        loss = losses.memm if name == "MEMM" else losses.crf
        trainer = {
            "IIS": crf.IterativeScaling(l2=l2),
            "PERCEPTRON": crf.Perceptron(seed=args.seed),
            "MIRA": crf.MIRA(max_step=args.cost, seed=args.seed),
            "SVM": crf.StructuredSVM(l2=l2, seed=args.seed),
        }.get(name, crf.LBFGS(l2=l2 - l1, l1=l1, loss=loss, threads=args.thread))
    if problem.partial and not trainer._takes_partial_labels:
        raise ValueError(f"-a {name} needs every label; use CRF-L2, CRF-L1, SGD, ADAM or LOGISTIC")
    return trainer
