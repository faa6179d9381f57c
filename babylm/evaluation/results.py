"""The outcome of an evaluation, and its files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from babylm.errors import require
from babylm.evaluation.aoa import AoaResult
from babylm.evaluation.milestones import words_of
from babylm.evaluation.predictions import write_predictions
from babylm.evaluation.reading import ReadingResult
from babylm.evaluation.statistics import Accuracy, accuracy, credit
from babylm.evaluation.tasks import Task
from babylm.files import write_json, write_text
from babylm.spreadsheets import as_csv

_FORMAT_VERSION = 1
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
        # EWoK's authors forbid passing on its items as text, in whatever form a user holds them.
        is_public = self.task.kind != "ewok" and "ewok" not in self.task.folder.rpartition("/")[2].lower()
        for item, log_probs, weight in zip(self.task.items, self.log_probs, self.task.weights(), strict=True):
            yield {
                "task": self.task.name,
                "file": f"{item.path.parent.name}/{item.path.name}" if several_folders else item.path.name,
                "line": item.line,
                "log_probs": log_probs,
                "subtask": item.subtask,
                "correct": credit(log_probs),
                "weight": weight,
                **({"sentences": list(item.sentences)} if is_public and "ewok" not in item.path.name.lower() else {}),
            }

    def as_lines(self) -> str:
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in self.rows())


@dataclass(frozen=True)
class Evaluation:
    backend: str
    results: list[TaskResult]
    # Where the evaluate command wrote it.
    folder: Path | None = None
    human: Sequence[ReadingResult | AoaResult] = ()
    milestones: Mapping[str, "Evaluation"] = field(default_factory=dict)

    @property
    def scores(self) -> dict[str, float]:
        """By task, on the leaderboard's scale."""
        human = {name: score for result in self.human for name, score in result.scores.items()}
        return {result.task.name: result.overall.score for result in self.results} | human

    @property
    def provenance(self) -> dict[str, dict[str, str]]:
        """What each score was measured on. Scores compare only where this is the same."""

        def of(task: Any) -> dict[str, str]:
            commit = {"commit": task.commit} if task.commit else {}
            return {"folder": task.folder, "fingerprint": task.fingerprint, "backend": self.backend} | commit

        human = {name: of(each.task) | {"kind": each.task.kind} for each in self.human for name in each.scores}
        return {result.task.name: of(result.task) for result in self.results} | human

    def write(
        self, folder: Path, *, model_name: str = "model", revision: str = "main", commit: str | None = None
    ) -> None:
        """Write all files; scores.json comes last, and so marks a finished folder."""
        for name, stage in self.milestones.items():
            stage._write(folder / "milestones" / name, folder, model_name, name, None)
        if stages := {name: stage.scores for name, stage in self.milestones.items()}:
            rows = [[name, words_of(name), *scores.values()] for name, scores in stages.items()]
            write_text(folder / "milestones.csv", as_csv(["milestone", "words", *next(iter(stages.values()))], rows))
        self._write(folder, folder, model_name, revision, commit)

    def _write(self, folder: Path, root: Path, model_name: str, revision: str, commit: str | None) -> None:
        write_text(folder / "items.jsonl", "".join(result.as_lines() for result in self.results))
        provenance, details, human = self.provenance, {}, {}
        # The challenge's layout, in which a model's name ends at its last dot.
        zero_shot = root / "results" / Path(model_name).stem / revision / "zero_shot" / self.backend
        for each in self.human:
            each.write(folder)
            each.write_official(zero_shot, model_name)
            human[each.task.name] = provenance[each.task.name] | {"score": each.scores[each.task.name]} | each.details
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
        write_json(folder / "details.json", {**about, "tasks": details} | ({"human": human} if human else {}))
        write_json(folder / "scores.json", self.scores)
