"""The command line. Its modules import JAX only when a command runs, so that help is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

__all__ = ["main"]

_COMMANDS = {
    "demo": "seqjax.cli.demo",
    "eval": "seqjax.cli.evaluate",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one `seqjax` command and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(args, f"{error.filename}: {error.strerror}" if error.filename else error)
    except ValueError as error:
        return _fail(args, error)
    except KeyboardInterrupt:
        return _fail(args, "interrupted", 130)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="seqjax",
        description="Hidden Markov models and conditional random fields in JAX.",
        epilog="Run `seqjax COMMAND --help` for a command's options and an example.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, path in _COMMANDS.items():
        module = import_module(path)
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=f"example:\n  {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _fail(args: argparse.Namespace, message: object, status: int = 1) -> int:
    print(f"seqjax {args.command}: {message}", file=sys.stderr)
    return status
