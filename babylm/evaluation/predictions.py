"""The prediction files from which the challenge collates a submission."""

import os
import random
from collections import defaultdict
from pathlib import Path

from babylm.evaluation.statistics import winners
from babylm.evaluation.tasks import Task
from babylm.files import write_json


def write_predictions(root: Path, task: Task, log_probs: list[list[float]]) -> None:
    """Write `root/<official task>/<folder>/predictions.json`, with each item's chosen text.

    EWoK gets none, because its items must not be passed on as plain text.
    """
    if task.kind is None or task.kind == "ewok":
        return
    # The right candidate comes first, so taking the first of a tie would flatter the model.
    chance = random.Random(0)
    folders: dict[Path, dict[str, list[dict[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for item, scores in zip(task.items, log_probs, strict=True):
        # The completions of COMPS are equal, and would not tell the candidates apart.
        texts = item.sentences if task.kind == "comps" else item.completions
        key = item.prediction_key or item.subtask
        listed = folders[item.path.parent][key]
        listed.append({"id": f"{key}_{len(listed)}", "pred": texts[chance.choice(winners(scores))]})
    for folder, by_key in folders.items():
        name = Path(os.path.abspath(folder)).name
        official_task = {"supplement": "blimp", "global_piqa": name}.get(task.kind, task.kind)
        content = {key: {"predictions": listed} for key, listed in by_key.items()}
        write_json(root / official_task / name / "predictions.json", content)
