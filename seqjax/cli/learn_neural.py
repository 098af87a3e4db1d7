"""`seqjax learn --bilstm` and `--bert`. Flax is imported only once one is asked for."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from seqjax.batching import pooling
from seqjax.cli import learn_scale
from seqjax.cli.corpora import Example, Layout
from seqjax.cli.learn_arguments import flag
from seqjax.cli.models import holds_network
from seqjax.data.labels import SentenceError
from seqjax.data.rules import is_pattern
from seqjax.data.schemes import detect_scheme
from seqjax.storage.files import require_writable
from seqjax.tagger.model import Reading

_BILSTM = ("vectors", "hidden_size", "num_layers", "dropout")
_BERT = ("freeze", "window")
_TRAINING = ("head", "scheme", "patience", "crf_learning_rate")
_LOG_LINEAR = {
    **dict.fromkeys(["cost", "gazetteer", "top_features", "max_weights", "warm_start", "l1_ratio"]),
    **{"algorithm": "CRF-L2", "eta": 1e-4, "thread": 0, "textmodel": False, "on_disk": None},
    "seen_pairs": False,
}
"""The options that no network takes, and their values when they are not given."""


def is_chosen(args: argparse.Namespace) -> bool:
    """Whether `seqjax learn` is to train a network."""
    return args.bilstm or args.bert is not None


def check_options(args: argparse.Namespace) -> None:
    """Refuse an option that would have no effect on the chosen kind of model."""
    for names, applies, model in (
        (_BILSTM, args.bilstm, "--bilstm"),
        (_BERT, args.bert is not None, "--bert"),
        (
            [x for x in _TRAINING if x != "scheme" or not args.text or is_pattern(args.scheme)],
            is_chosen(args),
            "--bilstm or --bert",
        ),
        (["patience"], args.held_out is not None, "--held-out"),
    ):
        if not applies and (given := list(_given(args, names))):
            raise ValueError(f"{flag(given[0])} goes with {model}")
    if not is_chosen(args):
        if args.warm_start is not None and holds_network(args.warm_start):
            raise ValueError(f"{args.warm_start} is a neural model, which --warm-start cannot take")
        return
    unused = _LOG_LINEAR | ({} if args.bilstm else {"freq": 1})
    unused |= {"learning_rate": None} if args.freeze else {}
    for name, default in unused.items():
        if getattr(args, name) != default:
            model = "--bilstm" if args.bilstm else "--bert" + " --freeze" * bool(args.freeze)
            raise ValueError(f"{flag(name)} does not go with {model}")
    if args.segment and args.scheme not in (None, "BMES"):
        raise ValueError("--segment has its own scheme, BMES; drop --scheme")
    if len(args.files) == 3:
        raise ValueError("a neural model takes no template; expected TRAIN MODEL")
    target = Path(args.files[-1])
    if args.vectors and target.exists() and target.samefile(args.vectors):
        raise ValueError(f"{target} is one of the inputs; give the model another name")


def learn(
    args: argparse.Namespace,
    layout: Layout,
    reading: Reading,
    examples: Sequence[Example],
    held_out: Sequence[Example],
) -> None:
    """Train a network, and write the model."""
    from seqjax import nn
    from seqjax.nn.encoder import weights_of

    began, writes = time.perf_counter(), learn_scale.writes()
    sentences, labels = [x.tokens for x in examples], [x.labels for x in examples]
    options = _given(args, [*_TRAINING, "freeze", "learning_rate", "batch_size", "seed"])
    options |= {"max_iter": args.maxiter, "checkpoint": learn_scale.checkpoint(args)}
    options |= {"callback": _log} if writes else {"progress": False}
    options |= {"scheme": "BMES"} if layout.segments else {}
    options |= {"held_out": tuple(zip(*held_out, strict=True))[:2]} if held_out else {}
    encoder = _encoder(args, sentences)
    count = pooling.total(len(sentences))
    if writes:
        require_writable(args.files[-1], sum(x.nbytes for x in weights_of(encoder).values()))
        print(f"{'Number of sentences:':<21}{count}", flush=True)
    try:
        tagger = nn.Tagger.train(sentences, labels, encoder=encoder, **options)
    except SentenceError as error:
        raise ValueError(f"{examples[error.number].where}: this sentence {error.fault}") from None
    if not writes:
        return
    model = tagger._model._replace(fields=layout.fields, segments=layout.segments, reading=reading)
    nn.Tagger(model).save(args.files[-1])
    scores = tagger.held_out_scores[1:]
    kept = f"; kept epoch {len(scores) - scores[::-1].argmax()}" if len(scores) else ""
    print(f"\nDone! {time.perf_counter() - began:.2f} s ({tagger.stop_reason}{kept})")


def _encoder(args: argparse.Namespace, sentences: Sequence[Any]) -> Any:
    from flax import nnx

    from seqjax import nn

    if not args.bilstm:
        return nn.Bert.from_pretrained(args.bert, window=args.window)
    options = _given(args, [*_BILSTM, "encoding"])
    return nn.BiLSTM.for_corpus(sentences, min_count=args.freq, rngs=nnx.Rngs(args.seed), **options)


def _log(step: Any) -> None:
    name = "f1" if detect_scheme(step.params.labels) else "acc"
    scores = (f" heldout_{name}={100 * score:.2f}" for score in step.params.held_out_scores[-1:])
    with tqdm.external_write_mode():
        print(f"iter={step.iteration} loss={step.value:.5f}{''.join(scores)}", flush=True)


def _given(args: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
