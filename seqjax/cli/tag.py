"""`seqjax tag`: label text, as `crf_test` does."""

import argparse
import contextlib
import sys
from typing import Any

import jax

from seqjax.cli import models
from seqjax.cli.options import use_cache
from seqjax.cli.tag_input import batches, read
from seqjax.cli.tag_output import Writer
from seqjax.data.conllu import is_conllu
from seqjax.data.lines import encoder
from seqjax.data.tokens import SentenceError
from seqjax.storage.replacing import writing
from seqjax.tagger import Tagger
from seqjax.tagger.model import TaggerModel


def run(args: argparse.Namespace) -> None:
    """Read, tag and write, a batch at a time."""
    if (args.spans or args.jsonl) and (args.nbest or args.verbose):
        raise ValueError(
            f"--{'spans' if args.spans else 'jsonl'} has its own layout; drop -n and -v"
        )
    if args.jsonl and not args.text:
        raise ValueError("--jsonl goes with --text")
    if args.text and (args.forced or args.conllu or args.comments or args.inputs or args.separator):
        raise ValueError("--text reads no columns; drop --forced, --conllu and the like")
    use_cache(args)
    encode, model = encoder(args.encoding), models.read(args.model, args.encoding)
    paths = args.files or ["-"]
    _check_options(args, model, paths)
    model = model._replace(weights=jax.tree.map(lambda w: w * args.cost_factor, model.weights))
    writer = Writer(Tagger(model), model, args)
    output: Any = contextlib.nullcontext(sys.stdout.buffer)
    with writing(args.output, "text", [args.model, *paths]) if args.output else output as out:
        for path in paths:
            for batch in batches(read(path, model, args), path):
                try:
                    out.write(encode("".join(writer.lines(batch))))
                except SentenceError as error:
                    where = batch[error.number].where
                    raise ValueError(f"{where}: this sentence {error.fault}") from None
                out.flush()


def _check_options(args: argparse.Namespace, model: TaggerModel, paths: list[str]) -> None:
    if model.features.num_columns is None:
        raise ValueError(f"{args.model} takes feature dicts; use it from Python")
    if args.text:
        model.tokenizer(None)
    if args.scheme:
        model.rules(args.scheme)
    if (args.nbest or args.verbose) and (args.conllu or any(map(is_conllu, paths))):
        raise ValueError("CoNLL-U has no room for the output of -n or -v; tag a column file")
    if model.segments and args.forced:
        raise ValueError("raw text has no label column for --forced; a space forces a break")
