"""Turns a corpus into tokens: word by word for our BPE, and line by line for any other tokenizer."""

import itertools
from array import array
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from babylm.console import warn
from babylm.data.store import LINE_START, WORD_COUNT, Encoded
from babylm.tokenization import blocks as blocking
from babylm.tokenization.bpe import line_splitter, unit_splitter
from babylm.tokenization.segmenter import Segmenter

# Where the characters, words and lines of a text lie among its UTF-8 bytes and its tokens.

# What str.split takes for white space. U+3000 is the last, so one more entry answers for all the rest.
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])


class TextLayout:
    """`byte_offsets` is int [characters + 1]. `inside_word` says that the text starts in mid-word."""

    def __init__(self, text: str, inside_word: bool = False) -> None:
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        if text.isascii():
            self.byte_offsets = np.arange(len(text) + 1)
        else:
            raw = np.frombuffer(text.encode() + b" ", np.uint8)
            self.byte_offsets = np.flatnonzero(raw & 0xC0 != 0x80)
        is_space = _IS_SPACE.take(codes, mode="clip")
        starts = np.flatnonzero(~is_space & np.append(not inside_word, is_space[:-1]))
        # A word begins with its space, even where that is a token of its own.
        self._word_starts = self.byte_offsets[starts - ((codes[starts - 1] == ord(" ")) & (starts > 0))]

    def words_per_token(self, widths: np.ndarray) -> np.ndarray:
        """How many words begin in each token, given widths that sum to the text's bytes."""
        return np.bincount(tokens_at(self._word_starts, widths), minlength=len(widths))


def tokens_at(byte_offsets: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The index of the token that holds each of these bytes."""
    return np.repeat(np.arange(len(widths), dtype=np.int32), widths)[byte_offsets]


def as_marks(words: np.ndarray, line_starts: np.ndarray) -> np.ndarray:
    marks = np.minimum(words, WORD_COUNT).astype(np.uint8)
    marks[line_starts] |= LINE_START
    return marks


# Encodes a corpus with our BPE by looking words up: each distinct one is segmented and encoded once.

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


# Encodes a corpus with any tokenizer, whose tokens for a word may depend on the rest of the line.

_MAX_WIDTH = 255
_MARGIN_CHARS = 1024


class _Stretch(NamedTuple):
    """A line after a space for its line break, or a part of a long one. `ends` are offsets into `text`."""

    text: str
    tokens: list[int]
    ends: list[int]
    starts_line: bool = True


class LineEncoder:
    def __init__(self, backend: Tokenizer, segmenter: Segmenter | None) -> None:
        self._backend = backend
        if segmenter:
            segmenter.attach(backend)

    def encode(self, lines: Iterable[str]) -> Iterator[Encoded]:
        dropped = 0
        for is_long, group in itertools.groupby(lines, lambda line: len(line) > blocking.BLOCK_CHARS):
            if is_long:
                for line in group:
                    dropped += not (yield from self._encode_long(line))
                continue
            for block in blocking.blocks(group):
                encodings = self._backend.encode_batch(block.lines, add_special_tokens=False)
                stretches = [
                    _Stretch(f" {line}", encoding.ids, [end + 1 for _, end in encoding.offsets])
                    for line, encoding in zip(block.lines, encodings, strict=True)
                    if len(encoding)
                ]
                dropped += len(block.lines) - len(stretches)
                if stretches:
                    yield _measure(stretches)
        if dropped:
            warn(f"{dropped:,} lines are left out, because the tokenizer has no token for anything in them.")

    def _encode_long(self, line: str) -> Generator[Encoded, None, bool]:
        """Encode windows with a margin of text on both sides, and keep the tokens that end inside them.

        Returns whether the line has any token.
        """
        done, pending, inside_word = 0, None, False
        for start in range(0, len(line), blocking.BLOCK_CHARS):
            left, stop = max(0, start - _MARGIN_CHARS), start + blocking.BLOCK_CHARS
            encoding = self._backend.encode(line[left : stop + _MARGIN_CHARS], add_special_tokens=False)
            ends = np.array([end for _, end in encoding.offsets], np.int64) + left
            inside = ((ends > start) | (start == 0)) & (ends <= stop)
            if not inside.any():
                continue
            if pending:
                yield _measure([pending], inside_word)
                inside_word = not pending.text[-1].isspace()
            lead, end = "" if pending else " ", int(ends[inside].max())
            tokens = np.array(encoding.ids)[inside].tolist()
            pending = _Stretch(lead + line[done:end], tokens, (ends[inside] - done + len(lead)).tolist(), not pending)
            done = end
        if pending:
            yield _measure([pending._replace(text=pending.text + line[done:])], inside_word)
        return pending is not None


def _measure(stretches: list[_Stretch], inside_word: bool = False) -> Encoded:
    """Give each token the text since the token before it, and a stretch's last token all that is left."""
    layout = TextLayout("".join(stretch.text for stretch in stretches), inside_word)
    text_starts = np.cumsum([0, *(len(stretch.text) for stretch in stretches)])
    starts = np.cumsum([0, *(len(stretch.tokens) for stretch in stretches)])
    ends = np.concatenate([stretch.ends for stretch in stretches]) + np.repeat(text_starts[:-1], np.diff(starts))
    ends[starts[1:] - 1] = text_starts[1:]
    widths = np.diff(layout.byte_offsets[np.maximum.accumulate(ends)], prepend=0)
    words = layout.words_per_token(widths)
    for values, limit in [(widths, _MAX_WIDTH), (words, WORD_COUNT)]:
        for index in np.unique(np.searchsorted(starts, np.flatnonzero(values > limit), side="right")):
            _spread(values[starts[index - 1] : starts[index]], limit)
    marks = as_marks(words, starts[:-1][[stretch.starts_line for stretch in stretches]])
    return Encoded(np.concatenate([stretch.tokens for stretch in stretches]), marks, widths)


def _spread(values: np.ndarray, limit: int) -> None:
    """An unknown token can stand for more than a byte can count. Others take the rest, if they have room."""
    excess = np.maximum(values - limit, 0).sum()
    np.minimum(values, limit, out=values)
    values += np.diff(np.minimum(np.cumsum(limit - values), excess), prepend=0)


# Encodes text by looking its words up, so that each distinct one is tokenized only once.


class WordTable:
    """Keeps an entry of `dtype` for each token. Starts again beyond `max_words`, or 16 times as many entries."""

    def __init__(self, dtype: np.dtype, max_words: int) -> None:
        self._dtype, self._max_words = dtype, max_words
        self._numbers: dict[str, int] = {}
        # Word k has the bytes from _offsets[k] to _offsets[k + 1].
        self._offsets, self._entries = array("q", [0]), bytearray()

    def encode(
        self, text: np.ndarray, cuts: np.ndarray, tokenize: Callable[[list[str]], tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The entries of the words between the offsets `cuts` of UTF-8 bytes, and the cuts' places among them.

        `tokenize` gives the entries of new words, and the place at which each word's end.
        """
        size = self._dtype.itemsize
        if len(self._numbers) > self._max_words or len(self._entries) > 16 * self._max_words * size:
            self._numbers, self._offsets, self._entries = {}, array("q", [0]), bytearray()
        # Arrow finds the distinct words, so that only those become Python strings.
        coded = _view(pa.string(), len(cuts) - 1, cuts.astype(np.int32, copy=False), text).dictionary_encode()
        words = coded.dictionary.to_pylist()
        numbers = np.fromiter(map(self._numbers.get, words, repeat(-1)), np.int64, len(words))
        if new := [words[place] for place in np.flatnonzero(numbers < 0).tolist()]:
            entries, ends = tokenize(new)
            self._offsets.extend((ends * size + len(self._entries)).tolist())
            self._entries += entries.tobytes()
            numbers[numbers < 0] = fresh = range(len(self._numbers), len(self._numbers) + len(new))
            self._numbers.update(zip(new, fresh, strict=True))
        table = _view(pa.large_binary(), len(self._numbers), self._offsets, self._entries)
        _, offsets, content = table.take(_view(pa.int64(), len(words), numbers)).take(coded.indices).buffers()
        places = np.frombuffer(offsets, np.int64, len(cuts)) // size
        return np.frombuffer(content, self._dtype, places[-1]), places


def _view(kind: pa.DataType, length: int, *buffers: object) -> pa.Array:
    """Not pa.array, which imports pandas."""
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])
