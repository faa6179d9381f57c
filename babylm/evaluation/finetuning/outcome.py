"""The scores of fine-tuning, and their files."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from babylm.cache import fingerprint
from babylm.evaluation.finetuning.data import GLUE, Classification
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.score_store import Score
from babylm.files import write_json, write_text
from babylm.spreadsheets import as_csv

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class FineTuning:
    hyperparameters: Hyperparameters
    # Each task, with what `fine_tune` gave.
    results: list[tuple[Classification, dict[str, Any]]]
    # Where the finetune command wrote it.
    folder: Path | None = None

    @property
    def scores(self) -> dict[str, float]:
        """Percent by task, and `glue` if all seven are there."""
        return {entry.name: entry.score for entry in self.entries}

    @property
    def entries(self) -> list[Score]:
        hyperparameters = self.hyperparameters
        own: dict[str, Any] = {"seed": hyperparameters.seed, "settings": hyperparameters.changes}
        entries = [
            Score(task.name, result["score"], self._measure(task), task.folder, caveat=task.departure or "", **own)
            for task, result in self.results
        ]
        glue = [entry for entry, (task, _) in zip(entries, self.results, strict=True) if task.official]
        if len(glue) == len(GLUE):
            mean, measure = sum(f.score for f in glue) / len(glue), fingerprint(sorted(f.fingerprint for f in glue))
            entries.append(Score("glue", mean, measure, glue[0].folder, **own))
        return entries

    @property
    def details(self) -> dict[str, dict[str, Any]]:
        return {
            task.name: {"folder": task.folder, "fingerprint": task.fingerprint, "metric": task.metric}
            | {"rows": len(task.scored.labels), "scored_on": "test" if task.test else "valid", "classes": task.classes}
            | {key: value for key, value in result.items() if key != "predictions"}
            for task, result in self.results
        }

    def predictions(self) -> dict[str, Any]:
        """Of the GLUE tasks, as the challenge stores them."""
        return {
            task.name: {"predictions": [{"id": f"{task.name}_{n}", "pred": p} for n, p in enumerate(r["predictions"])]}
            for task, r in self.results
            if task.official
        }

    def write_official(self, revision_folder: Path) -> None:
        for name, content in self.predictions().items():
            write_json(revision_folder / "finetune" / name / "predictions.json", {name: content})

    def write(self, folder: Path, model_name: str, revision: str, warnings: list[str]) -> None:
        """scores.json comes last, and so marks a finished folder."""
        self.write_official(folder / "results" / Path(model_name).stem / revision)
        for task, result in self.results:
            if not task.official:
                rows = zip(task.scored.texts, task.scored.labels, result["predictions"], strict=True)
                header = [*("text", "text_pair")[: len(task.scored.texts[0])], "label", "predicted"]
                cells = ([*texts, *(task.classes[x] if task.classes else x for x in pair)] for texts, *pair in rows)
                write_text(folder / f"{task.name}.predictions.csv", as_csv(header, cells))
        about = {"format_version": _FORMAT_VERSION, "model": model_name, "revision": revision, "warnings": warnings}
        write_json(folder / "details.json", about | {"recipe": asdict(self.hyperparameters), "tasks": self.details})
        write_json(folder / "scores.json", self.scores)

    def _measure(self, task: Classification) -> str:
        return fingerprint(
            task.fingerprint,
            self.hyperparameters.for_task(task) | {"seed": None},
            *["last epoch"] * task.takes_last_epoch,
        )
