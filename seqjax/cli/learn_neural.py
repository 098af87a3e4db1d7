"""`seqjax learn --bilstm` and `--bert`. Flax is imported only if one of them is given."""

import argparse
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from seqjax.batching import pooling
from seqjax.cli import learn_scale
from seqjax.cli.corpora import Example
from seqjax.cli.learn_arguments import flag
from seqjax.cli.models import holds_network
from seqjax.data.labels import Gold
from seqjax.data.schemes import detect_scheme
from seqjax.storage.files import require_writable
from seqjax.tagger import Tagger

_BILSTM = ("vectors", "hidden_size", "num_layers", "dropout")
_BERT = ("freeze", "window")
_TRAINING = ("head", "patience", "crf_learning_rate")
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
        (_TRAINING, is_chosen(args), "--bilstm or --bert"),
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
    if len(args.files) == 3:
        raise ValueError("a neural model takes no template; expected TRAIN MODEL")


def train(
    args: argparse.Namespace,
    examples: Sequence[Example],
    held_out: tuple[list[Example], Gold],
    scheme: str | None,
) -> Tagger:
    """Train a network."""
    from seqjax import nn
    from seqjax.nn.encoder import weights_of

    writes, (others, gold) = learn_scale.writes(), held_out
    sentences, labels = [x.tokens for x in examples], [x.labels for x in examples]
    options = _given(args, [*_TRAINING, "freeze", "learning_rate", "batch_size", "seed"])
    options |= {"max_iter": args.maxiter, "checkpoint": learn_scale.checkpoint(args)}
    options |= {"callback": _log} if writes else {"progress": False}
    options |= {"held_out": ([x.tokens for x in others], gold)} if others else {}
    encoder = _encoder(args, sentences)
    count = pooling.total(len(sentences))
    if writes:
        require_writable(args.files[-1], sum(x.nbytes for x in weights_of(encoder).values()))
        print(f"{'Number of sentences:':<21}{count}", flush=True)
    return nn.Tagger.train(sentences, labels, encoder=encoder, scheme=scheme, **options)


def kept_epoch(tagger: Tagger) -> str:
    """Say which epoch was kept, if held-out scores chose one."""
    scores = tagger.held_out_scores[1:]
    return f"; kept epoch {len(scores) - scores[::-1].argmax()}" if len(scores) else ""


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
