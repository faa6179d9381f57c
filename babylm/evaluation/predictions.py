"""The chosen texts, from which the challenge collates a submission."""

import os
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from babylm.evaluation.formats import Item
from babylm.evaluation.statistics import winners
from babylm.evaluation.tasks import Task
from babylm.files import write_json


def candidate_texts(task: Task, item: Item) -> Sequence[str]:
    if task.kind == "global_piqa":
        return [f" {solution}" for solution in item.completions]
    # Their completions are equal, and would not tell the candidates apart.
    return item.sentences if task.kind in ("comps", "ewok") else item.completions


def chosen_texts(task: Task, log_probs: list[list[float]]) -> list[str]:
    # The right candidate comes first, so taking the first of a tie would flatter the model.
    chance = random.Random(0)
    scored = zip(task.items, log_probs, strict=True)
    return [candidate_texts(task, item)[chance.choice(winners(scores))] for item, scores in scored]


def predictions(items: Sequence[Item], texts: Sequence[str]) -> dict[str, Any]:
    by_key: dict[str, list[dict[str, str]]] = defaultdict(list)
    for item, text in zip(items, texts, strict=True):
        key = item.prediction_key or item.subtask
        by_key[key].append({"id": f"{key}_{len(by_key[key])}", "pred": text})
    return {key: {"predictions": listed} for key, listed in by_key.items()}


def write_predictions(root: Path, task: Task, log_probs: list[list[float]]) -> None:
    """Write `root/<official task>/<folder>/predictions.json`, with each item's chosen text.

    EWoK gets none, because its items must not be passed on as plain text.
    """
    if task.kind is None or task.kind == "ewok":
        return
    folders = defaultdict(list)
    for item, text in zip(task.items, chosen_texts(task, log_probs), strict=True):
        folders[item.path.parent].append((item, text))
    for folder, chosen in folders.items():
        name = Path(os.path.abspath(folder)).name
        official_task = {"supplement": "blimp", "global_piqa": name}.get(task.kind, task.kind)
        write_json(root / official_task / name / "predictions.json", predictions(*zip(*chosen, strict=True)))
