"""Minimal pairs in text files without a header: Zorro's and those of CLAMS."""

import re
from pathlib import Path

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError, require
from babylm.evaluation.formats import Columns, Item

_LABELLED = re.compile(r"(?i)(true|false)\t(.+)")
# Zorro's sentences are in lower case, with their punctuation spaced off.
_OF_ZORRO = re.compile(r"[^A-Z]+ [.?!]")


def _lines(path: Path, options: ReadOptions) -> list[tuple[int, str]]:
    return [(number, line) for number, line in enumerate(map(str.strip, read_lines(path, options))) if line]


def _mostly(pattern: re.Pattern[str], lines: list[tuple[int, str]]) -> bool:
    return sum(bool(pattern.fullmatch(line)) for _, line in lines) > len(lines) / 2


def holds_line_pairs(path: Path, options: ReadOptions, columns: Columns) -> bool:
    """Whether a file among the tasks is one. Other text, such as a README, may lie there too."""
    if path.suffix.lower() != ".txt" or path.stem.upper() in ("README", "LICENSE"):
        return False
    try:
        lines = _lines(path, options)
    except UserError:
        return columns.first is not None
    return columns.first is not None or _mostly(_LABELLED, lines) or _mostly(_OF_ZORRO, lines)


def read_line_pairs(path: Path, options: ReadOptions, columns: Columns) -> list[Item]:
    lines = _lines(path, options)
    require(lines, f"{path} holds no items. Fill it or remove it.")
    if is_labelled := _mostly(_LABELLED, lines):
        for place, (number, line) in enumerate(lines):
            wanted, match = ("True", "False")[place % 2], _LABELLED.fullmatch(line)
            require(
                match and match[1].lower() == wanted.lower(),
                f"{path}, line {number + 1} should be {wanted}, a tab and a sentence: good and bad take turns.",
            )
        lines = [(number, line.partition("\t")[2].strip()) for number, line in lines]
    first = "good" if is_labelled else columns.first or ("bad" if _mostly(_OF_ZORRO, lines) else None)
    require(
        first,
        f"{path} has no header. If it has pairs on alternate lines, say which comes first, with "
        "eval_columns.first=good or bad. For the surprisal of its words, give it as surprisal=.",
    )
    require(len(lines) % 2 == 0, f"{path} has {len(lines):,} sentences, so one of them lacks its partner.")
    items = []
    for (number, one), (_, other) in zip(lines[::2], lines[1::2], strict=True):
        pair = (one, other) if first == "good" else (other, one)
        given = dict(zip(("sentence_good", "sentence_bad"), pair, strict=True))
        items.append(Item(path, number, pair, pair, path.stem, path.stem.partition("-")[0], columns=given))
    return items
