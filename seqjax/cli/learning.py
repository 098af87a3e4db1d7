"""The work of `seqjax learn`."""

import argparse
import itertools
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import optax

from seqjax import crf, data, losses
from seqjax.cli import neural
from seqjax.cli.corpora import Example, Layout
from seqjax.crf.inference import Question
from seqjax.crf.trainers.base import Problem, Trainer
from seqjax.crf.trainers.gradient import annealed
from seqjax.data.conllu import field_index, is_conllu
from seqjax.data.lines import numbered_lines
from seqjax.optimize.loop import Step
from seqjax.tagger import parts, training
from seqjax.tagger.builtin import Builtin
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.features import Encoded
from seqjax.tagger.templates import Templates

_SAMPLE_TOKENS = 3500  # decoding all of a large corpus would add half to each iteration's time
_ONLY_FOR = {
    "l1_ratio": ["CRF-L1"],
    "learning_rate": ["SGD", "ADAM"],
    "batch_size": ["SGD", "ADAM"],
}


def learn(args: argparse.Namespace) -> None:
    """Read, train and write."""
    began, (*_, train_path, model_path) = time.perf_counter(), args.files
    _check_options(args)
    start = None if args.warm_start is None else parts.read(args.warm_start, args.encoding)
    layout = _layout(args, start)
    examples = layout.read(train_path)
    first = next(examples)
    extractor = _extractor(args, start, first)
    held_out = [] if args.held_out is None else list(layout.read(args.held_out))
    for example in held_out[:1]:
        _check_width(example, len(first.tokens[0]))
    if neural.is_chosen(args):
        neural.learn(args, layout, [first, *examples], held_out)
        return

    left, right = itertools.tee(itertools.chain([first], examples))
    lesson = training.prepare(
        (example.tokens for example in left),
        (example.labels for example in right),
        extractor,
        start=start,
        transitions=args.algorithm != "LOGISTIC",
        min_count=args.freq,
        top_features=args.top_features,
        max_weights=args.max_weights or training.MAX_WEIGHTS,
    )
    start = lesson.start._replace(fields=layout.fields, segments=layout.segments)
    lesson, cost = lesson._replace(start=start), args.cost or lesson.default_cost
    problem = lesson.pose()
    trainer = _trainer(args, problem, cost)
    summary = {
        "Number of sentences": len(lesson.encoded.lengths),
        "Number of labels": len(start.labels),
        "Number of features": sum(table.size for table in start.model if table is not None),
        "Freq": args.freq,
        "eta": f"{args.eta:g}",
        "C": f"{cost:g}",
    }
    print(*(f"{name + ':':<21}{value}" for name, value in summary.items()), sep="\n", flush=True)

    batch = isinstance(trainer, crf.LBFGS | crf.IterativeScaling)
    trained, fit = lesson.solve(
        problem,
        trainer,
        max_iter=100_000 if args.maxiter is None and batch else args.maxiter,
        tol=args.eta,
        callback=_Log(lesson, held_out),
        progress=False,
    )
    if args.textmodel:
        parts.export(f"{model_path}.txt", trained, args.encoding)
    parts.write(model_path, trained)
    print(f"\nDone! {time.perf_counter() - began:.2f} s ({fit.stop_reason})")


class _Log:
    """Prints a line for each iteration, as `crf_learn` does."""

    def __init__(self, lesson: training.Lesson, held_out: list[Example]) -> None:
        stride = -(-len(lesson.encoded.ids) // _SAMPLE_TOKENS)
        lengths = lesson.encoded.lengths
        chosen = (np.arange(len(lengths)) % stride == 0).repeat(lengths)
        rows = (None if field is None else field[chosen] for field in lesson.encoded[1:])
        self.sample = Encoded(lengths[::stride], *rows)  # type: ignore[arg-type]
        self.targets = lesson.targets.values[chosen]
        self.held_out = lesson.start.features.encode(example.tokens for example in held_out)
        self.gold = [example.labels for example in held_out]
        self.last: float | None = None

    def __call__(self, step: Step) -> None:
        model, value = step.params, step.value
        found = np.concatenate(_decode(model, self.sample))
        if self.targets.ndim == 1:
            wrong = found != self.targets
        else:
            wrong = ~self.targets[np.arange(len(found)), found]
        lengths = self.sample.lengths
        spoilt = np.bincount(np.arange(len(lengths)).repeat(lengths), wrong) > 0
        active = sum(np.count_nonzero(np.asarray(t) != 0) for t in model.model if t is not None)
        change = abs(self.last - value) / self.last if self.last else 1.0
        self.last = value
        print(
            f"iter={step.iteration} terr={wrong.mean():.5f} serr={spoilt.mean():.5f} act={active} "
            f"obj={value:.5f} diff={change:.5f}{self._held_out_scores(model)}",
            flush=True,
        )

    def _held_out_scores(self, model: parts.Parts) -> str:
        if not self.gold:
            return ""
        found = [[model.labels[y] for y in path] for path in _decode(model, self.held_out)]
        gold = [list(map(_nearest, *pair)) for pair in zip(self.gold, found, strict=True)]
        result = data.evaluate(gold, found)
        f1 = f" heldout_f1={100 * result.f1:.2f}" if result.scheme else ""
        return f" heldout_acc={100 * result.accuracy:.2f}{f1}"


def _decode(model: parts.Parts, encoded: Encoded) -> list[np.ndarray]:
    return Question.of(model.model, model.inputs(encoded), local=model.local).best_paths()


def _nearest(gold: Any, found: str) -> str:
    """Return the gold label, or where there is a choice, the prediction if that is allowed."""
    if isinstance(gold, str):
        return gold
    return found if gold is None or found in gold else gold[0]


def _check_options(args: argparse.Namespace) -> None:
    """Find the mistakes that would otherwise show only after training, or never."""
    neural.check_options(args)
    for name, users in () if neural.is_chosen(args) else _ONLY_FOR.items():
        if getattr(args, name) is not None and args.algorithm not in users:
            raise ValueError(f"--{name.replace('_', '-')} goes with -a {' or '.join(users)}")
    if args.textmodel and args.algorithm == "MEMM":
        raise ValueError("CRF++ cannot decode an MEMM; drop -t")
    *inputs, name = args.files
    inputs += [*(args.gazetteer or []), *([args.held_out] if args.held_out else [])]
    for target in map(Path, [name, f"{name}.txt"] if args.textmodel else [name]):
        folder = target.resolve().parent
        if target.is_dir():
            raise ValueError(f"{target} is a folder; name a file for the model")
        if not folder.is_dir() or not os.access(target if target.exists() else folder, os.W_OK):
            raise ValueError(f"cannot write {target}; check that its folder exists and is writable")
        if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
            raise ValueError(f"{target} is one of the inputs; give the model another name")
    # `learn TEMPLATE TRAIN`, with the model forgotten, must not overwrite the corpus.
    if len(args.files) == 2 and _is_template(inputs[0], args.encoding):
        raise ValueError(f"{inputs[0]} is a template; expected TEMPLATE TRAIN MODEL")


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


def _trainer(args: argparse.Namespace, problem: Problem, cost: float) -> Trainer:
    l2, name = 1 / cost, args.algorithm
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
            "MIRA": crf.MIRA(max_step=cost, seed=args.seed),
            "SVM": crf.StructuredSVM(l2=l2, seed=args.seed),
        }.get(name, crf.LBFGS(l2=l2 - l1, l1=l1, loss=loss, threads=args.thread))
    if problem.corpus.partial and not trainer.takes_partial_labels:
        raise ValueError(f"-a {name} needs every label; use CRF-L2, CRF-L1, SGD, ADAM or LOGISTIC")
    return trainer
