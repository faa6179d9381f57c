"""The outcome of an evaluation, and its files."""

import json
import math
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from babylm.console import console, note, printable
from babylm.errors import require
from babylm.evaluation.aoa import AoaResult
from babylm.evaluation.formats import Item
from babylm.evaluation.milestones import words_of
from babylm.evaluation.reading import DELTA_LL, ReadingResult, ReadingTask
from babylm.evaluation.syntaxgym import SuiteItem
from babylm.evaluation.tasks import Task
from babylm.files import write_json, write_text
from babylm.spreadsheets import as_csv

# Accuracy with ties and weights, and its interval.

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Accuracy:
    """A score and its 95% interval, in percent."""

    score: float
    low: float
    high: float
    items: int
    ties: int


def winners(log_probs: Sequence[float]) -> list[int]:
    best = max(log_probs)
    return [index for index, value in enumerate(log_probs) if value == best]


def credit(log_probs: Sequence[float]) -> float:
    """The chance that the first candidate wins when a tie is broken at random."""
    best = winners(log_probs)
    return 1 / len(best) if best[0] == 0 else 0.0


def accuracy(log_probs: Sequence[Sequence[float]], weights: Sequence[float]) -> Accuracy:
    return _accuracy(list(map(credit, log_probs)), weights, sum(len(winners(item)) > 1 for item in log_probs))


def _accuracy(credits: Sequence[float], weights: Sequence[float], ties: int) -> Accuracy:
    """The weighted mean credit, with Wilson's interval at Kish's effective number of items."""
    weights = weights if any(weights) else [1.0] * len(weights)  # a part that the task's score leaves out
    total = math.fsum(weights)
    share = math.fsum(value * weight for value, weight in zip(credits, weights, strict=True)) / total
    spread = _Z**2 * math.fsum(weight**2 for weight in weights) / total**2
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    low, high = max(0.0, centre - half), min(1.0, centre + half)
    return Accuracy(100 * share, 100 * low, 100 * high, len(credits), ties)


# The chosen texts, from which the challenge collates a submission.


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
    if task.kind in (None, "ewok", "syntaxgym"):
        return
    folders = defaultdict(list)
    for item, text in zip(task.items, chosen_texts(task, log_probs), strict=True):
        folders[item.path.parent].append((item, text))
    for folder, chosen in folders.items():
        name = Path(os.path.abspath(folder)).name
        official_task = {"supplement": "blimp", "global_piqa": name}.get(task.kind, task.kind)
        write_json(root / official_task / name / "predictions.json", predictions(*zip(*chosen, strict=True)))


_FORMAT_VERSION = 1
_BACKENDS = ("causal", "mlm", "mntp", "rtd")


def check_backend(backend: str) -> None:
    require(backend in _BACKENDS, f"backend={backend} does not exist. Choose from: {', '.join(_BACKENDS)}.")


class Conventions(NamedTuple):
    """How the user's own texts are read. None leaves the choice to the kind of task."""

    start_token: bool | None = None
    word_boundary: bool | None = None
    within_word: bool = False
    # The name of the model's own ScoringRule, if that is used.
    rule: str = ""
    # The arguments of its network that were changed, as in "loops=4".
    overrides: str = ""

    def rule_for(self, task: Any) -> str:
        """The age of acquisition spans milestones, of which some may be another objective's."""
        return "" if task.kind == "aoa" else self.rule

    def settings(self, task: Any) -> str:
        return f"{self.of(task)} {self.overrides}".strip()

    def of(self, task: Any) -> str:
        """Those that bear on a task's score, where they differ from its plain reading."""
        if not (task.is_of_words or task.kind is None):
            return ""
        boundary = task.is_of_words and (task.kind != "syntaxgym" if self.word_boundary is None else self.word_boundary)
        start = [] if self.start_token is None else [f"start_token={str(self.start_token).lower()}"]
        return " ".join([*start, *["word_boundary=true"] * boundary, *["within_word=true"] * self.within_word])


USUAL = Conventions()


@dataclass(frozen=True)
class TaskResult:
    task: Task
    # For each item, its candidates' scores, the right one first. For a suite's, the surprisals of its regions.
    log_probs: list[list[float]]

    @cached_property
    def credits(self) -> list[float]:
        """As in Hu et al., only a suite's first prediction counts."""
        scored = zip(self.task.items, self.log_probs, strict=True)
        return [float(i.outcomes(found)[0]) if isinstance(i, SuiteItem) else credit(found) for i, found in scored]

    @cached_property
    def overall(self) -> Accuracy:
        return self._of(range(len(self.log_probs)))

    @property
    def chance(self) -> float | None:
        """A suite's depends on its formulas."""
        shares = (weight / len(item.sentences) for item, weight in zip(self.task.items, self._weights, strict=True))
        return None if self.task.is_of_words else 100 * math.fsum(shares)

    def by(self, grouping: Literal["subtask", "phenomenon"]) -> dict[str, Accuracy]:
        groups = defaultdict(list)
        for index, item in enumerate(self.task.items):
            groups[getattr(item, grouping)].append(index)
        return {name: self._of(groups[name]) for name in sorted(groups)}

    @cached_property
    def _weights(self) -> list[float]:
        return self.task.weights()

    def _of(self, indices: Sequence[int]) -> Accuracy:
        ties = 0 if self.task.is_of_words else sum(len(winners(self.log_probs[index])) > 1 for index in indices)
        return _accuracy([self.credits[i] for i in indices], [self._weights[i] for i in indices], ties)

    def may_show(self, item: Item) -> bool:
        """EWoK's authors forbid passing on its items as text, in whatever form a user holds them."""
        names = (self.task.kind or "", self.task.folder.rpartition("/")[2], item.path.name)
        return not any("ewok" in name.lower() for name in names)

    def rows(self) -> Iterator[dict[str, Any]]:
        several_folders = len({item.path.parent for item in self.task.items}) > 1
        for item, found, correct, weight in zip(
            self.task.items, self.log_probs, self.credits, self._weights, strict=True
        ):
            yield {
                "task": self.task.name,
                "file": f"{item.path.parent.name}/{item.path.name}" if several_folders else item.path.name,
                "line": item.line,
                "surprisals" if self.task.is_of_words else "log_probs": found,
                "subtask": item.subtask,
                "correct": correct,
                "weight": weight,
                **({"sentences": list(item.sentences)} if self.may_show(item) else {}),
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
    # Of a folder of runs, by their names.
    runs: Mapping[str, "Evaluation"] = field(default_factory=dict)
    # The backend for tasks of words and regions, where it is another.
    word_backend: str | None = None
    conventions: Conventions = USUAL

    @classmethod
    def of(cls, backend: str, measured: Iterable[tuple[Any, Any]], **others: Any) -> "Evaluation":
        """From tasks, each with what `score_task` gave. The age of acquisition, of several models, is left out."""
        measured = list(measured)
        results = [TaskResult(task, found) for task, found in measured if isinstance(task, Task)]
        human = [ReadingResult(task, found) for task, found in measured if isinstance(task, ReadingTask)]
        return cls(backend, results, human=human, **others)

    @property
    def measured(self) -> list[tuple[Any, Any]]:
        """The reverse of `of`."""
        tables = [(each.task, each.surprisals) for each in self.human if isinstance(each, ReadingResult)]
        return [*((result.task, result.log_probs) for result in self.results), *tables]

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
            settings = {"settings": chosen} if (chosen := self.conventions.settings(task)) else {}
            backend = self.word_backend if self.word_backend and task.is_of_words else self.backend
            backend = (backend == self.backend and self.conventions.rule_for(task)) or backend
            return {"folder": task.folder, "fingerprint": task.fingerprint, "backend": backend} | settings | commit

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


# An evaluation in the terminal.


def print_evaluation(evaluation: Evaluation) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("Task and phenomenon", overflow="fold")
    for heading in ("Score", "95% interval", "Items", "Ties"):
        table.add_column(heading, justify="right", no_wrap=True)
    for result in evaluation.results:
        table.add_row(*_cells(result.task.name, result.overall), style="bold")
        phenomena = result.by("phenomenon")
        # With one group only, as in one file of entity tracking, the subtasks say more.
        parts = phenomena if len(phenomena) > 1 else result.by("subtask")
        if len(parts) > 1:
            for name, part in parts.items():
                table.add_row(*_cells(f"  {name}", part))
    for each in evaluation.human:
        for name, score in each.scores.items():
            is_whole = name == each.task.name
            shown = name if is_whole else "  " + name.removeprefix(f"{each.task.name}/")
            table.add_row(
                Text(printable(shown)), f"{score:.{4 if DELTA_LL in name else 2}f}", style="bold" if is_whole else None
            )
    console.print(table)
    for each in evaluation.human:
        note(f"{each.task.name}: {each.remark}.")
    if evaluation.milestones:
        console.print("", _milestones(evaluation), sep="\n")
    if any(result.overall.ties for result in evaluation.results):
        note("A tie counts as the share that a random choice would win.")
    if evaluation.backend == "rtd":
        note("backend=rtd scores how original the tokens look, which is not comparable with the leaderboard.")


def _milestones(evaluation: Evaluation) -> Table:
    table = Table("Milestone", box=box.SIMPLE_HEAD, show_edge=False)
    names = [name for name in next(iter(evaluation.milestones.values())).scores if "/" not in name]
    for name in names:
        table.add_column(Text(printable(name)), justify="right", overflow="fold")
    for milestone, stage in evaluation.milestones.items():
        table.add_row(milestone, *(f"{stage.scores[name]:.2f}" for name in names))
    return table


def _cells(name: str, accuracy: Accuracy) -> list[Text | str]:
    interval = f"{accuracy.low:.1f} to {accuracy.high:5.1f}"
    return [
        Text(printable(name)),
        f"{accuracy.score:.2f}",
        interval,
        f"{accuracy.items:,}",
        f"{accuracy.ties:,}",
    ]
