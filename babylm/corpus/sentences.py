"""Cuts lines into sentences. A line's end always ends one, so a sentence that is wrapped comes in parts."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

_SHORT_FORMS = ("Mr", "Mrs", "Ms", "Dr", "St", "Prof", "vs", r"e\.g", r"i\.e", "[A-Z]")
_CLOSING = r"""(?:["')\]]|\xe2\x80[\x99\x9d])*"""
# On UTF-8 bytes. After a mark that is attached to its word, a small letter goes on with the sentence.
_END = re.compile(
    (
        r"[.?!](?=[^\n])"
        + "".join(rf"(?<!\b{form}\.)" for form in _SHORT_FORMS)
        + rf"(?:(?<= .){_CLOSING}(?= +[^ .?!])|{_CLOSING}(?= +[^ a-z.?!]))"
    ).encode()
)
_UNSPACED_END = re.compile(rf"(?:\xe3\x80\x82|\xef\xbc[\x81\x9f])+(?:{_CLOSING}|\xe3\x80[\x8d\x8f])(?=[^\n])".encode())
_BREAK = ord("\n")


class Sentences:
    """Those of some lines. Offsets count UTF-8 bytes, with one more before each line, as a token store does."""

    def __init__(self, lines: Sequence[str]) -> None:
        data = ("\n" + "\n".join(lines)).encode()
        self._raw = np.frombuffer(data, np.uint8)
        self.line_starts = np.flatnonzero(self._raw == _BREAK)
        self._spaced = np.array([match.end() for match in _END.finditer(data)], np.int64)
        has_unspaced = b"\xe3\x80\x82" in data or b"\xef\xbc" in data
        self._unspaced = np.array([m.end() for m in _UNSPACED_END.finditer(data)] if has_unspaced else [], np.int64)
        # Where each begins, with the space before it.
        self.starts = np.sort(np.concatenate([self.line_starts, self._spaced, self._unspaced]))

    @cached_property
    def texts(self) -> list[str]:
        raw = self._raw.copy()
        raw[self._spaced] = _BREAK
        text = np.insert(raw, self._unspaced, _BREAK).tobytes().decode()
        return [part.lstrip() for part in text[1:].split("\n")] if "\n " in text else text[1:].split("\n")

    @cached_property
    def is_open(self) -> np.ndarray:
        """Whether each lacks a final mark, so that the next line may go on with it."""
        ends = np.append(self.starts[1:], len(self._raw))

        def is_at(back: int, signs: bytes) -> np.ndarray:
            return np.isin(self._raw.take(ends - back, mode="clip"), list(signs))

        is_quoted = (is_at(1, b"\"')]") & is_at(2, b".?!")) | (is_at(3, b"\xe2") & is_at(4, b".?!"))
        is_unspaced = (is_at(3, b"\xe3") & is_at(2, b"\x80")) | (is_at(3, b"\xef") & is_at(1, b"\x81\x9f"))
        return ~(is_at(1, b".?!") | is_quoted | is_unspaced)


def sentence_starts(text: str) -> list[int]:
    """In characters, for one text. Each but the first begins with the space before it."""
    data = text.encode()
    return [len(data[: max(0, start - 1)].decode()) for start in Sentences([text]).starts.tolist()]
