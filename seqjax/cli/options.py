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


class _SchemesAndPatterns(list[str]):
    """The `choices` of `--scheme`. It lists the tag schemes, and accepts any regular expression."""

    def __contains__(self, text: object) -> bool:
        return super().__contains__(text) or _is_pattern(str(text))


def _is_pattern(text: str) -> bool:
    return bool(re.search(r"\W", text))  # a single word is taken for a misspelt scheme


def add_scheme(add_argument: Callable[..., object], purpose: str) -> None:
    """Declare `--scheme`, which takes a tag scheme's name or a regular expression over labels."""
    add_argument(
        "--scheme",
        type=lambda text: text if _is_pattern(text) else text.upper(),
        choices=_SchemesAndPatterns(SCHEMES),
        metavar="SCHEME",
        help=f"{purpose}: %(choices)s, or a regular expression over labels",
    )


def add_separator(add_argument: Callable[..., object]) -> None:
    """Declare `--separator`."""
    add_argument(
        "--separator",
        metavar="SEP",
        help="of a column file: tab, space, or one character (tab if the first row has one)",
    )


def add_utf16(add_argument: Callable[..., object]) -> None:
    """Declare `--utf16`."""
    add_argument(
        "--utf16",
        action=argparse.BooleanOptionalAction,
        help="whether the offsets in annotated text count UTF-16 units, as a browser's do",
    )


def add_cache_switch(parser: argparse.ArgumentParser) -> None:
    """Declare `--no-cache`, for a command that compiles programs."""
    parser.add_argument(
        "--no-cache",
        action="store_true",
        default=os.environ.get("SEQJAX_NO_CACHE", "") not in ("", "0"),
        help="keep no compiled programs in your cache folder (or set SEQJAX_NO_CACHE=1)",
    )


def use_cache(args: argparse.Namespace) -> None:
    """Turn on the cache of compiled programs, unless it is off or JAX already has one."""
    import jax

    from seqjax.runtime.compiling.cache import cache_compilations

    if not args.no_cache and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        cache_compilations()


def uncertain(cell: str) -> str | list[str] | None:
    """Read `?` as any label, and `A|B` as either of two."""
    if cell == UNKNOWN:
        return None
    choices = cell.split("|")
    return choices if len(choices) > 1 and all(choices) else cell
