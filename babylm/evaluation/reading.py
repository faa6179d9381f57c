"""How much of the variance in reading times surprisal explains, beyond a baseline."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from babylm.cache import fingerprint
from babylm.console import caution, note
from babylm.corpus.reading import ReadOptions
from babylm.corpus.tables import UnusableRows, read_records
from babylm.errors import UserError, require
from babylm.evaluation.formats import Columns, as_list, file_stem, is_item_file, pair_columns
from babylm.evaluation.word_tables import WordTable, find_texts, read_rows
from babylm.evaluation.words import Word, after, words_in
from babylm.files import write_json, write_text
from babylm.seeds import generator
from babylm.spreadsheets import as_csv

EYE_TRACKING = ("RTfirstfix", "RTfirstpass", "RTgopast", "RTrightbound")
SELF_PACED = "self_paced_reading_time"
BASELINE = ("Subtlex_log10", "length", "context_length")
_NUMBERS = (*EYE_TRACKING, SELF_PACED, *BASELINE, "prev_length")
_TEXTS = ("item", "word", "prev_item", "prev_word")

_TIME = re.compile(
    r"(?i:^rt|[_ .]rt$|reading.?time|(fixation|gaze|dwell|go.?past|first.?pass|total)[_ .]?(duration|time)$)|[a-z]RT$"
    r"|^(?i:mean[_ .]?)?(FFD|SFD|GD|FPRT|FPT|RPD|GPT|TFD|TFT|TRT|TT|SPR|(?i:ffd|sfd|fprt|tfd|trt|gaze|go.?past))$"
)
# The spread or number of times is no time.
_NO_TIME = re.compile(r"^(g?sd|se|sem|std|var|n)([A-Z_ .]|rt$)|(?i:[_ .](sd|se|sem|std|var|n|count)$)|^(?i:g?sd|std)")
_FREQUENCY = re.compile(r"(?i)subtlex|freq|zipf|^counts?$")
_LOGARITHM = re.compile(r"(?i)log|lg|zipf|surprisal")
_COUNTS_FILE = re.compile(r"(?i)(word_?)?(counts|freqs?|frequenc(y|ies))")
_FOLDS = 10
DELTA_LL = "delta_ll"
_MISSING = ("", "na", "nan", "n/a", "#n/a", "none", "null", ".")
# Twice the terms of the largest regression on a user's table; the challenge's has 17.
_FEWEST_ROWS = 18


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
    # Of a user's table: the table, and how many earlier words the held-out regression takes in.
    table: WordTable | None = None
    spillover: int = 3

    @property
    def is_of_words(self) -> bool:
        return self.previous is None

    @cached_property
    def fingerprint(self) -> str:
        texts = list(dict.fromkeys(word.text for word in self.words))
        return fingerprint(self.kind, texts, [word.spelling for word in self.words], self.previous, self.numbers)

    def __str__(self) -> str:
        own = f"{self.table}; times in {', '.join(self.responses)}" if self.table else f"{len(self.words):,} words"
        return f"{self.name} in {self.folder} ({own})"


def _measures(names: Iterable[str], columns: Columns) -> list[str]:
    if given := as_list(columns.measures):
        return [name for name in names if name.casefold() in map(str.casefold, given)]
    return [name for name in names if _TIME.search(name) and not _NO_TIME.search(name)]


def _header(path: Path, options: ReadOptions, columns: Columns) -> list[str]:
    """Of a table with a column of words; empty for any other."""
    try:
        records = read_records(path, [columns.text or "word"], options, unusable=UnusableRows(path))
        return list(next(records, (0, {}))[1])
    except UserError:
        return []  # Reading it as pairs then reports the fault.


def is_reading_table(path: Path, options: ReadOptions, columns: Columns) -> bool:
    return file_stem(path) == "reading_data" or bool(_measures(_header(path, options, columns), columns))


def has_words_only(path: Path, options: ReadOptions, columns: Columns) -> bool:
    """Whether it is a table of words or regions without reading times."""
    names = _header(path, options, columns) or _header(path, options, replace(columns, text="region"))
    return bool(names) and not (is_reading_table(path, options, columns) or pair_columns(path, names, columns))


def is_count_table(path: Path, options: ReadOptions) -> bool:
    """Whether it lists words with their counts, for the tables of reading times beside it."""
    names = _header(path, options, Columns()) if _COUNTS_FILE.fullmatch(file_stem(path)) else []
    return len(names) == 2 and any(map(_FREQUENCY.search, names))


def read_table(path: Path, options: ReadOptions, columns: Columns | None = None) -> ReadingTask:
    columns = columns or Columns()
    is_official = file_stem(path) == "reading_data" or {"prev_item", SELF_PACED, *EYE_TRACKING} <= set(
        _header(path, options, columns)
    )
    task = _official(path, options) if is_official else _own(path, options, columns)
    for response in task.responses:
        values = [task.numbers[name] for name in (response, *task.baseline)]
        times = [row[0] for row in zip(*values, strict=True) if all(map(math.isfinite, row))]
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


def _official(path: Path, options: ReadOptions) -> ReadingTask:
    lines, cells, numbers = _rows(path, _TEXTS, _NUMBERS, options)
    # The challenge's file was saved by pandas, which takes the word None for a blank.
    words = [after(item or "None", word) for item, word in zip(cells["item"], cells["word"], strict=True)]
    previous = [
        None if item in ("", "None") or not word else after(item, word)
        for item, word in zip(cells["prev_item"], cells["prev_word"], strict=True)
    ]
    name = "reading" if file_stem(path) == "reading_data" else file_stem(path)
    return ReadingTask(name, path.name, path, lines, words, numbers, (*EYE_TRACKING, SELF_PACED), BASELINE, previous)


def _own(path: Path, options: ReadOptions, columns: Columns) -> ReadingTask:
    table = read_rows(path, options, columns)
    responses = table.given(columns.measures, "measures") or _measures(table.names, columns)
    frequency = (table.given(columns.frequency, "frequency") or list(filter(_FREQUENCY.search, table.names)))[:1]
    for row in (row for row, cell in enumerate(table.cells(table.text)) if not cell):
        raise table.refusal(row, f"{table.text} is empty. Fill it in or remove the line.")
    numbers = {name: _column(table, name) for name in (*responses, *frequency)}
    find_texts(table, columns, list(numbers))
    if not frequency and (counts := _counts_beside(path, options)):
        frequency, numbers["count"] = ["count"], [counts.get(word.spelling, math.nan) for word in table.words]
    if frequency:
        numbers[frequency[0]] = _as_logarithms(path, frequency[0], numbers[frequency[0]])
    else:
        caution(f"{path} has no column of word frequencies, so its score also credits what frequency alone explains.")
    numbers["length"] = [float(len(word.spelling)) for word in table.words]
    starts = {text: [word.start for word in words_in(text)] for text in {word.text for word in table.words}}
    numbers["context_length"] = [float(bisect_left(starts[word.text], word.start)) for word in table.words]
    parts = (table.lines, table.words, numbers, tuple(responses), (*frequency, "length", "context_length"))
    return ReadingTask(file_stem(path), path.name, path, *parts, table=table, spillover=columns.spillover)


def _column(table: WordTable, name: str) -> list[float]:
    """A comma is a decimal one or parts the thousands, as the whole column shows."""
    cells = table.cells(name)
    commas = [row for row, cell in enumerate(cells) if "," in cell]
    if any(not re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cells[row]) for row in commas):
        cells = [cell.replace(",", ".") for cell in cells]
    elif any("." in cell or cell.count(",") > 1 for cell in cells) or any(re.fullmatch(r"\d{1,3}", c) for c in cells):
        cells = [cell.replace(",", "") for cell in cells]
    elif commas:
        raise table.refusal(commas[0], f"the comma in {name} may be a decimal one, or part the thousands. Use a point.")
    values, unusable = list(map(as_number, cells)), UnusableRows(table.path)
    for line in (line for line, value in zip(table.lines, values, strict=True) if value is None):
        unusable.add(line, f": {name} is not a number. Write it like 312.5, or leave it blank.")
    unusable.refuse()
    return [math.nan if value is None else value for value in values]


def _counts_beside(path: Path, options: ReadOptions) -> dict[str, float]:
    for file in sorted(path.parent.iterdir()):
        if is_item_file(file) and is_count_table(file, options):
            note(f"{path}: the words' frequencies are those of {file.name}.")
            table = read_rows(file, options, Columns())
            return dict(
                zip(table.cells("word"), _column(table, next(n for n in table.names if n != "word")), strict=True)
            )
    return {}


def _as_logarithms(path: Path, name: str, values: list[float]) -> list[float]:
    """Logarithms of frequencies lie under 30, and shares of a text under 1."""
    known = [value for value in values if math.isfinite(value)]
    if _LOGARITHM.search(name) or min(known, default=-1) < 0 or 1 < max(known) <= 30 or not any(known):
        return values
    note(f"{path}: {name} holds raw frequencies, so the baseline takes their logarithm.")
    added = min(filter(None, known)) if 0 in known else 0
    return [math.log(value + added) if math.isfinite(value) else value for value in values]


def gain(response: np.ndarray, baseline: np.ndarray, surprisal: np.ndarray) -> float:
    """(R² with − R² without) / (1 − R² without). baseline: [rows, columns]; the product of each two is added."""
    terms = [np.ones(len(response)), *baseline.T, *(one * other for one, other in combinations(baseline.T, 2))]

    def unexplained(columns: list[np.ndarray]) -> float:
        design = np.stack(columns, axis=1)
        return float(np.square(response - design @ np.linalg.lstsq(design, response, rcond=None)[0]).sum())

    return 1 - unexplained([*terms, surprisal]) / unexplained(terms)


def held_out_gain(response: np.ndarray, baseline: np.ndarray, surprisals: np.ndarray) -> float:
    """What `surprisals` add to the log-likelihood of a held-out row, in nats, over ten folds."""
    folds = generator("folds").permutation(len(response)) % _FOLDS

    def log_likelihood(design: np.ndarray) -> float:
        total = 0.0
        for fold in range(_FOLDS):
            errors = response - design @ np.linalg.lstsq(design[folds != fold], response[folds != fold], rcond=None)[0]
            variance = np.square(errors[folds != fold]).mean()
            total -= (np.square(errors[folds == fold]) / variance + np.log(2 * np.pi * variance)).sum() / 2
        return float(total) / len(response)

    design = np.column_stack([np.ones(len(response)), baseline])
    return log_likelihood(np.column_stack([design, surprisals])) - log_likelihood(design)


def _rows_before(words: Sequence[Word]) -> np.ndarray:
    """For each row, a row of the word just before it; -1 if there is none."""
    ending = {(word.text, word.end): row for row, word in enumerate(words)}
    found = [ending.get((word.text, word.with_space), -1) for word in words]
    # In a table with a column of contexts, each row has a text of its own.
    last = (row for row, word in enumerate(words) if found[row] < 0 and word.end == len(word.text))
    for row in last:
        found[row] = ending.get((words[row].context, words[row].with_space), -1)
    return np.array(found)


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

    @cached_property
    def held_out(self) -> dict[str, tuple[float, int]]:
        """For each column of times in a user's table that has enough rows: `held_out_gain`, and the rows behind it."""
        task, found = self.task, {}
        if task.table is None:
            return {}
        length, frequency = (
            np.array([task.numbers[name] for name in names]).T
            for names in (["length"], task.baseline[:-2] or ["length"])
        )
        own = [np.array(self.surprisals["pred"], dtype=float)[:, None], length]
        own += [frequency, length * frequency] * (len(task.baseline) > 2)
        # The last row stands for a word that is not there.
        values = np.vstack([np.hstack(own), np.full(len(own), np.nan)])
        before, rows, lags = np.append(_rows_before(task.words), -1), np.arange(len(task.words)), []
        for _ in range(task.spillover + 1):
            lags.append(values[rows])
            rows = before[rows]
        predictors, texts = np.stack(lags, axis=1), {t: n for n, t in enumerate(sorted({w.text for w in task.words}))}
        for response in task.responses:
            times = np.array(task.numbers[response])
            # So that the folds do not depend on the order of the file.
            order = np.lexsort(np.array([times, *zip(*((w.start, texts[w.text]) for w in task.words), strict=True)]))
            order = order[np.isfinite(times[order]) & np.isfinite(predictors[order]).all(axis=(1, 2))]
            if len(order) >= _FOLDS * predictors[0].size:
                used = predictors[order]
                found[response] = (
                    held_out_gain(times[order], used[..., 1:].reshape(len(used), -1), used[..., 0]),
                    len(used),
                )
        return found

    @property
    def scores(self) -> dict[str, float]:
        parts = {response: 100 * value for response, (value, _) in self.gains.items()}
        if self.task.previous is not None:
            eye_tracking = sum(parts[name] for name in EYE_TRACKING) / len(EYE_TRACKING)
            parts = {"eye_tracking": eye_tracking, "self_paced": parts[SELF_PACED]}
        each = {f"{self.task.name}/{name}": value for name, value in parts.items()} if len(parts) > 1 else {}
        for response, (value, _) in self.held_out.items():
            each[f"{self.task.name}/{DELTA_LL}" + f"/{response}" * (len(parts) > 1)] = value
        return {self.task.name: sum(parts.values()) / len(parts)} | each

    @property
    def details(self) -> dict[str, Any]:
        gains = {name: {"score": 100 * value, "rows": rows} for name, (value, rows) in self.gains.items()}
        for name, (value, rows) in self.held_out.items():
            gains[name] |= {DELTA_LL: value, f"{DELTA_LL}_rows": rows}
        return {"words": len(self.task.words), "baseline": list(self.task.baseline), "gains": gains}

    @property
    def remark(self) -> str:
        fewest, most = (extreme(rows for _, rows in self.gains.values()) for extreme in (min, max))
        used = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
        held_out = f"; {DELTA_LL} is the gain in held-out log-likelihood, in nats a word" if self.held_out else ""
        held_out = held_out or "; too few for the held-out log-likelihood" * bool(self.task.table)
        rows = f"{used} complete rows of {len(self.task.words):,}"
        return f"percent of the baseline's unexplained variance, on {rows}{held_out}"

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
