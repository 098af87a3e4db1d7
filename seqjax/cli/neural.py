"""Neural taggers at the command line. Flax is imported only once one is asked for."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seqjax.cli import scale
from seqjax.cli.options import number

_BILSTM = ("vectors", "hidden_size", "num_layers", "dropout")
_BERT = ("freeze", "window")
_TRAINING = ("head", "scheme", "patience", "crf_learning_rate")
_LOG_LINEAR = {
    **dict.fromkeys(["cost", "gazetteer", "top_features", "max_weights", "warm_start", "l1_ratio"]),
    **{"algorithm": "CRF-L2", "eta": 1e-4, "thread": 0, "textmodel": False, "on_disk": None},
}
"""The options that no network takes, and their values when they are not given."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the neural arguments of `seqjax learn`."""
    group = parser.add_argument_group(
        "neural models",
        "-m counts epochs. --learning-rate and --batch-size have defaults that suit the encoder.\n"
        "With --held-out, the best epoch is kept.",
    )
    add, size = group.add_mutually_exclusive_group().add_argument, number(int, 1)
    add("--bilstm", action="store_true", help="train a BiLSTM-CRF")
    add("--bert", metavar="NAME", help="fine-tune BERT or RoBERTa: a folder or a Hugging Face name")
    add = group.add_argument
    add("--head", type=str.lower, choices=["crf", "softmax"], help="softmax has no transitions")
    add("--scheme", type=str.upper, choices=["BIO", "BIOES", "BMES"], help="make its rules hard")
    add("--patience", type=size, metavar="N", help="stop after N epochs with no held-out gain (5)")
    add("--crf-learning-rate", type=number(float, 1e-30), metavar="RATE", help="the head's own")
    add("--vectors", metavar="FILE", help="BiLSTM: word vectors, as GloVe or word2vec text")
    add("--hidden-size", type=size, metavar="N", help="BiLSTM: of each direction (150)")
    add("--num-layers", type=size, metavar="N", help="BiLSTM: how many are stacked (2)")
    add("--dropout", type=number(float, 0, 0.99), metavar="RATE", help="BiLSTM: in training (0.5)")
    add("--freeze", action="store_true", default=None, help="BERT: train the head alone")
    add("--window", type=number(int, 3), metavar="N", help="BERT: pieces read at once (its limit)")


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
        for name in () if applies else _given(args, names):
            raise ValueError(f"{_flag(name)} goes with {model}")
    if not is_chosen(args):
        if args.warm_start is not None and holds_network(args.warm_start):
            raise ValueError(f"{args.warm_start} is a neural model, which --warm-start cannot take")
        return
    unused = _LOG_LINEAR | ({} if args.bilstm else {"freq": 1})
    unused |= {"learning_rate": None} if args.freeze else {}
    for name, default in unused.items():
        if getattr(args, name) != default:
            model = "--bilstm" if args.bilstm else "--bert" + " --freeze" * bool(args.freeze)
            raise ValueError(f"{_flag(name)} does not go with {model}")
    if args.segment and args.scheme not in (None, "BMES"):
        raise ValueError("--segment has its own scheme, BMES; drop --scheme")
    if len(args.files) == 3:
        raise ValueError("a neural model takes no template; expected TRAIN MODEL")
    target = Path(args.files[-1])
    if args.vectors and target.exists() and target.samefile(args.vectors):
        raise ValueError(f"{target} is one of the inputs; give the model another name")


def learn(
    args: argparse.Namespace, layout: Any, examples: Sequence[Any], held_out: Sequence[Any]
) -> None:
    """Train on the `Example`s that a `Layout` has read, and write the model."""
    from seqjax import nn
    from seqjax.batching import pooling
    from seqjax.tagger.labels import SentenceError

    began, writes = time.perf_counter(), scale.writes()
    sentences, labels = [x.tokens for x in examples], [x.labels for x in examples]
    options = _given(args, [*_TRAINING, "freeze", "learning_rate", "batch_size", "seed"])
    options |= {"max_iter": args.maxiter, "checkpoint": scale.checkpoint(args)}
    options |= {"callback": _log} if writes else {"progress": False}
    options |= {"scheme": "BMES"} if layout.segments else {}
    options |= {"held_out": tuple(zip(*held_out, strict=True))[:2]} if held_out else {}
    encoder = _encoder(args, sentences)
    count = pooling.total(len(sentences))
    if writes:
        print(f"{'Number of sentences:':<21}{count}", flush=True)
    try:
        tagger = nn.Tagger.train(sentences, labels, encoder=encoder, **options)
    except SentenceError as error:
        raise ValueError(f"{examples[error.number].where}: this sentence {error.fault}") from None
    if not writes:
        return
    reading = {"fields": layout.fields, "segments": layout.segments}
    nn.Tagger(tagger._parts._replace(**reading)).save(args.files[-1])
    scores = tagger.held_out_scores[1:]
    kept = f"; kept epoch {len(scores) - scores[::-1].argmax()}" if len(scores) else ""
    print(f"\nDone! {time.perf_counter() - began:.2f} s ({tagger.stop_reason}{kept})")


def read(path: str, encoding: str) -> Any:
    """Return the `Parts` of a model of any kind."""
    if not holds_network(path):
        from seqjax.tagger import parts

        return parts.read(path, encoding)
    from seqjax.nn import files

    return files.read(path)


def holds_network(path: str) -> bool:
    """Whether a file's header says that it is a neural tagger."""
    import safetensors

    if not Path(path).is_file():  # looking into a pipe would use it up
        return False
    try:
        with safetensors.safe_open(path, framework="np") as file:
            return json.loads(file.metadata()["seqjax"])["model"]["class"] == "nn.File"
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError):
        return False  # the usual reader says what is wrong with it


def is_network(parts: Any) -> bool:
    """Whether `read` found a neural tagger."""
    return hasattr(parts.features, "network")


def summary(parts: Any) -> Iterator[str]:
    """Yield what `seqjax inspect` says of a network."""
    from seqjax.nn.encoder import weights_of

    network = parts.features.network
    encoder, purpose = network.encoder, ", for word segmentation" * parts.segments
    rules = f" under {network.scheme} rules" if network.scheme else ""
    yield f"Model: {type(encoder).__name__} with a {network.head} head{rules}{purpose}"
    yield f"Labels ({len(network.labels)}): {' '.join(network.labels)}"
    yield f"Input: {encoder.reader.num_columns} column(s)"
    yield "Settings: " + " ".join(f"{n}={value}" for n, value in vars(encoder.settings).items())
    yield f"Weights: {sum(table.size for table in weights_of(network).values())}"


def _encoder(args: argparse.Namespace, sentences: Sequence[Any]) -> Any:
    from flax import nnx

    from seqjax import nn

    if not args.bilstm:
        return nn.Bert.from_pretrained(args.bert, window=args.window)
    options = _given(args, [*_BILSTM, "encoding"])
    return nn.BiLSTM.for_corpus(sentences, min_count=args.freq, rngs=nnx.Rngs(args.seed), **options)


def _log(step: Any) -> None:
    from tqdm import tqdm

    from seqjax.data.schemes import detect_scheme

    name = "f1" if detect_scheme(step.params.labels) else "acc"
    scores = (f" heldout_{name}={100 * score:.2f}" for score in step.params.held_out_scores[-1:])
    with tqdm.external_write_mode():
        print(f"iter={step.iteration} loss={step.value:.5f}{''.join(scores)}", flush=True)


def _given(args: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
