"""How much of the variance in reading times surprisal explains, beyond a baseline."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from babylm.cache import fingerprint
from babylm.console import caution, note
from babylm.corpus.reading import ReadOptions
from babylm.corpus.tables import UnusableRows, read_records
from babylm.errors import UserError, require
from babylm.evaluation.formats import file_stem
from babylm.files import write_json, write_text
from babylm.spreadsheets import as_csv

# Reads tables of words and reading times: the challenge's, and a user's own.

EYE_TRACKING = ("RTfirstfix", "RTfirstpass", "RTgopast", "RTrightbound")
SELF_PACED = "self_paced_reading_time"
BASELINE = ("Subtlex_log10", "length", "context_length")
_NUMBERS = (*EYE_TRACKING, SELF_PACED, *BASELINE, "prev_length")
_TEXTS = ("item", "word", "prev_item", "prev_word")

_TIME = re.compile(r"(?i:^rt|[_ .]rt$|reading.?time)|[a-z]RT$")
_FREQUENCY = re.compile(r"(?i)subtlex|freq|zipf")
_TEXT_ID = re.compile(r"(?i)(sent|sentence|text|story|trial|item|participant|subject|subj|worker)[_ .]?(id)?")
_MISSING = ("", "na", "nan", "n/a", "#n/a", "none", "null", ".")
# Twice the terms of the largest regression on a user's table; the challenge's has 17.
_FEWEST_ROWS = 18


class Word(NamedTuple):
    """Characters `start` to `end` of `text`."""

    text: str
    start: int
    end: int

    @property
    def spelling(self) -> str:
        return self.text[self.start : self.end]

    @property
    def context(self) -> str:
        return self.text[: self.start].removesuffix(" ")


@dataclass(frozen=True)
class ReadingTask:
    kind: ClassVar[str] = "reading"
    name: str
    folder: str
    path: Path
    lines: list[int]
    words: list[Word]
    # By column, with NaN for a blank.
    numbers: dict[str, list[float]]
    responses: tuple[str, ...]
    baseline: tuple[str, ...]
    # Only the challenge's table has the word before each, and only it is scored in the challenge's way.
    previous: list[Word | None] | None = None
    commit: str | None = None

    @property
    def fingerprint(self) -> str:
        texts = list(dict.fromkeys(word.text for word in self.words))
        return fingerprint(self.kind, texts, [word.spelling for word in self.words], self.previous, self.numbers)

    def __str__(self) -> str:
        return f"{self.name} in {self.folder} ({len(self.words):,} words)"


def is_reading_table(path: Path, options: ReadOptions) -> bool:
    if file_stem(path) == "reading_data":
        return True
    try:
        _, first = next(read_records(path, (), options), (0, {}))
    except UserError:
        return False  # Reading it as pairs then reports the fault.
    names = [str(name).strip() for name in first]
    return "word" in map(str.lower, names) and any(map(_TIME.search, names))


def read_table(path: Path, options: ReadOptions) -> ReadingTask:
    _, first = next(read_records(path, ("word",), options), (0, {}))
    require(first, f"{path} holds no rows.")
    is_official = file_stem(path) == "reading_data" or {"prev_item", SELF_PACED, *EYE_TRACKING} <= first.keys()
    task = _official(path, options) if is_official else _own(path, list(first), options)
    for response in task.responses:
        columns = [task.numbers[name] for name in (response, *task.baseline)]
        times = [row[0] for row in zip(*columns, strict=True) if all(map(math.isfinite, row))]
        require(
            len(times) >= _FEWEST_ROWS,
            f"{path} has {len(times)} complete rows for {response}, and a regression needs {_FEWEST_ROWS}.",
        )
        require(len(set(times)) > 1, f"{path}: {response} is the same in every row, so there is nothing to predict.")
    return task


def _rows(
    path: Path, texts: tuple[str, ...], numbers: tuple[str, ...], options: ReadOptions
) -> tuple[list[int], dict[str, list[str]], dict[str, list[float]]]:
    unusable = UnusableRows(path)
    lines: list[int] = []
    cells: dict[str, list[str]] = {name: [] for name in texts}
    values: dict[str, list[float]] = {name: [] for name in numbers}
    for line, row in read_records(path, (*texts, *numbers), options, unusable=unusable):
        lines.append(line)
        for name in texts:
            cells[name].append("" if row[name] is None else str(row[name]).strip())
        if not cells["word"][-1]:
            unusable.add(line, ": word is empty. Fill it in or remove the line.")
        for name in numbers:
            if (value := as_number(row[name])) is None:
                unusable.add(line, f": {name} is not a number. Write it like 312.5, or leave it blank.")
            values[name].append(math.nan if value is None else value)
    unusable.refuse()
    return lines, cells, values


def as_number(cell: Any) -> float | None:
    """NaN for a blank, and None for what is no number."""
    if str(cell).strip().lower() in _MISSING:
        return math.nan
    try:
        value = float(cell)
    except (TypeError, ValueError):
        return None
    return value if math.isfinite(value) else None


def _after(context: str, word: str) -> Word:
    text = f"{context} {word}" if context else word
    return Word(text, len(text) - len(word), len(text))


def _official(path: Path, options: ReadOptions) -> ReadingTask:
    lines, cells, numbers = _rows(path, _TEXTS, _NUMBERS, options)
    # The challenge's file was saved by pandas, which takes the word None for a blank.
    words = [_after(item or "None", word) for item, word in zip(cells["item"], cells["word"], strict=True)]
    previous = [
        None if item in ("", "None") or not word else _after(item, word)
        for item, word in zip(cells["prev_item"], cells["prev_word"], strict=True)
    ]
    name = "reading" if file_stem(path) == "reading_data" else file_stem(path)
    return ReadingTask(name, path.name, path, lines, words, numbers, (*EYE_TRACKING, SELF_PACED), BASELINE, previous)


def _own(path: Path, columns: list[str], options: ReadOptions) -> ReadingTask:
    responses = tuple(filter(_TIME.search, columns))
    require(responses, f"{path} has no column of reading times. Name it rt or reading_time.")
    frequency = tuple(filter(_FREQUENCY.search, columns))[:1]
    ids = tuple(filter(_TEXT_ID.fullmatch, columns))
    named = {name.lower(): name for name in columns}
    context = named.get("context") or named.get("item")
    texts = tuple(dict.fromkeys(("word", *ids, *([context] if context else []))))
    lines, cells, numbers = _rows(path, texts, (*responses, *frequency), options)
    # In many corpora, item is the number of the text.
    if context and (context.lower() == "context" or any(" " in cell for cell in cells[context])):
        words = list(map(_after, cells[context], cells["word"]))
    else:
        note(f"{path}: a word's context is the rows above it" + (f" with the same {', '.join(ids)}." if ids else "."))
        words = _running(path, cells["word"], [tuple(cells[name][row] for name in ids) for row in range(len(lines))])
    numbers["length"] = [float(len(word.spelling)) for word in words]
    numbers["context_length"] = [float(len(word.context.split())) for word in words]
    if not frequency:
        caution(f"{path} has no column of word frequencies, so its score also credits what frequency alone explains.")
    baseline = (*frequency, "length", "context_length")
    return ReadingTask(file_stem(path), path.name, path, lines, words, numbers, responses, baseline)


def _running(path: Path, spellings: list[str], groups: list[tuple[str, ...]]) -> list[Word]:
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    words, repeats = {}, 0
    for rows in members.values():
        text, start = " ".join(spellings[row] for row in rows), 0
        repeats += sum(spellings[one] == spellings[other] for one, other in pairwise(rows))
        for row in rows:
            words[row] = Word(text, start, start + len(spellings[row]))
            start += len(spellings[row]) + 1
    require(
        repeats <= len(spellings) / 4,
        f"{path}: {repeats:,} of {len(spellings):,} rows repeat the word above, so the rows are no running text. "
        "Name the column of readers participant, or add a column context with the text before each word.",
    )
    return [words[row] for row in range(len(spellings))]


def gain(response: np.ndarray, baseline: np.ndarray, surprisal: np.ndarray) -> float:
    """(R² with − R² without) / (1 − R² without). baseline: [rows, columns]; the product of each two is added."""
    terms = [np.ones(len(response)), *baseline.T, *(one * other for one, other in combinations(baseline.T, 2))]

    def unexplained(columns: list[np.ndarray]) -> float:
        design = np.stack(columns, axis=1)
        return float(np.square(response - design @ np.linalg.lstsq(design, response, rcond=None)[0]).sum())

    return 1 - unexplained([*terms, surprisal]) / unexplained(terms)


@dataclass(frozen=True)
class ReadingResult:
    task: ReadingTask
    # Under "pred" and "prev_pred", each row's surprisal in nats, or None.
    surprisals: dict[str, list[float | None]]

    @cached_property
    def gains(self) -> dict[str, tuple[float, int]]:
        """For each column of times: the gain as a fraction, and the number of rows behind it."""
        task = self.task
        columns = {name: np.array(values, dtype=float) for name, values in (task.numbers | self.surprisals).items()}
        found = {}
        for response in task.responses:
            spills_over = task.previous is not None and response == SELF_PACED
            baseline = [*task.baseline, *(["prev_length", "prev_pred"] if spills_over else [])]
            table = np.stack([columns[name] for name in (response, "pred", *baseline)], axis=1)
            table = table[np.isfinite(table).all(axis=1)]
            terms = 2 + len(baseline) + math.comb(len(baseline), 2)
            require(len(table) > terms, f"{task.path} has only {len(table)} complete rows for {response}.")
            found[response] = (gain(table[:, 0], table[:, 2:], table[:, 1]), len(table))
        return found

    @property
    def scores(self) -> dict[str, float]:
        parts = {response: 100 * value for response, (value, _) in self.gains.items()}
        if self.task.previous is not None:
            eye_tracking = sum(parts[name] for name in EYE_TRACKING) / len(EYE_TRACKING)
            parts = {"eye_tracking": eye_tracking, "self_paced": parts[SELF_PACED]}
        each = {f"{self.task.name}/{name}": value for name, value in parts.items()} if len(parts) > 1 else {}
        return {self.task.name: sum(parts.values()) / len(parts)} | each

    @property
    def details(self) -> dict[str, Any]:
        gains = {name: {"score": 100 * value, "rows": rows} for name, (value, rows) in self.gains.items()}
        return {"words": len(self.task.words), "baseline": list(self.task.baseline), "gains": gains}

    @property
    def remark(self) -> str:
        fewest, most = (extreme(rows for _, rows in self.gains.values()) for extreme in (min, max))
        used = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
        return f"percent of the baseline's unexplained variance, on {used} complete rows of {len(self.task.words):,}"

    def predictions(self) -> dict[str, Any]:
        """As the challenge stores them, which is with a bare NaN."""
        pairs = zip(self.surprisals["pred"], self.surprisals["prev_pred"], strict=True)
        rows = [
            {"id": index, "pred": own, "prev_pred": math.nan if before is None else before}
            for index, (own, before) in enumerate(pairs)
        ]
        return {"reading": {"predictions": rows}}

    def write(self, folder: Path) -> None:
        rows = zip(self.task.lines, (word.spelling for word in self.task.words), self.surprisals["pred"], strict=True)
        write_text(folder / f"{self.task.name}.surprisal.csv", as_csv(["line", "word", "surprisal"], rows))

    def write_official(self, zero_shot: Path, model_name: str) -> None:
        if self.task.name == "reading" and self.task.previous is not None:
            write_json(zero_shot / "reading" / "predictions.json", self.predictions())
