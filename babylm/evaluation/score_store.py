"""The one store of what was measured of a run: the folder scores/ in it.

It keeps each result under the fingerprints of model and items, so that nothing is computed twice and a kill loses one
task at most, and lists the scores that follow from them. The run's page and the report read that list.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from babylm.cache import cached, fingerprint, is_intact
from babylm.console import caution, listening, note
from babylm.errors import UserError
from babylm.evaluation.loading import Location
from babylm.evaluation.milestones import run_of
from babylm.evaluation.results import Evaluation, TaskResult
from babylm.files import read_json, write_json, write_text
from babylm.training.run_folder import RunFolder, of_known_format

_FORMAT_VERSION = 2
# Raise it when a correction changes what a task gives.
_METHOD = 1
_LIST, _RESULT = "figures.json", "result.json"
ITEMS_OF_TRAINING = "../evaluation/items.jsonl"


@dataclass(frozen=True)
class Score:
    name: str
    score: float
    # Of what it was measured on. Scores compare only where this is the same.
    fingerprint: str
    folder: str
    backend: str = ""
    milestone: str | None = None
    seed: int | None = None  # of fine-tuning
    # The hyperparameters or conventions that depart from the challenge's.
    settings: str = ""
    caveat: str = ""
    # The file with each item's result, from the store's folder. None for a score that is no mean over items.
    items: str | None = None
    by_training: bool = False
    # These two make learning curves. A score during training has its step for a milestone, as in "step 200".
    words_seen: int | None = None
    phenomena: dict[str, float] = field(default_factory=dict)
    chance: float | None = None  # the score of guessing

    @property
    def measurement(self) -> tuple[object, ...]:
        return self.name, self.fingerprint, self.backend, self.settings, self.milestone, self.seed


class ScoreStore:
    """Results hold numbers only, never an item's text. Those of a model without a run go `elsewhere`, if anywhere."""

    def __init__(self, elsewhere: Path | None = None) -> None:
        self._elsewhere = elsewhere
        self._identities: dict[Location, str] = {}
        self._runs: dict[Location, RunFolder | None] = {}

    def folder(self, location: Location) -> Path | None:
        return run.scores if (run := self._writable_run(location)) else self._elsewhere

    def identity(self, location: Location) -> str:
        if location not in self._identities:
            self._identities[location] = location.fingerprint()
        return self._identities[location]

    def has(self, location: Location, key: object) -> bool:
        folder = self.folder(location)
        return folder is not None and is_intact(folder / "work" / self._name(location, key))

    def once(self, location: Location, key: object, compute: Callable[[], Any]) -> Any:
        """The stored result, computed first if there is none. Its cautions are given again."""

        def build(draft: Path) -> None:
            with listening() as heard:
                result = compute()
            (draft / _RESULT).write_text(json.dumps({"result": result, "cautions": heard}), encoding="utf-8")

        if (folder := self.folder(location)) is None:
            return compute()
        stored = read_json(cached(folder, "work", self._name(location, key), build) / _RESULT)
        for message in stored["cautions"]:
            caution(message)
        return stored["result"]

    def add(self, location: Location, scores: Iterable[Score]) -> None:
        """List them in the run of `location`, if it has one, in place of earlier ones of the same measurement."""
        if (run := self._writable_run(location)) is None:
            if location.revision == "main" and (run := run_of(location)):
                note(f"{run.path} cannot be written to, so its page and the report will not have these scores.")
            return
        milestone = None if location.revision == "main" else location.revision
        run.scores.mkdir(exist_ok=True)
        with FileLock(run.scores / ".lock"):
            every = [*stored_scores(run), *(replace(score, milestone=milestone) for score in scores)]
            # Training's own stay, since the summary and the model's card show them.
            kept = {s.measurement: vars(s) for s in sorted(every, key=lambda score: score.by_training)}
            write_json(run.scores / _LIST, {"format_version": _FORMAT_VERSION, "figures": list(kept.values())})

    def add_evaluation(
        self, location: Location, evaluation: Evaluation, words_seen: int | None, by_training: bool = False
    ) -> None:
        values, results, scores = evaluation.scores, {each.task.name: each for each in evaluation.results}, []
        for name, on in evaluation.provenance.items():
            score = Score(
                name, values[name], on["fingerprint"], on["folder"], on["backend"], settings=on.get("settings", "")
            )
            if result := results.get(name):
                items = self.add_items(
                    location, result, re.sub(r"\W", "_", f"{score.backend} {score.settings}".strip())
                )
                score = replace(
                    score,
                    chance=result.chance,
                    items=items,
                    phenomena={k: x.score for k, x in result.by("phenomenon").items()},
                )
            scores.append(replace(score, words_seen=words_seen, by_training=by_training))
        self.add(location, scores)

    def add_items(self, location: Location, result: TaskResult, method: str) -> str | None:
        """Store a final model's items in its run, for comparing runs item by item."""
        if location.revision != "main" or (run := self._writable_run(location)) is None:
            return None
        name = f"items/{result.task.fingerprint}_{method}.jsonl"
        write_text(run.scores / name, result.as_lines())
        return name

    def _writable_run(self, location: Location) -> RunFolder | None:
        if location not in self._runs:
            self._runs[location] = run if (run := run_of(location)) and os.access(run.path, os.W_OK) else None
        return self._runs[location]

    def _name(self, location: Location, key: object) -> str:
        return fingerprint(_METHOD, self.identity(location), key)


def stored_scores(run: RunFolder, summary: Mapping[str, Any] | None = None) -> list[Score]:
    """All scores of a run. `summary` spares reading that again."""
    scores, path = [], run.scores / _LIST
    if path.exists():
        try:
            scores = [Score(**fields) for fields in of_known_format(read_json(path), path, _FORMAT_VERSION)["figures"]]
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{path} is not a list of a run's scores. Remove it, and score the run again.") from None
    if any(score.by_training and score.milestone is None for score in scores):
        return scores
    # In format 1, training kept its own in the summary only.
    summary = (run.read_summary() if run.is_finished else {}) if summary is None else summary
    own, file = [], run.evaluation / "details.json"
    details = read_json(file).get("tasks", {}) if file.exists() else {}
    for name, on in (summary.get("evaluation") or {}).items():
        said = {key: on.get(key, "") for key in ("fingerprint", "folder", "backend", "settings")}
        items = None if "kind" in on else ITEMS_OF_TRAINING
        parts = {key: part["score"] for key, part in details.get(name, {}).get("phenomena", {}).items()}
        own.append(
            Score(name, summary.get(f"eval/{name}", math.nan), **said, items=items, by_training=True, phenomena=parts)
        )
    return [*own, *(score for score in scores if score.measurement not in {each.measurement for each in own})]
