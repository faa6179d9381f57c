"""Tables of words and their morphs: to segment by, or to score a tokenizer's cuts against."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from babylm.console import caution
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.corpus.tables import UnusableRows
from babylm.errors import require
from babylm.tokenization.folder import read_parts

_BETWEEN_MORPHS = re.compile(r"(?:@@|[\s+|·])+")
_EXAMPLE = "Each line needs a word and its morphs, as in: walked,walk ed"

Segmentation = tuple[str, list[int]]


def read_segmentations(path: Path, key: str, encoding: str | None = None, encoding_key: str = "") -> list[Segmentation]:
    """Each word of the first column, with the places at which the second cuts it. A header is optional."""
    require(path.is_file(), f"{key}={path}: there is no such file.")
    lines = enumerate(read_lines(path, ReadOptions(encoding, encoding_key=encoding_key or key)), 1)
    rows = [(n, line) for n, line in lines if line.strip(' \t,;"') and not re.match('#|"?sep=', line.lstrip())]
    delimiter = max("\t,;", key=lambda mark: sum(mark in line for _, line in rows))
    found, unspelt, unusable = list[Segmentation](), list[int](), UnusableRows(path)
    for number, line in rows:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if len(cells) < 2 or not (cells[0] and cells[1]):
            unusable.add(number, f" has no word and morphs: {line.strip()[:40]!r}. {_EXAMPLE}")
            continue
        word, morphs = cells[0], _BETWEEN_MORPHS.split(cells[1] if "-" in cells[0] else cells[1].replace("-", " "))
        if "".join(morphs).lower() == word.lower():
            found.append((word, sorted(set(accumulate(map(len, morphs))) - {0, len(word)})))
        elif found or unspelt or word.lower() not in ("word", "words"):
            unspelt.append(number)
    unusable.refuse()
    require(
        any(cuts for _, cuts in found), f"{key}={path} has no row that cuts its first column into morphs. {_EXAMPLE}"
    )
    if unspelt:
        caution(
            f"{key}: {len(unspelt):,} of {len(unspelt) + len(found):,} rows are left out, because their morphs do not "
            f"spell the word. The first is line {unspelt[0]} of {path}."
        )
    return found


class Agreement(NamedTuple):
    words: int
    right: int
    made: int
    wanted: int

    @property
    def f1(self) -> float:
        return 2 * self.right / max(1, self.made + self.wanted)

    @property
    def detail(self) -> str:
        shares = f"precision {self.right / max(1, self.made):.1%}, recall {self.right / max(1, self.wanted):.1%}"
        return f"{shares}; {self.words:,} words, {self.wanted:,} boundaries"

    def __str__(self) -> str:
        return f"{self.f1:.1%} ({self.detail})"


def agreement(gold: Sequence[Segmentation], cuts: Callable[[str], Iterable[int]]) -> Agreement:
    pairs = [(set(cuts(word)) - {0}, set(wanted)) for word, wanted in gold]
    made, wanted = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    return Agreement(len(pairs), sum(len(found & right) for found, right in pairs), made, wanted)


def token_starts(tokenizer_folder: Path) -> Callable[[str], Iterable[int]]:
    backend, segmenter = read_parts(tokenizer_folder)
    if segmenter:
        segmenter.attach(backend)
    return lambda word: (start for start, _ in backend.encode(word, add_special_tokens=False).offsets)
