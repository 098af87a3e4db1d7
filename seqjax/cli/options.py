"""What the commands share: numbers, the cache, and the notation for uncertain labels."""

import argparse
import math
import os
import re
from collections.abc import Callable

UNKNOWN = "?"
SCHEMES = ["BIO", "IOB1", "IOE", "IO", "BIOES", "BMES", "BMEWO"]


def number(kind: type, least: float, most: float = math.inf) -> Callable[[str], float]:
    """Return an argparse type for a finite number in a range."""

    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (least <= value <= most and value < math.inf):
            what = "a whole number" if kind is int else "a number"
            limits = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
            raise argparse.ArgumentTypeError(f"{text!r} is not {what} {limits}")
        return value

    return parse


def scheme_or_pattern(text: str) -> str:
    """Read a tag scheme's name, or a regular expression over labels, which is never one word."""
    if re.search(r"\W", text):
        return text
    if text.upper() not in SCHEMES:
        raise argparse.ArgumentTypeError(
            f"invalid choice: {text!r} (choose from {', '.join(SCHEMES)}, or a pattern)"
        )
    return text.upper()


def add_cache_switch(parser: argparse.ArgumentParser) -> None:
    """Declare the switch of a command that compiles."""
    parser.add_argument(
        "--no-cache",
        action="store_true",
        default=os.environ.get("SEQJAX_NO_CACHE", "") not in ("", "0"),
        help="keep no compiled programs in your cache folder (or set SEQJAX_NO_CACHE=1)",
    )


def use_cache(args: argparse.Namespace) -> None:
    """Turn on the cache of compiled programs, unless it is off or JAX already has one."""
    import jax

    from seqjax.compiling.cache import cache_compilations

    if not args.no_cache and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        cache_compilations()


def uncertain(cell: str) -> str | list[str] | None:
    """Read `?` as any label, and `A|B` as either of two."""
    if cell == UNKNOWN:
        return None
    choices = cell.split("|")
    return choices if len(choices) > 1 and all(choices) else cell
