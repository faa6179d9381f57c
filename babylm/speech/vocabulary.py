"""One side's symbols, and the way from text to them and back."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from babylm.files import read_json, write_json

# The ids that every vocabulary starts with, as in fairseq, and the spelling of language tags.

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

_TAG = re.compile(r"<lang:(.+)>")


def tag_of(language: str) -> str:
    return f"<lang:{language}>"


def language_of(symbol: str) -> str | None:
    """The language that a tag names; None for any other symbol."""
    return match[1] if (match := _TAG.fullmatch(symbol)) else None


def spelt_as_in(known: Sequence[str], language: str) -> str:
    """The one of `known` that is `language`, or else `language`. Case means nothing in a language code (BCP 47)."""

    def folded(code: str) -> str:
        return code.lower().replace("_", "-")

    return language if language in known else next((x for x in known if folded(x) == folded(language)), language)


def join_symbols(symbols: list[str], pieces: bool) -> str:
    """Text from SentencePiece's pieces, or else from words whose parts end in `@@`."""
    if pieces:
        return "".join(symbols).replace("▁", " ").strip()
    return " ".join(symbols).replace("@@ ", "").removesuffix("@@")


Splitting = Literal["bpe", "sentencepiece", "words"]
_SPLITTER_FILES = {"bpe": "tokenizer.json", "sentencepiece": "sentencepiece.model"}


class Vocabulary:
    """`splitter` is the content of a tokenizer.json or of a SentencePiece model; words need none."""

    def __init__(self, symbols: Sequence[str], splitting: Splitting = "words", splitter: bytes = b"") -> None:
        self.symbols, self.splitting, self._splitter = list(symbols), splitting, splitter
        self._ids = {symbol: i for i, symbol in enumerate(symbols)}
        self.tag_ids = [i for i, symbol in enumerate(symbols) if language_of(symbol)]
        # Text that spells a special symbol or a tag must not act as one.
        self._text_ids = {s: i for s, i in self._ids.items() if s not in SPECIAL_SYMBOLS and not language_of(s)}
        self._has_pieces = any(symbol.startswith("▁") for symbol in symbols)
        if splitting == "bpe":
            self._bpe = Tokenizer.from_str(splitter.decode())
            self._bpe.encode_special_tokens = True
        elif splitting == "sentencepiece":
            self._sentencepiece = SentencePieceProcessor(model_proto=splitter)

    def with_tags(self, languages: Sequence[str]) -> "Vocabulary":
        """Tags that are missing go at the end, so that no id moves."""
        missing = [tag for tag in map(tag_of, languages) if tag not in self._ids]
        return Vocabulary(self.symbols + missing, self.splitting, self._splitter)

    def tag(self, language: str) -> int:
        return self._ids[tag_of(language)]

    def holds(self, dictionary: Sequence[str]) -> bool:
        """Whether text in the symbols of a fairseq dictionary can be taken over as it was split."""
        return self.splitting != "bpe" and all(s in self._ids or language_of(s) for s in dictionary)

    def ids_of(self, symbols: Sequence[str]) -> np.ndarray:
        return np.array([self._text_ids.get(symbol, UNK) for symbol in symbols], np.int32)

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Ids without `</s>`. Any run of white space counts as one space."""
        return [self.ids_of(self._split(" ".join(text.split()))) for text in texts]

    def _split(self, text: str) -> list[str]:
        if self.splitting == "bpe":
            return self._bpe.encode(text, add_special_tokens=False).tokens
        if self.splitting == "sentencepiece":
            return self._sentencepiece.encode(text, out_type=str)
        return text.split()

    def decode(self, ids: Sequence[int]) -> str:
        """Text on one line and without tabs, whatever the ids."""
        symbols = [self.symbols[i] for i in ids]
        if self.splitting == "bpe":
            text = self._bpe.decoder.decode(symbols)
        elif self.splitting == "sentencepiece":
            text = self._sentencepiece.decode_pieces(symbols).replace("▁", " ")
        else:
            text = join_symbols(symbols, self._has_pieces)
        return " ".join(text.split())

    def save(self, folder: Path) -> None:
        write_json(folder / "vocabulary.json", {"splitting": self.splitting, "symbols": self.symbols})
        if self.splitting in _SPLITTER_FILES:
            (folder / _SPLITTER_FILES[self.splitting]).write_bytes(self._splitter)

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        stored = read_json(folder / "vocabulary.json")
        name = _SPLITTER_FILES.get(stored["splitting"])
        return cls(stored["symbols"], stored["splitting"], (folder / name).read_bytes() if name else b"")
