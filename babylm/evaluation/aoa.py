"""Age of acquisition: does the model learn words in the order in which children do?"""

import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from babylm.cache import fingerprint
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.corpus.tables import UnusableRows, read_records
from babylm.errors import UserError, require
from babylm.evaluation.milestones import words_of
from babylm.evaluation.reading import as_number
from babylm.files import write_json, write_text
from babylm.spreadsheets import as_csv

# Reads the words whose age of acquisition is known: contexts for the model, and children's shares by month.

CONTEXTS, CHILDREN = "cdi_childes.json", "cdi_human.csv"
MONTHS = tuple(range(16, 31))


@dataclass(frozen=True)
class AoaTask:
    kind: ClassVar[str] = "aoa"
    name: ClassVar[str] = "aoa"
    is_of_words: ClassVar[bool] = False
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


# Of a curve, and of words in a correlation.
FEWEST_POINTS = 3
_MOST_P = 0.1


def _crossing(
    x: np.ndarray, y: np.ndarray, level: float, start: Sequence[float], bounds: Any, calls: int, least: float
) -> float | None:
    """Where the fitted a / (1 + exp(−b (x − c))) + d reaches `level`, if that is within the range of x."""
    from scipy.optimize import curve_fit

    def sigmoid(x: np.ndarray, a: float, b: float, c: float, d: float) -> np.ndarray:
        return a / (1 + np.exp(-b * (x - c))) + d

    try:
        with warnings.catch_warnings(action="ignore"):  # of overflow, and of a covariance that we do not use
            a, b, c, d = curve_fit(sigmoid, x, y, start, bounds=bounds, maxfev=calls)[0]
    except (RuntimeError, ValueError):
        return None
    if a <= least or b <= least or not d < level < a + d:
        return None
    place = float(c - np.log(a / (level - d) - 1) / b)
    return place if x.min() <= place <= x.max() else None


def child_age(shares: Sequence[float]) -> float | None:
    """The month at which half of the children say a word."""
    known = np.isfinite(shares)
    if known.sum() < FEWEST_POINTS:
        return None
    x, y = np.array(MONTHS, dtype=float)[known], np.array(shares)[known]
    return _crossing(x, y, 0.5, [1, 0.1, x.mean(), 0], ([0, 0, x[0], -0.5], [2, 1, x[-1], 0.5]), 1000, 0)


def model_age(words_seen: Sequence[int], surprisals: Sequence[float], chance: float) -> float | None:
    """log₁₀ of the words seen when a word's surprisal is halfway from `chance` to its lowest."""
    if len(words_seen) < FEWEST_POINTS:
        return None
    x, y = np.log10(np.array(words_seen) + 1), -np.array(surprisals)
    rise = y.max() - y.min()
    bounds = ([0, 0, x.min() - 1, y.min() - 2 * rise - 1], [10 * rise + 1, 100, x.max() + 1, y.max() + 1])
    return _crossing(x, y, (y.max() - chance) / 2, [rise, 1, x.mean(), y.min()], bounds, 20_000, 1e-6)


@dataclass(frozen=True)
class AoaResult:
    task: AoaTask
    # By milestone, in order. Under "surprisals" and "chance", each word's surprisals and that of a uniform guess.
    measured: dict[str, dict[str, Any]]

    @cached_property
    def ages(self) -> dict[str, tuple[float, float]]:
        """The children's and the model's, for the words that have both."""
        words_seen, stages, ages = list(map(words_of, self.measured)), list(self.measured.values()), {}
        for word, contexts in self.task.contexts.items():
            if contexts and (month := child_age(self.task.children.get(word, ()))) is not None:
                curve = [float(np.mean(stage["surprisals"][word])) for stage in stages]
                if (own := model_age(words_seen, curve, stages[-1]["chance"][word])) is not None:
                    ages[word] = (month, own)
        return ages

    @cached_property
    def details(self) -> dict[str, Any]:
        from scipy.stats import pearsonr

        r = p = math.nan
        if len(self.ages) >= FEWEST_POINTS:
            with warnings.catch_warnings(action="ignore"):  # ages that are all equal give NaN
                r, p = map(float, pearsonr(*zip(*self.ages.values(), strict=True)))
        found = {"r": None, "p": None} if math.isnan(r) else {"r": r, "p": p}
        return found | {"words": len(self.ages), "milestones": list(self.measured)}

    @property
    def correlation(self) -> float:
        """By the challenge's rule, 0 unless it is significant."""
        return self.details["r"] if self.details["p"] is not None and self.details["p"] <= _MOST_P else 0.0

    @property
    def scores(self) -> dict[str, float]:
        return {"aoa": 100 * self.correlation}

    @property
    def remark(self) -> str:
        r, p = self.details["r"], self.details["p"]
        words = (
            f"{len(self.ages):,} of {len(self.task.contexts):,} words are learnt within {len(self.measured)} milestones"
        )
        if r is None:
            return f"{words}, too few to correlate, which the challenge scores as 0"
        return f"{words}; r = {r:.3f}, p = {p:.2g}" + (", and the challenge scores p over 0.1 as 0" * (p > _MOST_P))

    def surprisals(self, model_name: str, total_steps: int | None = None) -> dict[str, Any]:
        """As the challenge stores them."""
        rows = [
            {"step": name, "word_count": words_of(name), "target_word": word}
            | {"context_id": index, "context": context, "surprisal": stage["surprisals"][word][index]}
            for name, stage in self.measured.items()
            for word, contexts in self.task.contexts.items()
            for index, context in enumerate(contexts)
        ]
        steps = {"total_steps": total_steps or len(self.measured), "completed_steps": len(self.measured)}
        return {"metadata": {"model_name": model_name, "use_bos_only": False, **steps}, "results": rows}

    def write(self, folder: Path) -> None:
        rows = ([word, month, round(10**own - 1)] for word, (month, own) in self.ages.items())
        write_text(folder / "aoa.csv", as_csv(["word", "children_month", "model_words_seen"], rows))

    def write_official(self, zero_shot: Path, model_name: str, total_steps: int | None = None) -> None:
        write_json(zero_shot / "AoA_word" / "surprisal.json", self.surprisals(model_name, total_steps))
        write_json(zero_shot / "AoA_word" / "aoa_score.json", {"aoa": self.correlation})
