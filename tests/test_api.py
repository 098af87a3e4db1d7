"""The documented names, signatures and flags, so that a change to one is seen in review.

`python -m tests.test_api` records them anew.
"""

import argparse
import importlib
import inspect
from pathlib import Path

import pytest

import seqjax
from seqjax import cli, hmm, semirings, structures

SNAPSHOT = Path(__file__).parent / "fixtures/api.txt"
MADE_BY_METHODS = "Tagger", "BiLSTM", "Bert", "Problem"
PARTS = "seqjax", *seqjax._PACKAGES, "commands"
INTERFACES = hmm.Emission, semirings.Semiring, structures.Structure, seqjax.Transition


def parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name.startswith("_"):
            continue
        kind = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {place}"
        default = parameter.default
        shown = default.__name__ if inspect.isroutine(default) else repr(default)
        given = "" if default is parameter.empty else f" = {shown}"
        yield f"{name}({parameter.name}{given}), {kind}"


def described(name, thing):
    yield name
    if inspect.isclass(thing):
        if thing.__name__ not in MADE_BY_METHODS:
            yield from parameters(name, thing.__init__ if name.startswith("seqjax.nn.") else thing)
        own = {n for c in thing.__mro__ if c.__module__.startswith("seqjax") for n in vars(c)}
        own |= set(getattr(thing, "__dataclass_fields__", ()))
        for base in thing.__mro__[1:]:  # an interface is recorded once
            own -= set(dir(base)) if base in INTERFACES else set()
        for member in sorted(n for n in own if not n.startswith(("_", "tree_"))):
            value = getattr(thing, member, None)
            yield from described(f"{name}.{member}", value if inspect.isroutine(value) else None)
    elif inspect.ismodule(thing):
        for member in thing.__all__:
            yield from described(f"{name}.{member}", getattr(thing, member))
    elif inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from parameters(name, thing)


def commands():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
                yield f"seqjax {command} {flag}"
                yield from (f"seqjax {command} {flag} {choice}" for choice in action.choices or ())


def surface(part):
    name = "seqjax" if part == "seqjax" else f"seqjax.{part}"
    lines = commands() if part == "commands" else described(name, importlib.import_module(name))
    return "\n".join([f"# {part}", *sorted(set(lines) - {name})])


@pytest.mark.parametrize("part", PARTS)
def test_the_record_is_what_is_public(part):
    recorded = SNAPSHOT.read_text("utf-8").rstrip().split("\n\n")[PARTS.index(part)]
    assert surface(part).splitlines() == recorded.splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("\n\n".join(map(surface, PARTS)) + "\n", "utf-8")
