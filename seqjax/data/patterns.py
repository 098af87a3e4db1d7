"""Regular expressions over label names, as minimal deterministic automata."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

MAX_STATES, MAX_ARCS = 20_000, 200_000
# The most states of a pattern's automaton before it is minimised, and the most labels in a pattern
# once its repeats are expanded.
_MAX_PATTERN_STATES = 2000
_MAX_LISTED = 50_000
_MAX_WORK = 5_000_000  # limits the state visits needed to make the automaton deterministic

_FIRST_SYMBOL = 0xF0000  # the regex parser sees each label as one private-use character, from here
_NAME = r""" "(?P<double>[^"]*)" | '(?P<single>[^']*)' | (?P<plain>[^\s|()*+?{}\[\]"']+) """
_TOKEN = re.compile(
    rf"""(?P<sign>[|()]) | (?P<repeat>[*+?] | \{{\s*(?:\d+|\d+\s*,\s*\d*|,\s*\d+)\s*\}})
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

    parts = _parsed(pattern, symbols := _symbols(names))
    # Labels that the pattern never tells apart share one character.
    sets, alike = {part for part in parts if isinstance(part, frozenset)}, dict[Any, str]()
    stands_for: dict[str, list[int]] = {}
    for number, symbol in enumerate(map(symbols.__getitem__, names)):
        first = alike.setdefault(tuple(symbol in each for each in sets), symbol)
        stands_for.setdefault(first, []).append(number)
    text = (
        x if isinstance(x, str) else f"[{''.join(sorted(x & stands_for.keys()))}]" for x in parts
    )
    try:
        loose = NFA.from_regex("".join(text), input_symbols=set(stands_for))
    except RegexException as error:
        raise ValueError(f"the pattern {pattern!r:.200} is not well formed: {error}") from None
    _require_few_subsets(loose)
    return _arcs(DFA.from_nfa(loose), stands_for)


def from_sequences(sequences: Iterable[Sequence[str]], names: Sequence[str]) -> Arcs:
    """Return the automaton that accepts just these sequences of names, once each."""
    from automata.fa.dfa import DFA

    symbols, words, total = _symbols(names), set(), 0
    for sequence in sequences:
        if (total := total + len(sequence)) > _MAX_LISTED:
            raise ValueError(f"the sequences have over {_MAX_LISTED:,} labels in all; pass fewer")
        words.add("".join(_symbol(name, symbols) for name in sequence))
    if not words:
        raise ValueError("there is no sequence to allow; pass at least one")
    stands_for: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        stands_for.setdefault(symbols[name], []).append(number)
    return _arcs(DFA.from_finite_language(set(stands_for), words), stands_for)


def _symbols(names: Sequence[str]) -> dict[str, str]:
    symbols = {name: chr(_FIRST_SYMBOL + number) for number, name in enumerate(names)}
    if not symbols:
        raise ValueError(f"labels is {names!r:.200}; pass each label's name")
    return symbols


def _symbol(name: str, symbols: dict[str, str]) -> str:
    if name not in symbols:
        raise ValueError(
            f"{name!r} is not among the labels {list(symbols)!r:.200}; separate names by spaces, "
            "and quote any that holds an operator"
        )
    return symbols[name]


def _parsed(pattern: str, symbols: dict[str, str]) -> list[str | frozenset[str]]:
    """Split a pattern into operators and sets of labels. Refuse repeats that expand too far."""
    parts: list[str | frozenset[str]] = []
    groups = [[0, 0]]  # for each open bracket, its place among the parts and its size
    last = None  # the same for the item that a repeat would apply to
    for token in _TOKEN.finditer(pattern):
        if token["stray"] or (token[0] == ")" and len(groups) == 1):
            raise ValueError(
                f"the pattern {pattern!r:.200} has an unmatched {token[0]} at {token.start()}"
            )
        if token["repeat"]:
            if last is None:
                raise ValueError(
                    f"{token[0]} at {token.start()} in the pattern must follow a label or a group"
                )
            bounds = re.sub(r"[{}*+?\s]", "", token[0]).split(",")
            if all(bounds) and int(bounds[0]) > int(bounds[-1]):
                raise ValueError(
                    f"{token[0]} at {token.start()} in the pattern has its larger count first; "
                    "write {least,most}"
                )
            groups[-1][1] += last[1] * (max(int(bound or 1) for bound in bounds) - 1)
            if not any(int(bound or 0) for bound in bounds) and bounds[-1]:
                parts[last[0] :] = ["()"]
            else:
                parts.append(f"{{{bounds[0]},{bounds[-1]}}}" if any(bounds) else token[0])
            last = None
        elif token["sign"]:
            parts += ["()"] * _lacks_choice(parts, token[0])
            groups += [[len(parts), 0]] * (token[0] == "(")
            if last := groups.pop() if token[0] == ")" else None:
                last[1] = max(last[1], 1)
                groups[-1][1] += last[1]
            parts.append(token[0])
        else:
            last, groups[-1][1] = [len(parts), 1], groups[-1][1] + 1
            parts.append(_chosen(token, symbols))
        if sum(size for _, size in groups) > _MAX_PATTERN_STATES:
            raise _too_large()
    if len(groups) > 1:
        raise ValueError(f"the pattern {pattern!r:.200} has an unmatched (")
    return parts + ["()"] * _lacks_choice(parts, ")")


def _lacks_choice(parts: list[Any], sign: str) -> bool:
    """Whether a sign ends an empty alternative, which the parser needs spelt out."""
    before = parts[-1] if parts else "("
    return (before, sign) in (("(", "|"), ("|", "|"), ("|", ")"))


def _chosen(token: re.Match, symbols: dict[str, str]) -> frozenset[str]:
    """Return the labels that a name, a dot or a set matches."""
    if token["plain"] == ".":
        return frozenset(symbols.values())
    names = [token] if token["set"] is None else re.finditer(_NAME, token["set"], re.VERBOSE)
    listed = frozenset(
        _symbol(x["plain"] or x["single"] or x["double"] or "", symbols) for x in names
    )
    if not (chosen := frozenset(symbols.values()) - listed if token["negated"] else listed):
        raise ValueError(f"{token[0]} in the pattern matches no label")
    return chosen


def _require_few_subsets(loose: Any) -> None:
    """Refuse an NFA whose DFA would be too large: `DFA.from_nfa` can take exponential time."""

    @functools.cache
    def closure(state: Any) -> frozenset[Any]:
        found, waiting = {state}, [state]
        while waiting:
            waiting += (
                new := loose.transitions.get(waiting.pop(), {}).get("", frozenset()) - found
            )
            found |= new
        return frozenset(found)

    waiting, work = [closure(loose.initial_state)], 0
    seen = set(waiting)
    while waiting:
        reached: dict[str, set[Any]] = {}
        for state in waiting.pop():
            for symbol, targets in loose.transitions.get(state, {}).items():
                for own in map(closure, targets if symbol else ()):
                    reached.setdefault(symbol, set()).update(own)
                    work += 10 + len(own)
        waiting += (new := set(map(frozenset, reached.values())) - seen)
        seen |= new
        if len(seen) > _MAX_PATTERN_STATES + 1 or work > _MAX_WORK:
            raise _too_large()


def _too_large() -> ValueError:
    return ValueError(
        f"the pattern needs over {_MAX_PATTERN_STATES:,} states, or too much work to find them; "
        "lower its counts, write (a?){n} as a{0,n}, or have it look less far back"
    )


def _arcs(automaton: Any, stands_for: dict[str, list[int]]) -> Arcs:
    """Number the states in the order that a search meets them, which is the same in every run."""
    automaton = automaton.to_partial(minify=False)
    met, arcs = [automaton.initial_state], list[tuple[int, int, int]]()
    numbers = {met[0]: 0}
    for source, state in enumerate(met):
        for symbol, target in sorted(automaton.transitions[state].items()):
            if target not in numbers:
                numbers[target] = len(met)
                met.append(target)
            arcs += ((source, numbers[target], label) for label in stands_for[symbol])
        if len(met) > MAX_STATES or len(arcs) > MAX_ARCS:
            raise ValueError(
                f"the automaton needs over {MAX_STATES:,} states or {MAX_ARCS:,} arcs; allow less"
            )
    final = sorted(numbers[state] for state in automaton.final_states if state in numbers)
    return Arcs._make([*np.array(arcs, int).reshape(-1, 3).T, np.array(final, int)])
