"""One table of settings by tasks."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from babylm.errors import UserError, require
from babylm.evaluation.score_store import Score
from babylm.evaluation.submission.rules import AVERAGES
from babylm.files import read_json
from babylm.reporting.comparability import direction
from babylm.reporting.comparison import Comparison, measured
from babylm.reporting.runs import is_finite, is_run_folder, natural_order
from babylm.reporting.statistics import Estimate, number
from babylm.reporting.tables import Table
from babylm.spreadsheets import as_csv
from babylm.training.run_folder import of_known_format


@dataclass(frozen=True)
class ScoredModel:
    """One that `evaluate` or `submit` has scored, as a further row of the table."""

    name: str
    folder: Path
    # By task.
    scores: dict[str, Score]


def find_scored_models(named: Sequence[Path], beside_runs: Sequence[Path]) -> list[ScoredModel]:
    """Those at any depth under the folders. A run's own scores are in its row already."""
    folders = []
    for root in named:
        found = list(_result_folders(root)) if root.is_dir() else []
        require(found, f"models={root} holds no scores. Name the output_dir of evaluate or submit.")
        folders += found
    models = [_read(folder) for folder in folders]
    models += [_read(folder) for root in beside_runs for folder in _result_folders(root) if _is_ours(folder)]
    return list({model.folder.resolve(): model for model in models}.values())


def _result_folders(folder: Path) -> Iterator[Path]:
    if all((folder / name).is_file() for name in ("scores.json", "details.json")):
        yield folder
    elif not is_run_folder(folder):
        for name in sorted(os.listdir(folder), key=natural_order):
            if not name.startswith(".") and (folder / name).is_dir() and not (folder / name).is_symlink():
                yield from _result_folders(folder / name)


def _is_ours(folder: Path) -> bool:
    details = read_json(folder / "details.json")
    return (
        isinstance(details, dict) and {"format_version", "model", "tasks"} <= details.keys() and "recipe" not in details
    )


def _read(folder: Path) -> ScoredModel:
    try:
        details = of_known_format(read_json(folder / "details.json"), folder / "details.json")
        tasks, scores = details["tasks"] | details.get("human", {}), {}
        for name, value in read_json(folder / "scores.json").items():
            about = tasks.get(name) or tasks.get(name.partition("/")[0], {})
            if is_finite(value):
                said = {key: str(about.get(key) or "") for key in ("fingerprint", "folder", "backend", "caveat")}
                scores[name] = Score(name, value, **said)  # type: ignore[arg-type]
        revision = "" if details["revision"] == "main" else f" {details['revision']}"
        return ScoredModel(f"{details['model']}{revision}", folder, scores)
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{folder} does not hold the scores.json and details.json of evaluate or submit.") from None


_LEADERBOARD = [f"eval/{name}" for name in (*AVERAGES["overall"], *AVERAGES)]


class Cell(NamedTuple):
    estimate: Estimate
    # Whether it measures what the rest of its column does.
    is_comparable: bool

    @property
    def half(self) -> float | None:
        return None if self.estimate.high is None else self.estimate.high - self.estimate.value


class Row(NamedTuple):
    name: str
    # None for a model from elsewhere.
    seeds: int | None
    cells: dict[str, Cell]


@dataclass(frozen=True)
class PaperTable:
    metrics: list[str]
    rows: list[Row]
    notes: list[str]
    # The notes without which the table would mislead.
    caveats: list[str]

    def is_best(self, row: Row, metric: str) -> bool:
        """As it is printed, so that equal numbers are marked alike."""

        def rank(cell: Cell) -> float:
            return direction(metric) * float(number(metric, cell.estimate.value))

        rivals = [cell for each in self.rows if (cell := each.cells.get(metric)) and cell.is_comparable]
        own = row.cells.get(metric)
        return bool(direction(metric) and len(rivals) > 1 and own in rivals and rank(own) == max(map(rank, rivals)))

    def as_table(self) -> Table:
        def text(metric: str, cell: Cell | None) -> str:
            if cell is None:
                return ""
            spread = "" if cell.half is None else f" ± {number(metric, cell.half)}"
            return number(metric, cell.estimate.value) + spread + "†" * (not cell.is_comparable)

        header = ["Setting", "Seeds", *(metric.removeprefix("eval/") for metric in self.metrics)]
        rows = [[r.name, str(r.seeds or ""), *(text(m, r.cells.get(m)) for m in self.metrics)] for r in self.rows]
        bold = {
            (i, j) for i, row in enumerate(self.rows) for j, m in enumerate(self.metrics, 2) if self.is_best(row, m)
        }
        return Table(header, rows, right=range(1, len(header)), bold=bold)

    def as_csv(self) -> str:
        def numbers(row: Row, metric: str) -> list[object]:
            if (cell := row.cells.get(metric)) is None:
                return [None] * 3
            mark = "best" if self.is_best(row, metric) else "" if cell.is_comparable else "not comparable"
            return [cell.estimate.value, cell.half, mark]

        header = ["setting", "seeds", *(m + ending for m in self.metrics for ending in ("", " interval", " mark"))]
        rows = [[r.name, r.seeds, *(x for m in self.metrics for x in numbers(r, m))] for r in self.rows]
        if self.caveats:
            header, rows = [*header, "caveats"], [[*row, " ".join(self.caveats)] for row in rows]
        return as_csv(header, rows)


def paper_table(
    comparison: Comparison, models: Sequence[ScoredModel], names: Mapping[str, str], wanted: Sequence[str] = ()
) -> PaperTable:
    """`wanted` chooses and orders the columns."""
    rows = [Row(setting.label, len(setting.runs), {}) for setting in comparison.settings]
    notes = ["Mean ± half of the 95% interval over seeds. Bold is the best mean, which may be best by chance."]
    caveats = list(comparison.warnings)
    # For each metric, what its column was measured on, and by which scorers.
    sets: dict[str, str] = {}
    for metric, results in comparison.by_metric.items():
        comparable = comparison.comparable(metric)
        for result in (result for result in results if result.mean):
            assert result.mean
            row = rows[comparison.settings.index(result.setting)]
            row.cells[metric] = Cell(result.mean, result in comparable)
            if len(result.by_seed) != row.seeds:
                caveats.append(f"{row.name} has {metric} for {len(result.by_seed)} of its seeds.")
        if comparable and metric.startswith("eval/"):
            sets[metric] = measured(metric, comparable[0].setting)[0].scored_on(metric).fingerprint
    scorers = {
        scored.backend for setting in comparison.settings for run in setting.runs for scored in run.tasks.values()
    }
    alike = Counter(model.name for model in models)
    for model in models:
        name = model.name if alike[model.name] == 1 else f"{model.name} ({model.folder.name})"
        rows.append(Row(names.get(model.folder.name) or names.get(model.name) or name, None, _cells(model, sets)))
        if others := sorted({score.backend for score in model.scores.values()} - {"", *scorers}):
            caveats.append(f"{rows[-1].name} is scored with backend={' and '.join(others)}.")
        caveats += dict.fromkeys(f"{rows[-1].name}: {score.caveat}" for score in model.scores.values() if score.caveat)
    table = PaperTable(_columns(rows, wanted), rows, notes, caveats)
    if any(not row.cells[m].is_comparable for row in rows for m in table.metrics if m in row.cells):
        caveats.append(
            "† is measured on other items, text or tokens than the rest of its column, and does not compare."
        )
    notes += [f"{setting.name} is {setting.spelt_out}." for setting in comparison.settings if setting.name]
    notes += caveats
    return table


def _cells(model: ScoredModel, sets: dict[str, str]) -> dict[str, Cell]:
    """A user's task is named after its folder, so it is found by its content. `sets` gains those that are new."""
    cells = {}
    for task, score in model.scores.items():
        metric, part = f"eval/{task}", task.partition("/")[2]
        same = [m for m, own in sets.items() if own == score.fingerprint and "".join(m.split("/")[2:]) == part]
        metric = metric if metric in same or not same else same[0]
        cells[metric] = Cell(Estimate(score.score), sets.setdefault(metric, score.fingerprint) == score.fingerprint)
    return cells


def _columns(rows: Sequence[Row], wanted: Sequence[str]) -> list[str]:
    found = sorted({metric for row in rows for metric in row.cells})
    for name in wanted:
        require({name, f"eval/{name}"} & set(found), f"metrics: no run has {name}. Choose from: {', '.join(found)}.")
    if wanted:
        return [name if name in found else f"eval/{name}" for name in wanted]
    ordered = [*(metric for metric in _LEADERBOARD if metric in found), *(m for m in found if m not in _LEADERBOARD)]
    return [metric for metric in ordered if not metric.startswith("train/")] or ordered
