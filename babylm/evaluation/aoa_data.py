"""Reads the words whose age of acquisition is known: contexts for the model, and children's shares by month."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from babylm.cache import fingerprint
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.corpus.records import read_records
from babylm.corpus.unusable import UnusableRows
from babylm.errors import UserError, require
from babylm.evaluation.reading_tables import as_number

CONTEXTS, CHILDREN = "cdi_childes.json", "cdi_human.csv"
MONTHS = tuple(range(16, 31))


@dataclass(frozen=True)
class AoaTask:
    kind: ClassVar[str] = "aoa"
    name: ClassVar[str] = "aoa"
    folder: str
    path: Path
    contexts: dict[str, list[str]]
    # The share of children who say a word at each of MONTHS, with NaN for a blank.
    children: dict[str, list[float]]
    commit: str | None = None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.kind, list(self.contexts.items()), self.children)

    @property
    def size(self) -> int:
        return sum(map(len, self.contexts.values()))

    def __str__(self) -> str:
        bare = sum(not own for own in self.contexts.values())
        without = f"; {bare:,} have none" if bare else ""
        return f"aoa in {self.folder} ({len(self.contexts):,} words in {self.size:,} contexts{without})"


def aoa_file(folder: Path, name: str) -> Path:
    """The file, or its compressed form if only that is there."""
    return next((path for end in ("", ".gz", ".xz", ".bz2") if (path := folder / (name + end)).exists()), folder / name)


def read_aoa(folder: Path, options: ReadOptions) -> AoaTask:
    path = aoa_file(folder, CONTEXTS)
    contexts, children = _contexts(path, options), _children(aoa_file(folder, CHILDREN), options)
    require(any(contexts.get(word) for word in children), f"{path} has no context for any word of {CHILDREN}.")
    return AoaTask(folder.resolve().name, path, contexts, children)


def _contexts(path: Path, options: ReadOptions) -> dict[str, list[str]]:
    try:
        content = json.loads("\n".join(read_lines(path, options)))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno} is not valid JSON ({error.msg}). It may be cut off.") from None
    form = 'It maps each word to a list such as [{"context": "The cow jumped over the"}].'
    require(isinstance(content, dict) and content, f"{path} holds no words. {form}")
    for word, entries in content.items():
        require(
            word.strip()
            and isinstance(entries, list)
            and all(isinstance(entry, dict) and isinstance(entry.get("context"), str) for entry in entries),
            f"{path}: the word {word!r} lacks a context. {form}",
        )
    return {word: [entry["context"] for entry in entries] for word, entries in content.items()}


def _children(path: Path, options: ReadOptions) -> dict[str, list[float]]:
    unusable = UnusableRows(path)
    children: dict[str, list[float]] = {}
    for line, row in read_records(path, ["word", *map(str, MONTHS)], options, unusable=unusable):
        shares = [as_number(row[str(month)]) for month in MONTHS]
        if any(share is None or not (math.isnan(share) or 0 <= share <= 1) for share in shares):
            unusable.add(line, ": a share of children is a number from 0 to 1, such as 0.25, or blank.")
        # Of a word with two senses, the challenge takes the first.
        children.setdefault(str(row["word"]).strip(), [math.nan if share is None else share for share in shares])
    unusable.refuse()
    return children
