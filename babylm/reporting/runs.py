"""Finds the finished runs under a folder, and the metrics that they can be compared by."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any

from babylm.errors import UserError, require
from babylm.evaluation.score_store import ITEMS_OF_TRAINING, Score, stored_scores
from babylm.training.run_folder import NewerFormatError, RunFolder, Upgrade
from babylm.trees import flatten

_BITS, PERPLEXITY = "valid/bits_per_byte", "valid/perplexity"
_ASPECTS = ("folder", "backend", "settings")


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run."""

    name: str
    folder: Path
    # With dotted keys.
    config: dict[str, Any]
    summary: dict[str, Any]
    # From its own name for an evaluation task to the report's, where they differ.
    task_names: dict[str, str] = field(default_factory=dict)
    # From a score's name to what tells it from others of that name in the report. See `with_distinct_names`.
    telling: dict[str, set[str]] = field(default_factory=dict)
    # Metrics that it has only on request: phenomena, as in eval/blimp/binding, and valid/perplexity.
    extras: frozenset[str] = frozenset()

    @property
    def seed(self) -> str:
        return str(self.config.get("seed"))

    @cached_property
    def stored(self) -> list[Score]:
        return stored_scores(RunFolder(self.folder), self.summary)

    @cached_property
    def measurements(self) -> list[list[Score]]:
        """Of the final model, with the seeds of fine-tuning together."""
        groups = defaultdict(list)
        for score in self.stored:
            if score.milestone is None:
                groups[score.name, score.fingerprint, score.backend, score.settings].append(score)
        return list(groups.values())

    @cached_property
    def tasks(self) -> dict[str, Score]:
        """The final model's scores, under the names that the report shows."""
        found = {}
        for first, *others in self.measurements:
            aspects = () if first.by_training else self.telling.get(first.name, ())
            marks = [getattr(first, key) for key in _ASPECTS if key in aspects]
            marks += [first.fingerprint[:7]] if "fingerprint" in aspects else []
            name = f"{first.name} ({', '.join(filter(None, marks))})" if any(marks) else first.name
            found[self.task_names.get(name, name)] = replace(first, score=mean(s.score for s in (first, *others)))
        parts = {
            f"{name}/{part}": replace(task, name=f"{task.name}/{part}", score=score, items=None, phenomena={})
            for name, task in found.items()
            for part, score in task.phenomena.items()
            if f"eval/{name}/{part}" in self.extras
        }
        return found | parts

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The final values that say how good the model is."""
        values = {self._reported(name): value for name, value in self.summary.items() if is_metric(name)}
        values |= {f"eval/{name}": task.score for name, task in self.tasks.items()}
        if self._has_perplexity and is_finite(bits := values.get(_BITS)):
            values[PERPLEXITY] = self._perplexity(bits)
        return {name: float(value) for name, value in values.items() if is_finite(value)}

    @property
    def _has_perplexity(self) -> bool:
        return PERPLEXITY in self.extras and is_finite(self.summary.get("valid_bytes_per_token"))

    def _perplexity(self, bits_per_byte: Any) -> float:
        return 2 ** min(1000, bits_per_byte * self.summary["valid_bytes_per_token"])

    @cached_property
    def warnings(self) -> list[str]:
        found = list(self.summary.get("warnings") or ())
        for seeds in self.measurements:
            found += filter(None, [seeds[0].caveat])
            if len(seeds) > 1:
                listed = ", ".join(map(str, sorted(score.seed or 0 for score in seeds)))
                found.append(f"scores of fine-tuning are means over its seeds {listed}.")
        return list(dict.fromkeys(found))

    @cached_property
    def curves(self) -> dict[str, dict[float, float]]:
        """For each logged metric, its value by step."""
        curves: dict[str, dict[float, float]] = defaultdict(dict)
        for row in RunFolder(self.folder).read_metrics():
            for name, value in row.items():
                if name != "step" and is_finite(value):
                    curves[self._reported(name)][row["step"]] = value
        if self._has_perplexity and _BITS in curves:
            curves[PERPLEXITY] = {step: self._perplexity(bits) for step, bits in curves[_BITS].items()}
        return dict(curves)

    def scored_on(self, metric: str) -> Score:
        """The score behind a metric such as eval/blimp. Of one that a user's callback logged, little is known."""
        name = metric.removeprefix("eval/")
        return self.tasks.get(name) or Score(name, math.nan, "", "", items=ITEMS_OF_TRAINING)

    def _reported(self, name: str) -> str:
        kind, _, task = name.partition("/")
        return f"eval/{self.task_names.get(task, task)}" if kind == "eval" else name


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


def is_metric(name: str) -> bool:
    return name.startswith(("eval/", "valid/")) or name == "train/loss"


def is_finite(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def natural_order(text: str) -> list[Any]:
    """A sort key under which seed=2 comes before seed=10."""
    return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", text))]


def is_run_folder(path: Path) -> bool:
    folder = RunFolder(path)
    return any(file.is_file() for file in (folder.summary, folder.config, folder.error))


def find_runs(roots: Sequence[Path], upgrade: Upgrade = dict) -> tuple[list[Run], list[LeftOut]]:
    """The finished runs at any depth under the folders, and the other runs with what is wrong with them."""
    runs, left_out = [], []
    visited: set[Path] = set()
    for root in roots:
        for folder in _run_folders(root, visited):
            name = str(folder if len(roots) > 1 or folder == root else folder.relative_to(root))
            try:
                runs.append(_read_run(name, RunFolder(folder, upgrade)))
            except NewerFormatError:
                raise
            except UserError as error:
                left_out.append(LeftOut(name, str(error)))
            except OSError as error:
                left_out.append(LeftOut(name, f"{error.filename}: {error.strerror}."))
    return runs, left_out


def _run_folders(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if is_run_folder(folder):
        yield folder
        if RunFolder(folder).is_finished:
            return
    for name in sorted(os.listdir(folder), key=natural_order):
        if not name.startswith(".") and name != "wandb" and (folder / name).is_dir():
            yield from _run_folders(folder / name, visited)


def _read_run(name: str, folder: RunFolder) -> Run:
    if not folder.is_finished:
        if folder.error.exists():
            lines = folder.error.read_text(encoding="utf-8", errors="replace").strip().split("\n")
            cause = lines[-1] if lines[0].startswith("Traceback") else lines[0]
            raise UserError(f"failed: {cause[:300]}")
        raise UserError("unfinished: it is still running, or its command has to be run again.")
    summary = folder.read_summary()
    return Run(name, folder.path, flatten(folder.read_config()), summary)


def with_distinct_names(runs: Sequence[Run]) -> list[Run]:
    """If any run was measured in several ways under one name, the ways are told apart in all runs."""
    telling: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        ways = defaultdict(list)
        for first, *_ in run.measurements:
            ways[first.name].append(first)
        for name, found in ways.items():
            telling[name] |= {key for key in _ASPECTS if len({getattr(way, key) for way in found}) > 1}
            if len({tuple(getattr(way, key) for key in _ASPECTS) for way in found}) < len(found):
                telling[name].add("fingerprint")
    return [replace(run, telling=dict(telling)) for run in runs]


def with_metrics(runs: Sequence[Run], wanted: Sequence[str], by_phenomenon: bool) -> tuple[list[Run], list[str]]:
    """The runs with the extras that are asked for, and the full names of `wanted`.

    `by_phenomenon` puts each task's phenomena after it. Without `wanted`, it does so for all tasks.
    """
    parts = {
        f"eval/{name}/{part}": f"eval/{name}"
        for run in runs
        for name, task in run.tasks.items()
        for part in task.phenomena
        if len(task.phenomena) > 1
    }
    plain = sorted({name for run in runs for name in run.metrics})
    known, full = [*plain, *parts, *[PERPLEXITY] * (_BITS in plain)], []
    for name in wanted:
        fits = [m for m in known if m in (name, f"eval/{name}")] or [m for m in known if m.endswith(f"/{name}")]
        require(fits, f"metrics: no run has {name}. Choose from: {', '.join(known)}.")
        require(len(fits) == 1, f"metrics: {name} may be {' or '.join(fits)}. Write one of these.")
        full += [*fits, *(part for part in parts if by_phenomenon and parts[part] == fits[0])]
    extras = set(full) | (set(parts) if by_phenomenon and not wanted else set())
    if any(run.config.get("transform._target_") for run in runs):
        extras.add(PERPLEXITY)
    return [replace(run, extras=frozenset(extras)) for run in runs], list(dict.fromkeys(full))
