"""`seqjax demo`: a tour of the library."""

import argparse
from pathlib import Path

from seqjax.cli.options import add_cache_switch, use_cache

SUMMARY = "Tour the library: decode, fit an HMM, train a CRF, compose semirings, check a gradient."
EXAMPLE = "seqjax demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--seed", type=int, default=0, help="seed for the samples (default 0)")
    parser.add_argument(
        "--figures", type=Path, metavar="FOLDER", help="save figures in this folder"
    )
    add_cache_switch(parser)


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from seqjax.cli.tour import tour

    use_cache(args)
    tour(args.seed, args.figures)
