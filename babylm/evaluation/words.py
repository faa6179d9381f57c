"""Words as stretches of a text, and how a tokenizer marks where one begins."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from babylm.console import caution

_SPACE_MARKS = ("Ġ", "▁", " ")


class Word(NamedTuple):
    """Characters `start` to `end` of `text`: a word, a region or a whole sentence."""

    text: str
    start: int
    end: int

    @property
    def spelling(self) -> str:
        return self.text[self.start : self.end]

    @property
    def context(self) -> str:
        return self.text[: self.start].removesuffix(" ")

    @property
    def with_space(self) -> int:
        """Where the white space before it begins, which belongs to it."""
        start = self.start
        while start and self.text[start - 1].isspace():
            start -= 1
        return start


def words_in(text: str, start: int = 0) -> list[Word]:
    """Words lie between spaces, punctuation included."""
    return [Word(text, *match.span()) for match in re.compile(r"\S+").finditer(text, start)]


def after(context: str, word: str) -> Word:
    text = f"{context} {word}" if context else word
    return Word(text, len(text) - len(word), len(text))


def joined(parts: Sequence[str]) -> list[Word]:
    """The parts of one text, with a space between those that are not empty."""
    text, start, words = " ".join(filter(None, parts)), 0, []
    for part in parts:
        words.append(Word(text, start, start + len(part)) if part else Word(text, 0, 0))
        start += len(part) + bool(part)
    return words


def word_starters(tokenizer: Any) -> np.ndarray | None:
    """The ids of the tokens that end a word by following it: those that begin the next, and the end of the text.

    None for a tokenizer that marks the ends of words or has only whole ones, and so needs no correction.
    """
    vocabulary: dict[str, int] = tokenizer.get_vocab()
    if getattr(getattr(tokenizer, "segmenter", None), "boundary", None) == "space":
        caution("this tokenizer puts a space at each cut, so word_boundary takes a morph's start for a word's.")
    if inner := getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None):
        return np.array([index for token, index in vocabulary.items() if not token.startswith(inner)])
    spaced = tokenizer.convert_ids_to_tokens(tokenizer("a a", add_special_tokens=False)["input_ids"])
    mark = next((mark for mark in _SPACE_MARKS if any(token.startswith(mark) for token in spaced)), None)
    if mark is None:
        return None
    marked = [index for token, index in vocabulary.items() if token.startswith(mark)]
    return np.array(marked + [tokenizer.eos_token_id] * (tokenizer.eos_token_id is not None))
