"""The public names, signatures and flags. `python -m tests.test_api` records new ones."""

import argparse
import importlib
import inspect
import re
from pathlib import Path

from flax import nnx

import seqjax
from seqjax import cli, crf, hmm, nn, semirings, structures, tagger

SNAPSHOT = Path(__file__).parent / "fixtures/api.txt"
MADE_BY_METHODS = tagger.Tagger, nn.Tagger, nn.BiLSTM, nn.Bert, crf.Problem  # made by the library
INTERFACES = hmm.Emission, semirings.Semiring, structures.Structure


def parameters(name, function):
    """Yield a line for each parameter, so that a new option changes no old line."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {place}"
        default = parameter.default
        shown = default.__name__ if inspect.isroutine(default) else repr(default)
        given = "" if default is parameter.empty else f" = {shown}"
        if parameter.kind is parameter.VAR_KEYWORD:  # a new keyword before it moves nothing
            start = f"{name}({parameter.name}), "
            kind = next(
                (old.removeprefix(start) for old in recorded() if old.startswith(start)), kind
            )
        yield f"{name}({parameter.name}{given}), {kind}"


def described(name, thing):
    yield name
    if inspect.isclass(thing):
        if thing not in MADE_BY_METHODS:
            yield from parameters(name, thing.__init__ if issubclass(thing, nnx.Module) else thing)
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


def surface():
    for package in ("seqjax", *(f"seqjax.{name}" for name in seqjax._PACKAGES)):
        module = importlib.import_module(package)
        for name in module.__all__:
            yield from described(f"{package}.{name}", getattr(module, name))
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
                yield f"seqjax {command} {flag}"
                yield from (f"seqjax {command} {flag} {choice}" for choice in action.choices or ())


def recorded():
    return SNAPSHOT.read_text("utf-8").splitlines()


def test_nothing_public_has_changed_or_gone():
    now = set(surface())
    now |= {re.sub(r" = .*\),", "),", line) for line in now}  # a parameter may gain a default
    now |= {re.sub(r"position \d+$", "keyword", line) for line in now}  # or a place
    assert sorted(set(recorded()) - now) == []


def test_everything_public_is_recorded():
    assert sorted(set(surface()) - set(recorded())) == []


if __name__ == "__main__":
    SNAPSHOT.touch()
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted({*recorded(), *surface()})), "utf-8")
