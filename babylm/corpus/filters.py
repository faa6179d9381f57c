"""The group `filter`: which sentences of the training text are removed."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import ClassVar

import numpy as np
import regex

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.corpus.sentences import Sentences
from babylm.corpus.tables import record_form
from babylm.errors import UserError, require

_SECONDS = 2
# A line of at most so many characters may lie wholly inside a construction that begins above it and ends below.
_SHORT_LINE = 30


class Filter:
    """A subclass gives `matches`."""

    # If true, `matches` is also shown a line that has no final mark together with the next, and both go if they match.
    across_lines: ClassVar[bool] = False

    def matches(self, sentence: str) -> bool:
        raise NotImplementedError

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """`matches` for many."""
        return np.fromiter(map(bool, map(self.matches, texts)), bool, len(texts))

    def among(self, sentences: Sentences) -> np.ndarray:
        """Which of these neighbours match, alone or together."""
        texts = sentences.texts
        found = self.find(texts)
        if self.across_lines:
            goes_on = np.append(sentences.is_open[:-1] & ~found[:-1] & ~found[1:], False)
            pairs = np.flatnonzero(goes_on).tolist()
            triples = [
                i for i in np.flatnonzero(goes_on[:-1] & goes_on[1:]).tolist() if len(texts[i + 1]) <= _SHORT_LINE
            ]
            for size, firsts in [(2, pairs), (3, triples)]:
                firsts = (
                    [i for i in firsts if not found[i : i + size].any()] if found[1:][goes_on[:-1]].any() else firsts
                )
                hits = np.array(firsts, np.int64)[self.find([" ".join(texts[i : i + size]) for i in firsts])]
                found[hits[:, None] + np.arange(size)] = True
        return found

    def remark(self) -> str | None:
        """What the user should know once all text has been seen."""
        return None


class Pattern(Filter):
    """The sentences in which a regular expression is found."""

    across_lines = True

    def __init__(self, pattern: str) -> None:
        require("\b" not in pattern, r"filter.pattern has a backspace where \b was meant. In YAML, use single quotes.")
        try:
            self._pattern = regex.compile(pattern, regex.MULTILINE)
        except (regex.error, RecursionError, OverflowError) as error:
            raise UserError(f"filter.pattern={pattern} is not a regular expression: {error}.") from None
        # These would see beyond a sentence.
        self._looks_around = bool(re.search(r"\(\?<?[=!]|\\[AZzGK]", pattern))

    def matches(self, sentence: str) -> bool:
        try:
            return self._pattern.search(sentence, timeout=_SECONDS) is not None
        except TimeoutError:
            raise UserError(
                f"filter.pattern={self._pattern.pattern} was stopped after {_SECONDS} s on the sentence "
                f"{sentence[:80]!r}. It backtracks without end: avoid a repeat inside a repeat, as in (a+)+."
            ) from None

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """One search through all is several times faster. What that leaves in doubt is searched again by itself."""
        if self._looks_around or not texts:
            return super().find(texts)
        try:
            spans = [match.span() for match in self._pattern.finditer("\n".join(texts), timeout=_SECONDS)]
        except TimeoutError:
            return super().find(texts)
        ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
        first, last = np.searchsorted(ends, np.array(spans, np.int64).reshape(-1, 2).T, side="right")
        found = np.zeros(len(texts), bool)
        found[first[first == last]] = True
        for start, end in zip(first[first < last].tolist(), last[first < last].tolist(), strict=True):
            found[start : end + 1] = super().find(texts[start : end + 1])
        return found


class Listed(Filter):
    """The sentences of a file, one a line. Spaces and case do not count, since a parser may have changed them.

    A parser may also cut otherwise, so an entry is found wherever it begins and ends at a mark or at a line's end.
    """

    _KEY = 6
    _CUT = re.compile(r"""[.?!;:。？！]["'”’)\]]*""")

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self._path = Path(path).expanduser()
        require(not record_form(self._path), f"filter.path={path} is a table. Give plain text, a sentence a line.")
        options = ReadOptions(encoding, encoding_key="filter.encoding")
        self._entries = set(filter(None, map(_bare, read_lines(self._path, options))))
        require(self._entries, f"filter.path={path} holds no sentence.")
        self._seen: set[str] = set()
        self._lengths = defaultdict(set)
        for entry in self._entries:
            self._lengths[entry[: self._KEY]].add(len(entry))
        self._short = {len(entry) for entry in self._entries if len(entry) < self._KEY}

    def matches(self, sentence: str) -> bool:
        return _bare(sentence) in self._entries

    def among(self, sentences: Sentences) -> np.ndarray:
        parts = list(map(_bare, sentences.texts))
        text, ends = "".join(parts), list(accumulate(map(len, parts)))
        cuts = {0, *ends, *(match.end() for match in self._CUT.finditer(text))}
        found = np.zeros(len(parts), bool)
        for start in cuts:
            for length in (*self._lengths.get(text[start : start + self._KEY], ()), *self._short):
                if start + length in cuts and (entry := text[start : start + length]) in self._entries:
                    found[bisect_right(ends, start) : bisect_left(ends, start + length) + 1] = True
                    self._seen.add(entry)
        return found

    def remark(self) -> str | None:
        if not (missing := sorted(self._entries - self._seen)):
            return None
        return (
            f"{len(missing):,} of the {len(self._entries):,} sentences in {self._path.name} are not in the training "
            f"text, such as {missing[0][:60]!r}. They may be held out or outside the sample, or be spelt otherwise."
        )


def _bare(text: str) -> str:
    return "".join(text.casefold().split())


def pattern_or_listed(pattern: str | None = None, path: str | None = None, encoding: str | None = None) -> Filter:
    """What `filter=random` is the control for."""
    require(
        (pattern is None) != (path is None),
        "filter=random removes as much as another filter would, so it needs either filter.pattern or filter.path.",
    )
    return Pattern(pattern) if pattern is not None else Listed(str(path), encoding)
