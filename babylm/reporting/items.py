"""Compares a setting with the baseline on each evaluation item."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from babylm.errors import UserError, require
from babylm.reporting.comparison import Comparison, measured
from babylm.reporting.runs import Run
from babylm.reporting.settings import Setting
from babylm.reporting.statistics import Estimate, estimate
from babylm.training.run_folder import RunFolder

# File, line, subtask and weight.
Item = tuple[str, int, str, float]
_SENTENCES_EACH_WAY = 5


@dataclass(frozen=True)
class Tally:
    """How many items a setting gets right more often and less often than the baseline does."""

    items: int
    gained: int
    lost: int
    # In points of the score. The interval is over items, for the trained models as they are.
    difference: Estimate


@dataclass(frozen=True)
class ItemComparison:
    setting: Setting
    task: str
    overall: Tally
    subtasks: dict[str, Tally]
    # The items that differ, with the share of the baseline's seeds and of the setting's that got them right.
    changed: list[tuple[Item, float, float]]
    # Those with text on which the two differ most: as many that the setting gains as that it loses.
    sentences: list["Contrast"]


class Answer(NamedTuple):
    correct: float
    # The right candidate's log-probability less that of the likeliest other.
    margin: float
    # The right one first. EWoK's are never stored, nor did the first releases store any.
    sentences: list[str]


class Contrast(NamedTuple):
    item: Item
    right: str
    wrong: str
    # The baseline's and the setting's means over seeds.
    correct: tuple[float, float]
    margins: tuple[float, float]


def compare_items(comparison: Comparison) -> tuple[list[ItemComparison], list[str]]:
    """One comparison for each setting and task whose score was compared, and warnings for those that fail."""
    found, warnings = [], []

    @lru_cache(maxsize=16)  # a full evaluation has 70,000 items a run
    def answers(run: Run, task: str) -> dict[Item, Answer]:
        score = run.scored_on(task)
        found = _read_items(Path(os.path.normpath(RunFolder(run.folder).scores / str(score.items))))
        require(score.name in found or len(found) == 1, f"the items.jsonl of {run.name} lacks this task.")
        return found[score.name] if score.name in found else next(iter(found.values()))

    for setting in comparison.settings[1:]:
        for result in comparison.results:
            if not (result.setting is setting and result.difference and result.metric.startswith("eval/")):
                continue
            task = result.metric.removeprefix("eval/")
            sides = [measured(result.metric, side) for side in (comparison.baseline, setting)]
            if any(not run.scored_on(task).items for side in sides for run in side):
                continue  # a metric that is no mean over items
            if result.difference.pairs:
                shared = {run.seed for run in sides[0]} & {run.seed for run in sides[1]}
                sides = [[run for run in side if run.seed in shared] for side in sides]
            try:
                before, after = ([answers(run, task) for run in side] for side in sides)
                found.append(_compare(setting, task, before, after))
            except UserError as error:
                warnings.append(f"{setting.label} is not compared item by item on {task}: {error}")
    return found, warnings


def _read_items(path: Path) -> dict[str, dict[Item, Answer]]:
    require(path.is_file(), f"{path} is missing.")
    tasks: dict[str, dict[Item, Answer]] = defaultdict(dict)
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                row = json.loads(line)
                item = (str(row["file"]), int(row["line"]), str(row["subtask"]), float(row["weight"]))
                tasks[row["task"]][item] = _answer(row)
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path}, line {number} is not a scored item.") from None
    return tasks


def _answer(row: dict[str, Any]) -> Answer:
    right, *wrong = row.get("log_probs") or (0, 0)
    return Answer(
        float(row["correct"]), right - max(wrong, default=right), row.get("sentences", []) * ("surprisals" not in row)
    )


def _compare(
    setting: Setting, task: str, baseline: Sequence[dict[Item, Answer]], own: Sequence[dict[Item, Answer]]
) -> ItemComparison:
    require(all(run.keys() == baseline[0].keys() for run in (*baseline, *own)), "the runs list different items.")
    items = list(baseline[0])
    (before, margin_before), (after, margin_after) = (
        np.mean([[run[item][:2] for item in items] for run in side], axis=0).T for side in (baseline, own)
    )
    # Ties count as thirds and fifths, whose sums depend on the order in the last digit.
    change = np.round(after - before, 12)
    weights = np.array([item[3] for item in items])
    members: dict[str, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        members[item[2]].append(index)
    texts = [next(filter(None, (run[item].sentences for run in (*own, *baseline))), []) for item in items]
    # By the seeds that change sides, and then by how far the preference moves.
    ranked = [i for i in np.lexsort((margin_before - margin_after, -change)) if change[i] and len(texts[i]) > 1]
    gained, lost = [i for i in ranked if change[i] > 0], [i for i in reversed(ranked) if change[i] < 0]
    contrasts = [
        Contrast(
            items[i], texts[i][0], " / ".join(texts[i][1:]), (before[i], after[i]), (margin_before[i], margin_after[i])
        )
        for i in (*gained[:_SENTENCES_EACH_WAY], *lost[:_SENTENCES_EACH_WAY])
    ]
    return ItemComparison(
        setting,
        task,
        _tally(change, weights),
        {name: _tally(change[indices], weights[indices]) for name, indices in members.items()},
        [(items[index], float(before[index]), float(after[index])) for index in np.flatnonzero(change)],
        contrasts,
    )


def _tally(change: np.ndarray, weights: np.ndarray) -> Tally:
    weights = weights if weights.any() else np.ones(len(weights))  # a part that the task's score leaves out
    count, shares = len(change), weights / weights.sum()
    points = float(100 * shares @ change)
    variance = float(np.sum((shares * (100 * change - points)) ** 2)) * count / max(1, count - 1)
    return Tally(count, int((change > 0).sum()), int((change < 0).sum()), estimate(points, variance, count - 1))
