"""`seqjax demo`: a tour of the library."""

import argparse

SUMMARY = "Tour the library: decode, fit an HMM, train a CRF, compose semirings, check a gradient."
EXAMPLE = "seqjax demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("--seed", type=int, default=0, help="seed for the samples (default 0)")


def run(args: argparse.Namespace) -> None:
    """Run the command."""
    from seqjax.cli.tour import tour

    tour(args.seed)
