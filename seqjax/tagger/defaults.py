"""The extractor and the penalty that suit a corpus and the options given."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seqjax.batching import pooling
from seqjax.data.tokens import as_sentence, of_one_width
from seqjax.optimize.checkpoints import CheckpointLike, lacks_option, recorded_options
from seqjax.tagger.builtin import LATEST, Builtin
from seqjax.tagger.dicts import Dicts
from seqjax.tagger.extractor import Extractor
from seqjax.tagger.model import TaggerModel
from seqjax.tagger.templates import Templates

_VERSION = "version of the built-in features"
_FORM = "normal form"


def builtin(num_columns: int, checkpoint: CheckpointLike) -> Builtin:
    """Return the latest built-in features, unless a fit with earlier ones is to be resumed."""
    recorded = recorded_options(checkpoint)
    version = LATEST if recorded is None else int(recorded.get(_VERSION, 1))
    return Builtin(num_columns=num_columns, version=version)


def normal_form(
    extractor: Extractor, start: TaggerModel | None, checkpoint: CheckpointLike
) -> str | None:
    """Return the Unicode normal form to which a new model converts its tokens, if any."""
    if start is not None:
        return start.reading.form
    return None if isinstance(extractor, Dicts) or lacks_option(checkpoint, _FORM) else "NFC"


def recorded(model: TaggerModel) -> dict[str, Any]:
    """Return what a checkpoint must record for `builtin` and `normal_form`."""
    extractor = model.features.extractor
    is_later = isinstance(extractor, Builtin) and extractor.version > 1
    found = {_VERSION: extractor.version} if is_later else {}
    return found | ({_FORM: model.reading.form} if model.reading.form else {})


def default_cost(extractor: Extractor | None) -> float:
    """Return the default C, which is the inverse of the penalty. None means built-in features."""
    return 4.0 if isinstance(extractor, Builtin | None) else 1.0


def choose_extractor(
    sentences: Iterable[Sequence[Any]],
    template: str | os.PathLike[str] | Templates | None,
    gazetteers: Mapping[str, Any] | None,
    start: TaggerModel | None,
    checkpoint: CheckpointLike,
) -> tuple[Extractor, Iterable[Sequence[Any]]]:
    """Return the extractor that the options and the first token call for, and the sentences."""
    extractor: Extractor
    sentences = map(as_sentence, sentences)
    if isinstance(template, str):
        if "%" not in template and len(template.split("\n")) == 1 and template.strip() != "B":
            raise ValueError(
                f"template is {template!r:.60}, which reads no token; pass the templates' text, or "
                "for a file, pathlib.Path(name)"
            )
        extractor = Templates.parse(template)
    elif template is not None:
        extractor = template if isinstance(template, Templates) else Templates.read(template)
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
    sentences = sentences if isinstance(extractor, Dicts) else of_one_width(sentences)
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
