"""Where the characters, words and lines of a text lie among its UTF-8 bytes and its tokens."""

import numpy as np

from babylm.data.store import LINE_START, WORD_COUNT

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
