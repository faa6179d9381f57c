"""Token ids for batches of texts, exactly as the tokenizer gives them one text at a time.

Most of a large data set is words that came before. Where the tokenizer provably never joins a word to the
space or line break after it, each distinct word is tokenized once, and texts are put together from the results.
"""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from babylm.cache import file_digest, fingerprint
from babylm.console import warn
from babylm.data.encoding import WordTable
from babylm.errors import UserError, require
from babylm.files import read_json
from babylm.hub import is_hub_id

_IDS = pa.list_(pa.int32())
_MAX_CACHED_WORDS = 3_000_000
_CHECKED_TEXTS = 4
# Stands before a word from inside a text, so that the tokenizer does not take it for the start of one.
_ANCHOR = "a"
_LOCAL_NORMALIZERS = [
    {"type": "NFC"},
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._table = WordTable(np.dtype(np.int32), _MAX_CACHED_WORDS)
        self.by_words = _cuts_before_spaces(tokenizer)
        if self.by_words:
            self._anchor = tokenizer(_ANCHOR, add_special_tokens=False)["input_ids"]
            framed = tokenizer(_ANCHOR)["input_ids"]
            start = framed.index(self._anchor[0])
            self._before, self._after = framed[:start], framed[start + len(self._anchor) :]
            self._added = list(tokenizer.backend_tokenizer.get_added_tokens_decoder())

    def encode(self, texts: pa.Array, then: int | None = None) -> pa.ListArray:
        """The ids of each text with the default special tokens, followed by `then`."""
        if not len(texts):
            return pa.array([], _IDS)
        ids = self._by_words(texts) if self.by_words else self._whole(texts)
        return _appended(ids, [] if then is None else [then])

    def _whole(self, texts: pa.Array) -> pa.ListArray:
        options = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        return pa.array(self._tokenizer(texts.to_pylist(), **options)["input_ids"], _IDS)

    def _by_words(self, texts: pa.Array) -> pa.ListArray:
        data, cuts, first_words = _split(texts)
        tokens, starts = self._table.encode(data, cuts, self._tokenize)
        ids = _appended(pa.ListArray.from_arrays(starts[first_words], tokens), self._after)

        # What follows an added token, such as <s>, is tokenized as a new text. Such texts are done whole.
        odd = pc.match_substring_regex(texts, "^([ \n]|$)").to_numpy(zero_copy_only=False)
        odd_words = np.flatnonzero(np.isin(tokens, self._added)[starts[1:] - 1])
        odd[np.searchsorted(first_words, odd_words, side="right") - 1] = True
        if odd.any():
            places = np.where(odd, len(texts) + np.cumsum(odd) - 1, np.arange(len(texts)))
            ids = pa.concat_arrays([ids, self._whole(texts.filter(odd))]).take(places)

        # A tokenizer class may do more in Python than its description shows.
        if not ids[:_CHECKED_TEXTS].equals(self._whole(texts[:_CHECKED_TEXTS])):
            self.by_words = False
            return self._whole(texts)
        return ids

    def _tokenize(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """A word that begins with white space is from inside a text."""
        encodings = self._tokenizer.backend_tokenizer.encode_batch_fast(
            [_ANCHOR + word if word[0] in " \n" else word for word in words], add_special_tokens=False
        )
        ids = [
            encoding.ids[len(self._anchor) :] if word[0] in " \n" else self._before + encoding.ids
            for word, encoding in zip(words, encodings, strict=True)
        ]
        return np.fromiter(chain.from_iterable(ids), np.int32), np.cumsum(list(map(len, ids)))


def _split(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes, a cut before each space or line feed that follows visible ASCII, and each text's first word."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(content, np.uint8)[: bounds[-1]]
    cuts = np.zeros(len(data) + 1, dtype=bool)
    cuts[1:-1] = ((data[1:] == 0x20) | (data[1:] == 0x0A)) & (data[:-1] > 0x20) & (data[:-1] < 0x7F)
    cuts[: bounds[0]] = False
    cuts[bounds] = True
    starts = np.flatnonzero(cuts).astype(np.int32)
    return data, starts, np.searchsorted(starts, bounds)


def _appended(ids: pa.ListArray, extra: list[int]) -> pa.ListArray:
    if not extra:
        return ids
    bounds = ids.offsets.to_numpy()
    values = np.insert(ids.values.to_numpy(), np.repeat(bounds[1:], len(extra)), np.tile(extra, len(ids)))
    return pa.ListArray.from_arrays(bounds + len(extra) * np.arange(len(bounds), dtype=np.int32), values)


def description(tokenizer: Any) -> dict[str, Any] | None:
    """The content of its tokenizer.json; None if a part of the tokenizer is written in Python."""
    try:
        return json.loads(tokenizer.backend_tokenizer.to_str())
    except Exception:  # The library raises no narrower class.
        return None


def _cuts_before_spaces(tokenizer: Any) -> bool:
    """True for BPE in the manner of GPT-2 and of Llama 2."""
    parts = description(tokenizer)
    if not parts or parts["model"]["type"] != "BPE" or parts["model"].get("dropout"):
        return False
    model, normalizer, splitter = parts["model"], parts["normalizer"], parts["pre_tokenizer"] or {}
    normalizers = normalizer.get("normalizers", [normalizer]) if normalizer else []
    if _ANCHOR not in model["vocab"] or any(step not in _LOCAL_NORMALIZERS for step in normalizers):
        return False
    if any(re.search("[ ▁\n]", token["content"]) for token in parts["added_tokens"]):
        return False
    if splitter.get("type") == "ByteLevel":
        return splitter.get("use_regex", True) and normalizers in ([], _LOCAL_NORMALIZERS[:1])
    marks_spaces = splitter.get("replacement") == "▁" if splitter else _LOCAL_NORMALIZERS[2] in normalizers
    return (
        marks_spaces
        and model.get("byte_fallback", False)
        and "▁" in model["vocab"]
        and not any(map(model.get, ["ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"]))
        and not any("▁" in token.lstrip("▁") or "\n" in token[1:] for token in model["vocab"])
    )


# Loads the tokenizer that `model_dir` names.


def open_tokenizer(model_dir: str) -> Any:
    folder = Path(model_dir).expanduser()
    if folder.is_dir():
        files = [path for pattern in ("*tokenizer*", "*vocab*", "*.model") for path in folder.glob(pattern)]
        require(files, f"model_dir={model_dir} holds no tokenizer files, such as tokenizer.json.")
        config = folder / "tokenizer_config.json"
        if config.is_file() and "auto_map" in read_json(config):
            return _open_ours(folder)
    else:
        require(
            is_hub_id(model_dir) and not folder.exists(),
            f"model_dir={model_dir} is neither a folder nor the name of a model on the Hub.",
        )
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder if folder.is_dir() else model_dir, trust_remote_code=False)
    except Exception as error:  # Damaged files and failed downloads come as many classes.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        fix = "" if folder.is_dir() else " Name a folder, or for a gated model log in with `hf auth login`."
        raise UserError(f"model_dir={model_dir} cannot be loaded as a tokenizer: {reason}.{fix}") from None


def _open_ours(folder: Path) -> Any:
    from babylm.tokenization.loading import load_tokenizer

    return load_tokenizer(folder)


def tokenizer_fingerprint(tokenizer: Any) -> str:
    folder = Path(tokenizer.name_or_path or "no folder")
    parts = description(tokenizer)
    if parts is None and folder.is_dir():
        files = [path for path in folder.iterdir() if path.is_file() and path.stat().st_size < 1 << 26]
        parts = {path.name: file_digest(path) for path in files}
    options = getattr(tokenizer, "split_special_tokens", False)
    return fingerprint(type(tokenizer).__name__, parts or tokenizer.get_vocab(), options)


def is_llama_2(tokenizer: Any) -> bool:
    """By the id of its space, since a folder can have any name and many models use its class."""
    return tokenizer.get_vocab().get("▁") == 29871


def check_response_token(tokenizer: Any, token_id: int | None) -> None:
    if token_id is None:
        return
    vocabulary = tokenizer.get_vocab()
    token = next((text for text, number in vocabulary.items() if number == token_id), None)
    spaces = [vocabulary[text] for text in ("▁", "Ġ", " ") if text in vocabulary]
    fix = f"Set it to null for none{f', or to {spaces[0]} for a space' if spaces else ''}."
    require(
        token is not None,
        f"response_init_token={token_id} is not one of the tokenizer's {len(vocabulary)} ids. {fix}",
    )
    if token_id not in spaces:
        warn(f"response_init_token={token_id} is {token!r} in this tokenizer, not a space. {fix}")
