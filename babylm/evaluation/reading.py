"""How much of the variance in reading times surprisal explains, beyond a baseline."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from babylm.errors import require
from babylm.evaluation.reading_tables import EYE_TRACKING, SELF_PACED, ReadingTask
from babylm.files import write_json, write_text
from babylm.spreadsheets import as_csv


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
