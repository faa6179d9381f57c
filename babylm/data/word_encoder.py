"""Encodes a corpus with our BPE by looking words up: each distinct one is segmented and encoded once."""

import itertools
from array import array
from collections.abc import Iterable, Iterator

import numpy as np
from tokenizers import Tokenizer

from babylm.data.store import Encoded
from babylm.data.text_layout import TextLayout, as_marks
from babylm.tokenization import blocks as blocking
from babylm.tokenization.bpe import line_splitter, unit_splitter
from babylm.tokenization.segmenter import Segmenter

_MAX_WORDS = 1_000_000
_MAX_TOKENS = 16_000_000


class _Numbering(dict[str, int]):
    def __missing__(self, word: str) -> int:
        self[word] = number = len(self)
        return number


def encodes_by_word(backend: Tokenizer) -> bool:
    """Whether it is built like our BPE, whose tokens for a word do not depend on the words around it."""
    return (
        backend.normalizer is None
        and backend.pre_tokenizer is not None
        and backend.pre_tokenizer.__getstate__() == line_splitter().__getstate__()
        and all(token.special for token in backend.get_added_tokens_decoder().values())
    )


class WordEncoder:
    """A "word" here is what stands between two spaces. Its tokens cover it and the space before it."""

    def __init__(self, backend: Tokenizer, segmenter: Segmenter | None) -> None:
        self._backend = Tokenizer(backend.model)
        self._backend.pre_tokenizer = unit_splitter()
        self._parts = segmenter.parts if segmenter else lambda text: [text]
        self._gap = int(segmenter is not None and segmenter.boundary == "space")
        self._token_bytes = np.zeros(backend.get_vocab_size(), np.uint8)
        for token, id_ in backend.get_vocab().items():
            self._token_bytes[id_] = len(token)
        self._forget()

    def _forget(self) -> None:
        self._numbers = _Numbering()
        # Word k has the entries from _starts[k] to _starts[k + 1] of the other two.
        self._starts, self._tokens, self._widths = array("q", [0]), array("I"), array("B")

    def encode(self, lines: Iterable[str]) -> Iterator[Encoded]:
        for block in blocking.blocks(lines):
            if len(block.lines[0]) > blocking.BLOCK_CHARS:
                yield from self._encode_giant(block)
            else:
                yield self._encode_block(block)

    def _encode_block(self, block: blocking.Block) -> Encoded:
        if len(self._numbers) > _MAX_WORDS or len(self._tokens) > _MAX_TOKENS:
            self._forget()
        text, known = " ".join(block.lines), len(self._numbers)
        words = text.split(" ")
        numbers = np.fromiter(map(self._numbers.__getitem__, words), np.int64, len(words))
        self._learn(list(itertools.islice(reversed(self._numbers), len(self._numbers) - known))[::-1])

        starts = np.frombuffer(self._starts, np.int64)
        lengths = starts[numbers + 1] - starts[numbers]
        places = np.cumsum(lengths) - lengths
        entries = np.repeat(starts[numbers] - places, lengths) + np.arange(lengths.sum())
        widths = np.frombuffer(self._widths, np.uint8)[entries]
        first_words = np.cumsum([0, *(line.count(" ") + 1 for line in block.lines[:-1])])
        line_starts = places[first_words[int(block.continued) :]]
        marks = as_marks(TextLayout(f" {text}").words_per_token(widths), line_starts)
        return Encoded(np.frombuffer(self._tokens, np.uint32)[entries], marks, widths)

    def _learn(self, words: list[str]) -> None:
        parts_of_words = [self._parts(f" {word}") for word in words]
        parts = list(dict.fromkeys(itertools.chain.from_iterable(parts_of_words)))
        encodings = self._backend.encode_batch_fast(parts, add_special_tokens=False)
        ids = {part: encoding.ids for part, encoding in zip(parts, encodings, strict=True)}
        tokens: list[int] = []
        after_cut = []
        for first, *others in parts_of_words:
            tokens += ids[first]
            for part in others:
                after_cut.append(len(tokens))
                tokens += ids[part]
            self._starts.append(len(self._tokens) + len(tokens))
        widths = self._token_bytes[tokens]
        widths[after_cut] -= self._gap
        self._tokens.extend(tokens)
        self._widths.frombytes(widths.tobytes())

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
            encoding = self._backend.encode(window, add_special_tokens=False)
            tokens = encoding.ids
            if start + len(window) < len(text):
                # The last units may have been cut short, or be read otherwise with what follows them.
                unit = encoding.token_to_word(len(tokens) - 1) - 2
                window = window[: encoding.word_to_chars(unit)[0]]
                tokens = tokens[: encoding.word_to_tokens(unit)[0]]
            yield window, tokens
            start += len(window)
