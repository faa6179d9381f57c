"""The outcome of an evaluation, and its files."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from babylm.errors import require
from babylm.evaluation.predictions import write_predictions
from babylm.evaluation.statistics import Accuracy, accuracy, credit
from babylm.evaluation.tasks import Task
from babylm.files import write_json, write_text

_FORMAT_VERSION = 1
OUTPUT_FILES = ("scores.json", "details.json", "items.jsonl")
_BACKENDS = ("causal", "mlm", "mntp", "rtd")


def check_backend(backend: str) -> None:
    require(backend in _BACKENDS, f"backend={backend} does not exist. Choose from: {', '.join(_BACKENDS)}.")


@dataclass(frozen=True)
class TaskResult:
    task: Task
    # For each item, its candidates' scores, the right one first.
    log_probs: list[list[float]]

    @cached_property
    def overall(self) -> Accuracy:
        return accuracy(self.log_probs, self.task.weights())

    def by(self, grouping: Literal["subtask", "phenomenon"]) -> dict[str, Accuracy]:
        groups: dict[str, tuple[list[list[float]], list[float]]] = defaultdict(lambda: ([], []))
        for item, log_probs, weight in zip(self.task.items, self.log_probs, self.task.weights(), strict=True):
            members, weights = groups[getattr(item, grouping)]
            members.append(log_probs)
            weights.append(weight)
        return {name: accuracy(*groups[name]) for name in sorted(groups)}

    def rows(self) -> Iterator[dict[str, Any]]:
        several_folders = len({item.path.parent for item in self.task.items}) > 1
        for item, log_probs, weight in zip(self.task.items, self.log_probs, self.task.weights(), strict=True):
            yield {
                "task": self.task.name,
                "file": f"{item.path.parent.name}/{item.path.name}" if several_folders else item.path.name,
                "line": item.line,
                "log_probs": log_probs,
                "subtask": item.subtask,
                "correct": credit(log_probs),
                "weight": weight,
            }


@dataclass(frozen=True)
class Evaluation:
    backend: str
    results: list[TaskResult]
    # Where the evaluate command wrote it.
    folder: Path | None = None

    @property
    def scores(self) -> dict[str, float]:
        """Percent by task."""
        return {result.task.name: result.overall.score for result in self.results}

    @property
    def provenance(self) -> dict[str, dict[str, str]]:
        """What each score was measured on. Scores compare only where this is the same."""
        return {
            task.name: {"folder": task.folder, "fingerprint": task.fingerprint, "backend": self.backend}
            | ({"commit": task.commit} if task.commit else {})
            for task in (result.task for result in self.results)
        }

    def write(
        self, folder: Path, *, model_name: str = "model", revision: str = "main", commit: str | None = None
    ) -> None:
        """Write all files; scores.json comes last, and so marks a finished folder."""
        rows = (json.dumps(row, ensure_ascii=False) + "\n" for result in self.results for row in result.rows())
        write_text(folder / "items.jsonl", "".join(rows))
        provenance, details = self.provenance, {}
        # The challenge's layout, in which a model's name ends at its last dot.
        zero_shot = folder / "results" / Path(model_name).stem / revision / "zero_shot" / self.backend
        for result in self.results:
            details[result.task.name] = {
                **provenance[result.task.name],
                **asdict(result.overall),
                "left_out": result.task.left_out,
                "phenomena": {name: asdict(part) for name, part in result.by("phenomenon").items()},
                "subtasks": {name: asdict(part) for name, part in result.by("subtask").items()},
            }
            if self.backend != "rtd":
                write_predictions(zero_shot, result.task, result.log_probs)
        about = {"format_version": _FORMAT_VERSION, "model": model_name, "revision": revision}
        about |= {"commit": commit} if commit else {}
        write_json(folder / "details.json", {**about, "tasks": details})
        write_json(folder / "scores.json", self.scores)
