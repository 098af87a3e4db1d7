"""A BERT or RoBERTa checkpoint, in a folder or on the Hugging Face hub."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from seqjax.nn.pieces import Splitter, optional
from seqjax.nn.transformer import Settings
from seqjax.storage.files import StrPath

_ARCHITECTURES = ("bert", "roberta", "xlm-roberta")
# The tokenizer classes of `transformers` whose behaviour their saved files fully describe.
_TOKENIZERS = re.compile(
    r"(Bert|DistilBert|Electra|MobileBert|Roberta|XLMRoberta|Camembert|PreTrained)Tokenizer(Fast)?"
    r"|TokenizersBackend"
)
_OPTIONAL = "tokenizer.json", "tokenizer_config.json", "added_tokens.json"
_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MODULES = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "types",
    "embeddings.LayerNorm": "norm",
    "attention.self.query": "query",
    "attention.self.key": "key",
    "attention.self.value": "value",
    "attention.output.dense": "mix",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "widen",
    "output.dense": "narrow",
    "output.LayerNorm": "output_norm",
    "classifier": "classifier",
}
_TENSOR = re.compile(
    r"(?:bert\.|roberta\.)?(?:encoder\.layer\.(\d+)\.)?(.+)\.(weight|bias|gamma|beta)"
)


class Pretrained:
    """Finds a checkpoint's files, fetching each only when it is needed, and translates them."""

    def __init__(self, name: StrPath, revision: str | None = None) -> None:
        self.name, self.revision = os.fspath(name), revision
        self.folder = Path(name).expanduser()
        self.is_local = self.folder.is_dir()
        if not self.is_local and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", self.name):
            raise ValueError(f"{self.name} is neither a folder nor a Hugging Face model's name")
        if not self.is_local and (snapshot := self._cached()):
            self.folder, self.is_local = snapshot, True
        self.config = self._json("config.json")
        self.settings = self._settings()

    def splitter(self, window: int | None) -> Splitter:
        """Return the reader, with windows of that many pieces; None means the model's limit."""
        most = self.settings.max_position_embeddings - self.settings.first_position
        window = most if window is None else window
        if not isinstance(window, int) or not 3 <= window <= most:
            raise ValueError(f"window is {window!r}; {self.name} takes from 3 to {most} pieces")
        tokenizer = self._tokenizer()
        tokenizer.no_truncation()
        tokenizer.no_padding()
        if hasattr(tokenizer.pre_tokenizer, "add_prefix_space"):
            tokenizer.pre_tokenizer.add_prefix_space = True  # how RoBERTa knows a word's start
        ends = tokenizer.encode("").ids
        unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")} - {None}
        if len(ends) != 2 or not unknown:
            raise ValueError(f"{self.name}: the tokenizer lacks a start, end or unknown piece")
        if max(tokenizer.get_vocab().values()) >= self.settings.vocab_size:
            raise ValueError(f"{self.name}: the tokenizer has more pieces than the model")
        description = np.frombuffer(tokenizer.to_str().encode(), np.uint8)
        return Splitter(description, ends[0], ends[1], min(unknown), window)

    def weights(self) -> dict[str, np.ndarray]:
        """Return the weights under the names and in the shapes of `Transformer`'s."""
        found = {}
        for path in self._shards():
            try:
                with safetensors.safe_open(path, framework="np") as file:
                    for match in filter(None, map(_TENSOR.fullmatch, file.keys())):
                        if match[2] in _MODULES:
                            name, transposed = _translated(*match.groups())
                            value = file.get_tensor(match[0])
                            found[name] = value.T if transposed else value
            except safetensors.SafetensorError as error:
                raise ValueError(f"{path} is truncated or damaged ({error})") from None
        return found

    def labels(self) -> tuple[str, ...]:
        """Return the labels of the checkpoint's own head."""
        kinds, names = self.config.get("architectures") or [], self.config.get("id2label") or {}
        if not any(str(kind).endswith("ForTokenClassification") for kind in kinds):
            raise ValueError(
                f"{self.name} ({', '.join(map(str, kinds)) or 'of no stated class'}) has no head "
                "that labels tokens; train one, with Bert.from_pretrained and Tagger.train"
            )
        return tuple(str(names.get(str(n), f"LABEL_{n}")) for n in range(len(names) or 2))

    def _settings(self) -> Settings:
        config, kind = self.config, self.config.get("model_type")
        positions = config.get("position_embedding_type") or "absolute"
        if kind not in _ARCHITECTURES or positions != "absolute" or config.get("is_decoder"):
            detail = " as a decoder" if config.get("is_decoder") else ""
            detail += "" if positions == "absolute" else f" with {positions} positions"
            raise ValueError(
                f"{self.name} has the architecture {kind!r}{detail}, which is not supported; "
                f"use an encoder with absolute positions, of type {', '.join(_ARCHITECTURES)}"
            )
        given = {f.name: config[f.name] for f in dataclasses.fields(Settings) if f.name in config}
        try:
            given["first_position"] = 0 if kind == "bert" else config.get("pad_token_id", 1) + 1
            return Settings(**given)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name}: cannot use its config.json: {error}") from None

    def _tokenizer(self) -> Any:
        library = optional("tokenizers")
        options = self._json(name) if self._find(name := "tokenizer_config.json") else {}
        kind = options.get("tokenizer_class") or self.config.get("tokenizer_class")
        if kind and not _TOKENIZERS.fullmatch(str(kind)):
            raise ValueError(
                f"{self.name} has a {kind}, whose pieces seqjax cannot reproduce; use a model with "
                "the tokenizer of BERT, RoBERTa or XLM-R"
            )
        whole, is_bert = self._find("tokenizer.json"), self.config["model_type"] == "bert"
        parts = ["vocab.txt"] if is_bert else ["vocab.json", "merges.txt"]
        paths = [str(self._require(name, "tokenizer.json or ")) for name in parts if not whole]
        added = self._json(name) if self._find(name := "added_tokens.json") else {}
        try:
            if whole:
                tokenizer = library.Tokenizer.from_file(str(whole))
            else:
                built = _word_pieces(library, *paths) if is_bert else _byte_pairs(library, *paths)
                tokenizer = library.Tokenizer.from_str(built.to_str())
            _configure(library, tokenizer, options, added)
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(f"{self.name}: cannot read its tokenizer ({error})") from None
        return tokenizer

    def _shards(self) -> list[Path]:
        if whole := self._find("model.safetensors"):
            return [whole]
        if not self._find(index := "model.safetensors.index.json"):
            raise ValueError(
                f"found no model.safetensors in {self.name}; weights in pickles, such as "
                "pytorch_model.bin, are never opened, so convert them"
            )
        names = set(self._json(index).get("weight_map", {}).values())
        return [self._require(Path(name).name) for name in sorted(names)]

    def _json(self, name: str) -> dict[str, Any]:
        path = self._require(name)
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON ({error})") from None
        if not isinstance(content, dict):
            raise ValueError(f"{path} does not hold a JSON object")
        return content

    def _require(self, name: str, alternative: str = "") -> Path:
        if path := self._find(name):
            return path
        advice = "; it is no folder, so check the model's name and the connection to the hub"
        raise ValueError(
            f"found no {alternative}{name} in {self.name}{advice * (not self.is_local)}"
        )

    def _cached(self) -> Path | None:
        """Return the model's folder in the hub's cache, if no needed file is missing from it."""
        hub = optional("huggingface_hub")
        config = hub.try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
        names, weights = {path.name for path in folder.iterdir()}, {"model.safetensors"}
        if (index := "model.safetensors.index.json") in names and not weights <= names:
            weights = set(json.loads((folder / index).read_bytes()).get("weight_map", {}).values())
        has_tokenizer = names & {"tokenizer.json", "vocab.txt"} or names >= {
            "vocab.json",
            "merges.txt",
        }
        return folder if has_tokenizer and weights <= names else None

    def _find(self, name: str) -> Path | None:
        if self.is_local:
            return self.folder / name if (self.folder / name).is_file() else None
        hub, errors = optional("huggingface_hub"), optional("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except errors.LocalEntryNotFoundError as error:
            # Without the hub, only the cache can tell that a model has no such file.
            cached = hub.try_to_load_from_cache(self.name, name, revision=self.revision)
            if cached is not None or (name in _OPTIONAL and hub.constants.HF_HUB_OFFLINE):
                return None
            cause = error.__cause__ or error
            if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404:
                return None  # a mirror's answer, which lacks the hub's own error code
            fault = f"could not be reached, and {name} is not in the cache ({_brief(cause)})"
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # which HTTP library raises it depends on the hub's version
            fault = f"did not give its {name} ({_brief(error)})"
        raise ValueError(f"{self.name} is no folder, and the Hugging Face hub {fault}") from None


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


def _translated(block: str | None, module: str, leaf: str) -> tuple[str, bool]:
    """Return our name for a tensor, and whether it is stored transposed."""
    if leaf in ("bias", "beta"):
        leaf = "bias"
    elif module.endswith("LayerNorm"):
        leaf = "scale"
    else:
        leaf = "embedding" if module.startswith("embeddings") else "kernel"
    prefix = "" if block is None else f"blocks.{block}."
    return f"{prefix}{_MODULES[module]}.{leaf}", leaf == "kernel"


def _configure(
    library: Any, tokenizer: Any, options: dict[str, Any], added: dict[str, Any]
) -> None:
    """Apply `tokenizer_config.json` and `added_tokens.json`, as `transformers` does."""
    is_bert = "Bert" in (options.get("tokenizer_class") or "Bert")
    if is_bert and isinstance(tokenizer.normalizer, library.normalizers.BertNormalizer):
        for name in _NORMALIZER.keys() & options.keys():
            setattr(tokenizer.normalizer, _NORMALIZER[name], options[name])
    tokens = {int(number): {"content": word} for word, number in added.items()}
    tokens |= {int(n): token for n, token in (options.get("added_tokens_decoder") or {}).items()}
    known = tokenizer.get_added_tokens_decoder()
    for number in sorted(tokens.keys() - known.keys()):
        tokenizer.add_tokens([token := library.AddedToken(**tokens[number])])
        if tokenizer.token_to_id(token.content) != number:
            raise ValueError(f"the added token {token.content!r} does not get its number, {number}")


def _word_pieces(library: Any, vocabulary: str) -> Any:
    pieces = library.models.WordPiece.read_file(vocabulary)
    is_cased = any(piece.isalpha() and piece.isascii() and piece.istitle() for piece in pieces)
    return library.BertWordPieceTokenizer(pieces, lowercase=not is_cased)


def _byte_pairs(library: Any, vocabulary: str, merges: str) -> Any:
    tokenizer = library.ByteLevelBPETokenizer(*library.models.BPE.read_file(vocabulary, merges))
    closing, opening = ((name, tokenizer.token_to_id(name)) for name in ("</s>", "<s>"))
    tokenizer.post_processor = library.processors.RobertaProcessing(closing, opening)
    return tokenizer
