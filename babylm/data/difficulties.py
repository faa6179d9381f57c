"""The options of the `curriculum` group that need only the text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ImportString

from babylm.console import note
from babylm.corpus.documents import Column, annotate
from babylm.corpus.files import goes_by, listed, named
from babylm.corpus.sources import Source
from babylm.data.curriculum import Curriculum, Units
from babylm.errors import UserError, require

# CLIMB's order, under the names of each year's official files.
_FROM_SPEECH_TO_BOOKS = (
    ("*childes*",),
    ("bnc*", "switchboard*"),
    ("*subtitles*", "qed"),
    ("cbt", "children*"),
    ("simple*wiki*",),
    ("wikipedia", "gutenberg*"),
)


class Length(Curriculum):
    """The mean number of tokens in a unit's lines or, of a document, its whole number."""

    def difficulty(self, units: Units) -> np.ndarray:
        return units.tokens if self.unit == "document" else units.tokens / np.diff(units.lines)


class Rarity(Curriculum):
    """The mean of −ln of each token's share of the training text."""

    def difficulty(self, units: Units) -> np.ndarray:
        counts = units.store.counts
        return units.mean_over_tokens(-np.log(np.maximum(counts, 1) / counts.sum()))


@dataclass(frozen=True, kw_only=True)
class _ByDocument(Curriculum):
    unit: Literal["line", "passage", "document"] = "document"

    def idle_settings(self) -> dict[str, str]:
        finer = {} if self.unit == "document" else {"unit": "all lines of a document have the same difficulty"}
        return super().idle_settings() | finer


@dataclass(frozen=True, kw_only=True)
class Sources(_ByDocument):
    """The place of a source in `sources`, from 0. Those in an inner list share one, and the unnamed come last."""

    sources: list[str | list[str]] | None = None

    def check(self, sources: Sequence[Source], cache_root: Path) -> None:
        names = [source.name for source in sources]
        levels = self._levels(names)
        groups = (listed([n for n, own in zip(names, levels, strict=True) if own == at], 5) for at in np.unique(levels))
        note(f"The curriculum's sources, easiest first: {'; '.join(groups)}")

    def difficulty(self, units: Units) -> np.ndarray:
        return self._levels([source.name for source in units.store.sources])[units.sources]

    def _levels(self, names: Sequence[str]) -> np.ndarray:
        given = [[entry] if isinstance(entry, str) else entry for entry in self.sources or ()]
        for name in (name for group in given for name in group):
            named(name, names, "curriculum.sources")
        groups = given or _FROM_SPEECH_TO_BOOKS
        levels = [next((at for at, group in enumerate(groups) if goes_by(name, group)), len(groups)) for name in names]
        unknown = [name for name, level in zip(names, levels, strict=True) if level == len(groups)]
        require(
            given or not unknown,
            f"curriculum=sources knows the order of the official files only, and not of {listed(unknown, 5)}. "
            "Name yours, easiest first: curriculum.sources=[NAME,NAME].",
        )
        require(
            len(set(levels)) > 1, f"curriculum=sources has nothing to order: {listed(names, 5)} would all come first."
        )
        return np.array(levels)


@dataclass(frozen=True, kw_only=True)
class FromColumn(_ByDocument):
    """The number in a column of the table that holds the text."""

    column: str

    def check(self, sources: Sequence[Source], cache_root: Path) -> None:
        annotate(sources, cache_root, column=Column(self.column, "curriculum.column"))

    def difficulty(self, units: Units) -> np.ndarray:
        return units.store.column(Column(self.column, "curriculum.column"))[units.lines[:-1]]


@dataclass(frozen=True, kw_only=True)
class FromFunction(Curriculum):
    """What the user's function returns for a unit's text."""

    function: ImportString[Callable[[str], float]]

    def check(self, sources: Sequence[Source], cache_root: Path) -> None:
        self._score(next(sources[0].lines()))

    def difficulty(self, units: Units) -> np.ndarray:
        return np.fromiter(map(self._score, units.texts()), np.float64, len(units))

    def _score(self, text: str) -> float:
        try:
            score = float(self.function(text))
        except Exception as error:
            raise UserError(f"curriculum.function gives no number for {text[:60]!r}: {error!r}.") from error
        if not math.isfinite(score):
            raise UserError(f"curriculum.function gives {score} for {text[:60]!r}. It should be a finite number.")
        return score
