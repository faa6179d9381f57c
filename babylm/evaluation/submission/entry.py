"""A model's results on the challenge's sets: its scores, and the files made of them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from babylm.cache import fingerprint
from babylm.evaluation.aoa import AoaResult
from babylm.evaluation.finetuning.data import GLUE
from babylm.evaluation.finetuning.outcome import FineTuning
from babylm.evaluation.loading import Location
from babylm.evaluation.reading import ReadingResult
from babylm.evaluation.results import TaskResult, candidate_texts, chosen_texts, predictions, write_predictions
from babylm.evaluation.score_store import Score
from babylm.evaluation.submission.rules import AVERAGES, FAST_SETS, FULL_SETS, SETS, TRACKS
from babylm.files import write_json, write_text

# The leaderboard's nine columns and three averages.

PIQA = ("global_piqa_parallel", "global_piqa_nonparallel")


def with_means(entries: Mapping[str, Score]) -> dict[str, Score]:
    """`scores` and the means that they allow. As on the leaderboard, a missing part counts as 0; a caveat says so."""
    found = dict(entries)
    means: dict[str, Sequence[str]] = {"global_piqa": PIQA, "glue": tuple(GLUE), **AVERAGES}
    for name, wanted in means.items():
        if not (parts := [found[part] for part in wanted if part in found]):
            continue
        missing = [part for part in wanted if part not in found]
        remarks = [f"lacks {', '.join(missing)}, which the leaderboard counts as 0"] if missing else []
        if doubtful := [part.name for part in parts if part.caveat]:
            remarks.append(f"is not official in {', '.join(doubtful)}")
        tuned = next((part for part in parts if part.seed is not None), parts[0])
        found[name] = replace(
            tuned,
            name=name,
            score=sum(part.score for part in parts) / len(wanted),
            fingerprint=fingerprint(sorted(part.fingerprint for part in parts)),
            folder=tuned.folder if name == "glue" else f"{len(parts)} of {len(wanted)} parts",
            backend=max(part.backend for part in parts),
            caveat=f"{name} {', and '.join(remarks)}." if remarks else "",
            items=None,
            phenomena={},
        )
    return found


_FORMAT_VERSION = 1
# By the official name of the set's folder.
Results = dict[str, TaskResult | ReadingResult]


@dataclass(frozen=True)
class Submission:
    location: Location
    backend: str
    track: str
    folder: Path
    final: Results
    milestones: dict[str, Results]
    milestone_backends: dict[str, str]
    aoa: AoaResult | None
    glue: FineTuning
    # The sets that are not whole, each with its fault.
    short: dict[str, str]
    keep_short: bool
    warnings: list[str]

    @property
    def file(self) -> Path:
        """The one to upload."""
        return self.folder / f"all_full_preds_and_fast_scores_{self.backend}.json"

    @cached_property
    def entries(self) -> dict[str, Score]:
        """Of the final model. What was not measured has no entry."""
        found = self._entries(self.final | ({"aoa": self.aoa} if self.aoa else {}))
        return with_means(found | {entry.name: entry for entry in self.glue.entries})

    @property
    def scores(self) -> dict[str, float]:
        return {name: entry.score for name, entry in self.entries.items()}

    def milestone_entries(self, name: str) -> dict[str, Score]:
        entries = with_means(self._entries(self.milestones[name]))
        return {
            key: replace(entry, backend=self.milestone_backends[name])
            for key, entry in entries.items()
            if key not in (*AVERAGES, *PIQA)
        }

    def _entries(self, results: dict[str, Any]) -> dict[str, Score]:
        entries: dict[str, Score] = {}
        for name, result in results.items():
            own = name if name in PIQA else SETS[name].column
            scores = {own: result.overall.score} if isinstance(result, TaskResult) else result.scores
            task, caveat = result.task, f"{self.short[name]}." if name in self.short else ""
            entry = Score(own, 0, task.fingerprint, task.folder, self.backend, caveat=caveat)
            if isinstance(result, TaskResult):
                entry = replace(
                    entry,
                    chance=result.chance,
                    phenomena={name: part.score for name, part in result.by("phenomenon").items()},
                )
            entries |= {key: replace(entry, name=key, score=score) for key, score in scores.items()}
        return entries

    def _is_taken(self, name: str) -> bool:
        return self.keep_short or name not in self.short

    def upload(self) -> dict[str, Any]:
        """The content of the file. A set that is absent or would be rejected is null."""
        content: dict[str, Any] = dict.fromkeys([*(each.key for each in FULL_SETS.values()), "aoa_surprisals", "aoa"])
        for name, result in self.final.items():
            if self._is_taken(name):
                content[SETS[name].key] = _predictions(result)
        stages = TRACKS[self.track].milestones
        if self.aoa and self._is_taken("aoa"):
            content["aoa_surprisals"] = self.aoa.surprisals(self._model_name, len(stages))
            content["aoa"] = {"aoa": self.aoa.correlation}
        content["glue"] = {name: rows for name, rows in self.glue.predictions().items() if self._is_taken(name)}
        content["fast_eval_results"] = {
            official.key: [self._fast(name, self.milestones.get(stage, {}).get(name)) for stage in stages]
            for name, official in FAST_SETS.items()
        }
        return content

    def _fast(self, name: str, result: TaskResult | ReadingResult | None) -> dict[str, float] | None:
        if result is None or not self._is_taken(name):
            return None
        if isinstance(result, ReadingResult):
            return {"spr": result.scores["reading/self_paced"] / 100, "rt": result.scores["reading/eye_tracking"] / 100}
        # From the chosen texts, as the collator has it, so that a tie is drawn and not shared.
        right = defaultdict(list)
        for item, text in zip(result.task.items, chosen_texts(result.task, result.log_probs), strict=True):
            right[name if name in PIQA else item.subtask].append(text == candidate_texts(result.task, item)[0])
        return {subtask: sum(hits) / len(hits) for subtask, hits in right.items()}

    @property
    def _model_name(self) -> str:
        """A path would tell the leaderboard about this machine."""
        return self.location.name if isinstance(self.location.source, Path) else self.location.source

    def write(self, folder: Path) -> None:
        """All files but the page."""
        root = folder / "results" / Path(self.location.name).stem
        for revision, results in {"main": self.final, **self.milestones}.items():
            zero_shot = root / revision / "zero_shot" / self.backend
            for result in results.values():
                if isinstance(result, ReadingResult):
                    result.write_official(zero_shot, self._model_name)
                else:
                    write_predictions(zero_shot, result.task, result.log_probs)
        if self.aoa:
            total = len(TRACKS[self.track].milestones)
            self.aoa.write_official(root / "main" / "zero_shot" / self.backend, self._model_name, total)
            self.aoa.write(folder)
        self.glue.write_official(root / "main")
        write_text(folder / self.file.name, json.dumps(self.upload()))
        write_text(
            folder / "items.jsonl", "".join(r.as_lines() for r in self.final.values() if isinstance(r, TaskResult))
        )
        write_json(folder / "details.json", self._details())
        write_json(folder / "scores.json", self.scores)

    def _details(self) -> dict[str, Any]:
        about = {"format_version": _FORMAT_VERSION, "model": self._model_name, "revision": self.location.revision}
        fields = ("score", "folder", "fingerprint", "backend", "settings", "caveat")
        return about | {
            "track": self.track,
            "backend": self.backend,
            "warnings": self.warnings,
            "missing_columns": [name for name in AVERAGES["overall"] if name not in self.entries],
            "tasks": {name: {key: getattr(entry, key) for key in fields} for name, entry in self.entries.items()},
            "finetuning": self.glue.details,
            "aoa": self.aoa and self.aoa.details,
            "milestones": {
                stage: {name: entry.score for name, entry in self.milestone_entries(stage).items()}
                for stage in self.milestones
            },
        }


def _predictions(result: TaskResult | ReadingResult) -> dict[str, Any]:
    if isinstance(result, ReadingResult):
        return result.predictions()
    return predictions(result.task.items, chosen_texts(result.task, result.log_probs))
