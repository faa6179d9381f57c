"""The interface of a curriculum: how hard each piece of text is, and when a run may see it."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from babylm.corpus.sources import Source
from babylm.data.store import CorpusStore, Reordered
from babylm.errors import require

_Share = Annotated[float, Field(ge=0, le=1)]
_LINES_AT_ONCE = 1 << 16
# CLIMB's (Diehl Martinez et al. 2023). Each takes 0 to 0 and 1 to 1.
_PACING: dict[str, Callable[[float], float]] = {
    "linear": lambda u: u,
    "quadratic": lambda u: u**2,
    "root": math.sqrt,
    "exp": lambda u: math.expm1(10 * u) / math.expm1(10),
    "log": lambda u: 1 + math.log(u + math.exp(-10)) / 10,
    "step": lambda u: float(u >= 1),
}


@dataclass(frozen=True)
class Units:
    """The pieces of text that get a score. Unit i has the lines from `lines[i]` up to `lines[i + 1]`."""

    store: CorpusStore
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines) - 1

    @property
    def tokens(self) -> np.ndarray:
        """How many each has."""
        return np.diff(self.store.line_starts[self.lines])

    @property
    def sources(self) -> np.ndarray:
        """The place of each one's source in `store.sources`."""
        return self.store.source_at(self.store.line_starts[self.lines[:-1]])

    def texts(self) -> Iterator[str]:
        lines = self.store.lines()
        return ("\n".join(islice(lines, count)) for count in np.diff(self.lines).tolist())

    def mean_over_tokens(self, by_id: np.ndarray) -> np.ndarray:
        """`by_id` has a number for each id of the vocabulary."""
        sums, starts = [], self.store.line_starts
        for first in range(0, len(starts) - 1, _LINES_AT_ONCE):
            some = starts[first : first + _LINES_AT_ONCE + 1]
            sums.append(np.add.reduceat(by_id[self.store.tokens[some[0] : some[-1]]], some[:-1] - some[0]))
        return np.add.reduceat(np.concatenate(sums), self.lines[:-1]) / self.tokens


@dataclass(frozen=True, kw_only=True)
class Curriculum(ABC):
    """A subclass gives `difficulty`. The random order is the control: the same rows and pacing, ranked by chance."""

    unit: Literal["line", "passage", "document"] = "passage"
    passage_tokens: PositiveInt = 128
    order: Literal["forward", "reverse", "random"] = "forward"
    pacing: Literal["linear", "quadratic", "root", "exp", "log", "step", "sorted"] = "linear"
    first_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    grow_from: _Share = 0.0625
    grow_until: _Share = 0.875

    def __post_init__(self) -> None:
        require(
            self.grow_from < self.grow_until,
            f"curriculum.grow_from={self.grow_from} should be less than curriculum.grow_until={self.grow_until}.",
        )

    @abstractmethod
    def difficulty(self, units: Units) -> np.ndarray:
        """A number for each unit. The lowest come first."""

    def check(self, sources: Sequence[Source], cache_root: Path) -> None:  # noqa: B027
        """Called before the tokenizer is trained, to refuse what `difficulty` could not score."""

    def idle_settings(self) -> dict[str, str]:
        """The keys that were changed in vain, each with the reason."""
        idle = {} if self.unit == "passage" else {"passage_tokens": f"the unit is a {self.unit}"}
        if self.pacing == "sorted":
            idle |= dict.fromkeys(("first_share", "grow_from", "grow_until"), "pacing=sorted takes all text")
        return {key: reason for key, reason in idle.items() if getattr(self, key) != getattr(Curriculum, key)}

    def share_at(self, progress: float) -> float:
        """The share of the text, easiest first, that a step at this share of the run draws from."""
        grown = min(max((progress - self.grow_from) / (self.grow_until - self.grow_from), 0), 1)
        return min(1.0, self.first_share + (1 - self.first_share) * _PACING[self.pacing](grown))


class Ranking:
    """The store with each source's units sorted, so that any packing cuts rows of even difficulty from it."""

    def __init__(self, curriculum: Curriculum, store: CorpusStore, blank_lines: bool) -> None:
        units = _units(curriculum, store, blank_lines)
        scores, name = np.asarray(curriculum.difficulty(units), np.float64), type(curriculum).__name__
        require(
            scores.shape == (len(units),) and np.isfinite(scores).all(),
            f"{name}.difficulty should return a finite number for each of the {len(units):,} units.",
        )
        require(
            scores.min() < scores.max(),
            f"the curriculum has nothing to order: all {len(units):,} of the text's {curriculum.unit}s have the "
            f"difficulty {scores[0]:g}. Choose another curriculum, or another curriculum.unit.",
        )
        self.curriculum, self.digest = curriculum, hashlib.sha256(scores.tobytes()).hexdigest()
        by_line, sources = (np.repeat(values, np.diff(units.lines)) for values in (scores, units.sources))
        order = np.lexsort((by_line, sources))
        self.store, self._by_line = Reordered(store, order), by_line[order]

    def difficulty_at(self, places: np.ndarray) -> np.ndarray:
        return self._by_line[np.searchsorted(self.store.line_starts, places, side="right") - 1]

    def ranks(self, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For rows around these places, their turn, from 0. `rng` breaks ties."""
        sign = {"forward": 1, "reverse": -1, "random": 0}[self.curriculum.order]
        return np.lexsort((rng.random(len(places)), sign * self.difficulty_at(places))).argsort()


def _units(curriculum: Curriculum, store: CorpusStore, blank_lines: bool) -> Units:
    count = len(store.line_starts) - 1
    firsts = np.arange(count) if curriculum.unit == "line" else store.document_lines(blank_lines)
    if curriculum.unit == "passage":
        into_document = store.line_starts[:-1] - np.repeat(store.line_starts[firsts], np.diff(firsts, append=count))
        firsts = np.union1d(firsts, np.flatnonzero(np.diff(into_document // curriculum.passage_tokens, prepend=0)))
    return Units(store, np.append(firsts, count))
