"""Finds the finished runs under a folder, and the figures that they can be compared by."""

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

from babylm.errors import UserError
from babylm.evaluation.record import Figure, recorded
from babylm.training.run_folder import NewerFormatError, RunFolder, Upgrade
from babylm.trees import flatten


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    folder: Path
    # With dotted keys.
    config: dict[str, Any]
    summary: dict[str, Any]
    # From its own name for an evaluation task to the report's, where they differ.
    task_names: dict[str, str] = field(default_factory=dict)
    # As the summary's "evaluation", for what was measured after training.
    later_tasks: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def seed(self) -> str:
        return str(self.config.get("seed"))

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The final figures that say how good the model is."""
        figures = {name: value for name, value in self.summary.items() if is_metric(name) and is_finite(value)}
        return {self._reported(name): float(value) for name, value in figures.items()}

    @cached_property
    def curves(self) -> dict[str, dict[float, float]]:
        """For each logged figure, its value by step."""
        curves: dict[str, dict[float, float]] = defaultdict(dict)
        for row in RunFolder(self.folder).read_metrics():
            for name, value in row.items():
                if name != "step" and is_finite(value):
                    curves[self._reported(name)][row["step"]] = value
        return dict(curves)

    def scored_on(self, task: str) -> dict[str, str]:
        """The folder, fingerprint and backend behind `eval/<task>`."""
        return {self.task_names.get(own, own): scored for own, scored in self.tasks.items()}.get(task, {})

    @property
    def tasks(self) -> dict[str, dict[str, str]]:
        return self.own_tasks | self.later_tasks

    @property
    def own_tasks(self) -> dict[str, dict[str, str]]:
        return self.summary.get("evaluation") or {}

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


# Gives runs the figures that `evaluate`, `finetune` and `submit` measured after their training.

_ASPECTS = ("folder", "backend", "settings")


def with_later_figures(runs: Sequence[Run]) -> list[Run]:
    """If any run was measured in several ways under one name, the later ways are told apart in all runs."""
    measured = [_by_measurement(run) for run in runs]
    telling: dict[str, set[str]] = defaultdict(set)
    for run, groups in zip(runs, measured, strict=True):
        ways = defaultdict(list)
        for name, own in run.tasks.items():
            ways[name].append({"settings": ""} | own)
        for first, *_ in groups:
            ways[first.name].append(vars(first))
        for name, found in ways.items():
            if len(found) > 1:
                differing = {key for key in _ASPECTS if len({way.get(key) for way in found}) > 1}
                shown = {tuple(way.get(key) for key in _ASPECTS) for way in found}
                telling[name] |= differing | ({"fingerprint"} if len(shown) < len(found) else set())
    return [_extended(run, groups, telling) for run, groups in zip(runs, measured, strict=True)]


def _by_measurement(run: Run) -> list[list[Figure]]:
    """Of the final model, with the seeds of fine-tuning together, and without what training has scored itself."""
    own = {(name, scored.get("fingerprint"), scored.get("backend")) for name, scored in run.tasks.items()}
    groups = defaultdict(list)
    for figure in recorded(RunFolder(run.folder)):
        if figure.milestone is None and (key := (figure.name, figure.fingerprint, figure.backend)) not in own:
            groups[key].append(figure)
    return list(groups.values())


def _extended(run: Run, groups: list[list[Figure]], telling: dict[str, set[str]]) -> Run:
    if not groups:
        return run
    figures, tasks, warnings = {}, {}, list(run.summary.get("warnings") or ())
    for seeds in groups:
        first, aspects = seeds[0], telling[seeds[0].name]
        marks = [getattr(first, key) for key in _ASPECTS if key in aspects]
        marks += [first.fingerprint[:7]] if "fingerprint" in aspects else []
        name = f"{first.name} ({', '.join(filter(None, marks))})" if any(marks) else first.name
        figures[f"eval/{name}"] = mean(figure.score for figure in seeds)
        items = {"items": f"scores/{first.items}"} if first.items else {"kind": "summary"}
        tasks[name] = {"fingerprint": first.fingerprint, "folder": first.folder, "backend": first.backend, **items}
        warnings += filter(None, [first.caveat])
        if len(seeds) > 1:
            listed = ", ".join(map(str, sorted(figure.seed or 0 for figure in seeds)))
            warnings.append(f"scores of fine-tuning are means over its seeds {listed}.")
    summary = run.summary | figures | {"warnings": list(dict.fromkeys(warnings))}
    return replace(run, summary=summary, later_tasks=tasks)
