"""Encodes a corpus with any tokenizer, whose tokens for a word may depend on the rest of the line."""

import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from babylm.console import warn
from babylm.data.store import WORD_COUNT, Encoded
from babylm.data.text_layout import TextLayout, as_marks
from babylm.tokenization import blocks as blocking
from babylm.tokenization.segmenter import Segmenter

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
