"""Regular expressions over label names, as minimal deterministic automata."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

MAX_STATES, MAX_ARCS = 20_000, 200_000
_MAX_PATTERN_STATES = 2000  # before it is minimised; also the most labels that it may spell out

_FIRST_SYMBOL = 0xF0000  # each label is one private character to the parser
_NAME = r""" "(?P<double>[^"]*)" | '(?P<single>[^']*)' | (?P<plain>[^\s|()*+?{}\[\]"']+) """
_TOKEN = re.compile(
    rf"""(?P<sign>[|()*+?]) | \{{(?P<count>\s*\d*\s*,?\s*\d*\s*)\}}
    | \[(?P<negated>\^?)(?P<set>(?:"[^"]*"|'[^']*'|[^\]"'])*)\] | {_NAME} | (?P<stray>\S)""",
    re.VERBOSE,
)


class Arcs(NamedTuple):
    """An automaton that starts in state 0."""

    sources: Int[np.ndarray, " arcs"]
    targets: Int[np.ndarray, " arcs"]
    labels: Int[np.ndarray, " arcs"]
    final: Int[np.ndarray, " accepting"]


def from_regex(pattern: str, names: Sequence[str]) -> Arcs:
    """Return the automaton that accepts the sequences that match a whole pattern, once each."""
    from automata.base.exceptions import RegexException  # it takes a third of a second to import
    from automata.fa.dfa import DFA
    from automata.fa.nfa import NFA

    symbols = _symbols(names)
    try:
        loose = NFA.from_regex(_translated(pattern, symbols), input_symbols=set(symbols.values()))
    except RegexException as error:
        raise ValueError(f"the pattern {pattern!r:.200} is not well formed: {error}") from None
    loose = loose.eliminate_lambda()
    _require_few_subsets(loose)
    return _arcs(DFA.from_nfa(loose))


def from_sequences(sequences: Iterable[Sequence[str]], names: Sequence[str]) -> Arcs:
    """Return the automaton that accepts just these sequences of names, once each."""
    from automata.fa.dfa import DFA

    symbols, words, total = _symbols(names), set(), 0
    for sequence in sequences:
        if (total := total + len(sequence)) > MAX_ARCS:
            raise ValueError(f"the sequences have over {MAX_ARCS:,} labels in all; pass fewer")
        words.add("".join(_symbol(name, symbols) for name in sequence))
    if not words:
        raise ValueError("there is no sequence to allow; pass at least one")
    return _arcs(DFA.from_finite_language(set(symbols.values()), words))


def _symbols(names: Sequence[str]) -> dict[str, str]:
    symbols = {name: chr(_FIRST_SYMBOL + number) for number, name in enumerate(names)}
    if not symbols or len(symbols) < len(names):
        raise ValueError(f"labels is {names!r:.200}; pass each label's name, once")
    return symbols


def _symbol(name: str, symbols: dict[str, str]) -> str:
    if name not in symbols:
        raise ValueError(
            f"{name!r} is not among the labels {list(symbols)!r:.200}; separate names by spaces, "
            "and quote any that holds an operator"
        )
    return symbols[name]


def _translated(pattern: str, symbols: dict[str, str]) -> str:
    """Write a pattern over characters, unless its repeats would spell out too much."""

    def named(token: re.Match) -> str:
        return _symbol(
            next(x for x in token.group("double", "single", "plain") if x is not None), symbols
        )

    parts, sizes = [], [[0]]  # of each item, in each open bracket
    for token in _TOKEN.finditer(pattern):
        if token["stray"] or (token["sign"] == ")" and len(sizes) == 1):
            raise ValueError(
                f"the pattern {pattern!r:.200} has an unmatched {token[0]} at {token.start()}"
            )
        if token["count"] is not None:
            bounds = [bound.strip() for bound in token["count"].split(",")]
            sizes[-1][-1] *= max(int(bound or 1) for bound in bounds)
            parts.append(f"{{{bounds[0]},{bounds[-1]}}}")
        elif token["sign"]:
            parts.append(token[0])
            if token[0] == "(":
                sizes.append([0])
            elif token[0] == ")":
                inner = sum(sizes.pop())
                sizes[-1].append(inner)
        else:
            if token["set"] is not None:
                listed = set(map(named, re.finditer(_NAME, token["set"], re.VERBOSE)))
                chosen = set(symbols.values()) - listed if token["negated"] else listed
            else:
                chosen = set(symbols.values()) if token["plain"] == "." else {named(token)}
            if not chosen:
                raise ValueError(f"{token[0]} in the pattern matches no label")
            parts.append(f"[{''.join(sorted(chosen))}]")
            sizes[-1].append(1)
        if sum(map(sum, sizes)) > _MAX_PATTERN_STATES:
            raise _too_large()
    return "".join(parts)


def _require_few_subsets(loose: Any) -> None:
    """Count what determinising will meet, since it can be exponential and takes no limit."""
    waiting = [frozenset([loose.initial_state])]
    seen = set(waiting)
    while waiting:
        reached: dict[str, set[Any]] = {}
        for state in waiting.pop():
            for symbol, targets in loose.transitions.get(state, {}).items():
                reached.setdefault(symbol, set()).update(targets)
        waiting += (new := set(map(frozenset, reached.values())) - seen)
        seen |= new
        if len(seen) > min(_MAX_PATTERN_STATES + 1, MAX_ARCS // len(loose.input_symbols)):
            raise _too_large()


def _too_large() -> ValueError:
    return ValueError(
        f"the pattern needs over {_MAX_PATTERN_STATES:,} states or {MAX_ARCS:,} arcs; lower its "
        "counts, or have it look less far back"
    )


def _arcs(automaton: Any) -> Arcs:
    """Number the states in the order that a search meets them, which is the same in every run."""
    automaton = automaton.to_partial(minify=False)
    met, arcs = [automaton.initial_state], []
    numbers = {met[0]: 0}
    for source, state in enumerate(met):
        for symbol, target in sorted(automaton.transitions[state].items()):
            if target not in numbers:
                numbers[target] = len(met)
                met.append(target)
            arcs.append((source, numbers[target], ord(symbol) - _FIRST_SYMBOL))
    final = sorted(numbers[state] for state in automaton.final_states if state in numbers)
    return Arcs._make([*np.array(arcs, int).reshape(-1, 3).T, np.array(final, int)])
