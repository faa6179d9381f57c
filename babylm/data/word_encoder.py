"""Encodes a corpus with our BPE by looking words up: each distinct one is segmented and encoded once."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from babylm.data.store import Encoded
from babylm.data.text_layout import TextLayout, as_marks, tokens_at
from babylm.data.word_table import WordTable
from babylm.tokenization import blocks as blocking
from babylm.tokenization.bpe import line_splitter, unit_splitter
from babylm.tokenization.segmenter import Segmenter

_MAX_WORDS = 1_000_000
_ENTRY = np.dtype([("token", np.uint32), ("width", np.uint8)])


def _byte_ends(texts: list[str]) -> np.ndarray:
    return np.cumsum(np.fromiter(map(len, map(str.encode, texts)), np.int64))


def encodes_by_word(backend: Tokenizer) -> bool:
    """Whether it is built like our BPE, whose tokens for a word do not depend on the words around it."""
    return (
        backend.normalizer is None
        and backend.pre_tokenizer is not None
        and backend.pre_tokenizer.__getstate__() == line_splitter().__getstate__()
        and all(token.special for token in backend.get_added_tokens_decoder().values())
    )


class WordEncoder:
    """A "word" here is a space and all that follows up to the next one."""

    def __init__(self, backend: Tokenizer, segmenter: Segmenter | None) -> None:
        self._backend = Tokenizer(backend.model)
        self._backend.pre_tokenizer = unit_splitter()
        self._parts = segmenter.parts if segmenter else lambda text: [text]
        self._gap = int(segmenter is not None and segmenter.boundary == "space")
        self._token_bytes = np.zeros(backend.get_vocab_size(), np.uint8)
        for token, id_ in backend.get_vocab().items():
            self._token_bytes[id_] = len(token)
        self._table = WordTable(_ENTRY, _MAX_WORDS)

    def encode(self, lines: Iterable[str]) -> Iterator[Encoded]:
        for block in blocking.blocks(lines):
            if len(block.lines[0]) > blocking.BLOCK_CHARS:
                yield from self._encode_giant(block)
            else:
                yield self._encode_block(block)

    def _encode_block(self, block: blocking.Block) -> Encoded:
        text = " " + " ".join(block.lines)
        raw = np.frombuffer(f"{text} ".encode(), np.uint8)
        entries, _ = self._table.encode(raw, np.flatnonzero(raw == ord(" ")), self._tokenize)
        widths = entries["width"].copy()

        layout = TextLayout(text)
        line_sizes = np.fromiter(map(len, block.lines), np.int64) + 1
        line_offsets = layout.byte_offsets[np.cumsum(line_sizes) - line_sizes][int(block.continued) :]
        marks = as_marks(layout.words_per_token(widths), tokens_at(line_offsets, widths))
        return Encoded(entries["token"].copy(), marks, widths)

    def _tokenize(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Encode new words as one text, and tell their tokens apart by their bytes."""
        parts = self._parts("".join(words))
        # In groups, which the library shares out among its threads.
        groups = [parts[start : start + 32] for start in range(0, len(parts), 32)]
        encodings = self._backend.encode_batch_fast(groups, is_pretokenized=True)
        tokens = np.array([id_ for encoding in encodings for id_ in encoding.ids], np.uint32)
        widths = self._token_bytes[tokens]
        if self._gap:
            widths[tokens_at(_byte_ends(parts)[:-1], widths)] -= 1
        ends = np.searchsorted(np.cumsum(widths, dtype=np.int64), _byte_ends(words)) + 1
        return np.rec.fromarrays([tokens, widths], dtype=_ENTRY), ends

    def _encode_giant(self, block: blocking.Block) -> Iterator[Encoded]:
        """A word larger than a block, a window at a time."""
        starts_line, inside_word = not block.continued, False
        for index, part in enumerate(self._parts(f" {block.lines[0]}")):
            gap = self._gap if index else 0
            for window, tokens in self._windows(part):
                widths = self._token_bytes[tokens]
                widths[0] -= gap
                words = TextLayout(window[gap:], inside_word).words_per_token(widths)
                yield Encoded(np.array(tokens), as_marks(words, np.arange(int(starts_line))), widths)
                starts_line, inside_word, gap = False, not window[-1].isspace(), 0

    def _windows(self, text: str) -> Iterator[tuple[str, list[int]]]:
        start = 0
        while start < len(text):
            window = text[start : start + blocking.BLOCK_CHARS]
            encoding: Any = self._backend.encode(window, add_special_tokens=False)
            tokens = encoding.ids
            if start + len(window) < len(text):
                # The last units may have been cut short, or be read otherwise with what follows them.
                unit = encoding.token_to_word(len(tokens) - 1) - 2
                window = window[: encoding.word_to_chars(unit)[0]]
                tokens = tokens[: encoding.word_to_tokens(unit)[0]]
            yield window, tokens
            start += len(window)
