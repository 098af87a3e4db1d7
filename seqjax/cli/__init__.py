"""The command line. A command's module is imported only when it runs, so that help is instant."""

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from seqjax.cli import interrupts
from seqjax.cli.arguments import COMMANDS

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one `seqjax` command and return its exit status."""
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if rest:  # as with CRF++, options may come between the file names
        if not hasattr(args, "files") or any(word.startswith("-") and word != "-" for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        args.files += rest
    gc.set_threshold(100_000)  # imports, tracing and corpora make millions of objects that all stay
    atexit.register(gc.freeze)
    try:
        with interrupts.never_lost(), warnings.catch_warnings():
            warnings.filterwarnings("default", category=UserWarning, module="seqjax")
            warnings.showwarning = lambda message, *_, **__: _say(args, f"warning: {message}")
            import_module(f"seqjax.cli.{COMMANDS[args.command].module}").run(args)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader closed the pipe, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(args, f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, ImportError) as error:
        return _fail(args, error)
    except MemoryError:
        return _fail(args, "out of memory; use fewer features or shorter sentences")
    except KeyboardInterrupt:
        if argv is None:  # XLA may still be compiling in a thread, and would crash a normal exit
            atexit.register(os._exit, 130)
            atexit.register(sys.stdout.flush)
        return _fail(args, "interrupted", 130)
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="seqjax",
        description="Hidden Markov models and conditional random fields in JAX.",
        epilog="Run `seqjax COMMAND --help` for a command's options and an example.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, add_arguments, summary, example) in COMMANDS.items():
        add_arguments(
            commands.add_parser(
                name,
                help=summary,
                description=summary,
                epilog=f"example:\n  {example}",
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        )
    return parser


def _fail(args: argparse.Namespace, message: object, status: int = 1) -> int:
    _say(args, message)
    return status


def _say(args: argparse.Namespace, message: object) -> None:
    print(f"seqjax {args.command}: {message}", file=sys.stderr)
