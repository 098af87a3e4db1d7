"""The extractor and the penalty that suit a corpus and the options given."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seqjax.batching import pooling
from seqjax.optimize.checkpoints import CheckpointLike, lacks_option
from seqjax.tagger.builtin import LATEST, Builtin
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.templates import Templates

_VERSION = "version of the built-in features"


def builtin(num_columns: int, checkpoint: CheckpointLike) -> Builtin:
    """Return the latest built-in features, unless a fit with the first ones is to be resumed."""
    return Builtin(
        num_columns=num_columns, version=1 if lacks_option(checkpoint, _VERSION) else LATEST
    )


def recorded_version(extractor: Extractor) -> dict[str, int]:
    """Return what a checkpoint must record for `builtin`."""
    return (
        {_VERSION: extractor.version}
        if isinstance(extractor, Builtin) and extractor.version > 1
        else {}
    )


def default_cost(extractor: Extractor) -> float:
    """Return CRF++'s C, the inverse of the penalty, that suits these features."""
    return 4.0 if isinstance(extractor, Builtin) else 1.0


def choose_extractor(
    sentences: Iterable[Sequence[Any]],
    template: str | os.PathLike[str] | None,
    gazetteers: Mapping[str, Any] | None,
    start: TaggerModel | None,
    checkpoint: CheckpointLike,
) -> tuple[Extractor, Iterable[Sequence[Any]]]:
    """Return the extractor that the options and the first token call for, and the sentences."""
    extractor: Extractor
    if template is not None:
        is_text = isinstance(template, str)
        extractor = Templates.parse(str(template)) if is_text else Templates.read(template)
    elif start is not None:
        extractor = start.features.extractor
    else:
        rest, seen, token = iter(sentences), [], None
        for sentence in rest:
            seen.append(sentence)
            if isinstance(sentence, Sequence | np.ndarray) and len(sentence):
                token = sentence[0]
                break
        sentences = itertools.chain(seen, rest)
        width = len(token) if isinstance(token, list | tuple | np.ndarray) else 1
        kinds = pooling.each(token is not None and [isinstance(token, Mapping), width])
        dicts, width = next(filter(None, kinds), (False, 1))  # a process may have no token
        extractor = Dicts() if dicts else builtin(width, checkpoint)
    return with_gazetteers(extractor, gazetteers), sentences


def with_gazetteers(extractor: Extractor, gazetteers: Mapping[str, Any] | None) -> Extractor:
    """Add name lists to the built-in features, in place of any that have the same names."""
    if not gazetteers:
        return extractor
    if not isinstance(extractor, Builtin):
        raise ValueError("gazetteers go with the built-in features, not a template or dicts")
    if not isinstance(gazetteers, Mapping) or any(isinstance(g, str) for g in gazetteers.values()):
        raise ValueError('give gazetteers as lists by name, as in {"cities": ["New York"]}')
    settings = extractor.settings()
    settings["gazetteers"] |= gazetteers
    return Builtin(**settings)
