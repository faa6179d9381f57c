"""One table of settings by tasks."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from babylm.errors import UserError, require
from babylm.evaluation.score_store import Score
from babylm.evaluation.submission.rules import AVERAGES
from babylm.files import read_json
from babylm.reporting.comparability import direction
from babylm.reporting.comparison import Comparison, measured
from babylm.reporting.effects import crossed_keys
from babylm.reporting.runs import is_finite, is_run_folder, natural_order
from babylm.reporting.settings import Setting
from babylm.reporting.statistics import Estimate, mean, number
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
                parts = {key: part["score"] for key, part in tasks.get(name, {}).get("phenomena", {}).items()}
                scores[name] = replace(scores[name], phenomena=parts)
        revision = "" if details["revision"] == "main" else f" {details['revision']}"
        return ScoredModel(f"{details['model']}{revision}", folder, scores)
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{folder} does not hold the scores.json and details.json of evaluate or submit.") from None


_MOST_COLUMNS = 13
_LEADERBOARD = [f"eval/{name}" for name in (*AVERAGES["overall"], *AVERAGES)]


MEAN = "eval/mean"


@dataclass(frozen=True)
class Style:
    """The keys of conf/report.yaml that shape the table."""

    decimals: int | None = None
    spread: Literal["interval", "sd", "none"] = "interval"
    mean: bool = False
    chance: bool = True


class Cell(NamedTuple):
    estimate: Estimate
    # Whether it measures what the rest of its column does, and whether its difference from the baseline stands.
    is_comparable: bool
    stands: bool = False
    by_seed: Mapping[str, float] = {}

    def spread(self, kind: str) -> float | None:
        if kind == "sd":
            return stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None
        return None if kind == "none" or self.estimate.high is None else self.estimate.high - self.estimate.value


class Row(NamedTuple):
    name: str
    # None for a model from elsewhere, and for chance.
    seeds: int | None
    cells: dict[str, Cell]
    # In a sweep that crosses keys, its value of each.
    keys: Mapping[str, str] = {}
    is_chance: bool = False


@dataclass(frozen=True)
class PaperTable:
    # By metric.
    titles: dict[str, str]
    rows: list[Row]
    notes: list[str]
    # The notes without which the table would mislead.
    caveats: list[str]
    style: Style

    @property
    def metrics(self) -> list[str]:
        return list(self.titles)

    def is_best(self, row: Row, metric: str) -> bool:
        """As it is printed, so that equal numbers are marked alike."""

        def rank(cell: Cell) -> float:
            return direction(metric) * float(number(metric, cell.estimate.value, self.style.decimals))

        cells = (each.cells.get(metric) for each in self.rows if not each.is_chance)
        rivals, own = [cell for cell in cells if cell and cell.is_comparable], row.cells.get(metric)
        is_rival = own is not None and own.is_comparable and not row.is_chance and len(rivals) > 1
        return bool(direction(metric) and own and is_rival and rank(own) == max(map(rank, rivals)))

    def _text(self, row: Row, metric: str) -> str:
        if (cell := row.cells.get(metric)) is None:
            return ""
        decimals, spread = self.style.decimals, cell.spread(self.style.spread)
        after = "" if spread is None else f" ± {number(metric, spread, decimals)}"
        return (
            number(metric, cell.estimate.value, decimals) + after + "*" * cell.stands + "†" * (not cell.is_comparable)
        )

    def as_table(self) -> Table:
        """Many metrics are rows and the settings columns, or the table would not fit a page."""
        best = [(i, j) for i, row in enumerate(self.rows) for j, m in enumerate(self.titles) if self.is_best(row, m)]
        if len(self.titles) > max(_MOST_COLUMNS, len(self.rows)):
            rows = [["Seeds", *(str(row.seeds or "") for row in self.rows)]]
            rows += [[shown, *(self._text(row, metric) for row in self.rows)] for metric, shown in self.titles.items()]
            bold = {(j + 1, i + 1) for i, j in best}
            return Table(["", *(row.name for row in self.rows)], rows, range(1, len(self.rows) + 1), bold)
        keys = list(self.rows[0].keys) or ["Setting"]
        labels = [list(row.keys.values()) or [row.name, *[""] * (len(keys) - 1)] for row in self.rows]
        rows = [
            [*own, str(r.seeds or ""), *(self._text(r, m) for m in self.titles)]
            for own, r in zip(labels, self.rows, strict=True)
        ]
        header = [*keys, "Seeds", *self.titles.values()]
        return Table(header, rows, range(len(keys), len(header)), {(i, j + len(keys) + 1) for i, j in best})

    def as_csv(self) -> str:
        def numbers(row: Row, metric: str) -> list[object]:
            if (cell := row.cells.get(metric)) is None:
                return [None] * 3
            marks = ["best"] * self.is_best(row, metric) + ["differs"] * cell.stands
            return [
                cell.estimate.value,
                cell.spread(spread),
                ", ".join(marks) if cell.is_comparable else "not comparable",
            ]

        keys, spread = list(self.rows[0].keys), "sd" if self.style.spread == "sd" else "interval"
        header = ["setting", *keys, "seeds", *(m + end for m in self.titles for end in ("", f" {spread}", " mark"))]
        rows = [
            [r.name, *map(r.keys.get, keys), r.seeds, *(x for m in self.titles for x in numbers(r, m))]
            for r in self.rows
        ]
        if self.caveats:
            header, rows = [*header, "caveats"], [[*row, " ".join(self.caveats)] for row in rows]
        return as_csv(header, rows)


def paper_table(comparison: Comparison, models: Sequence[ScoredModel], style: Style | None = None) -> PaperTable:
    style, names, settings = style or Style(), comparison.names, comparison.settings
    # A list of names gives whole settings theirs.
    crossed = crossed_keys(settings) if names or not any(setting.name for setting in settings) else {}
    rows = [Row(s.table_label, len(s.runs), {}, {key: _level(s, key, names) for key in crossed}) for s in settings]
    caveats = list(comparison.warnings)
    # For each metric, what its column was measured on, and what guessing gives there.
    sets: dict[str, str] = {}
    chance = Row("Chance", None, {}, is_chance=True)
    for metric, results in comparison.by_metric.items():
        comparable = comparison.comparable(metric)
        for result in (result for result in results if result.mean):
            assert result.mean
            row = rows[settings.index(result.setting)]
            row.cells[metric] = Cell(result.mean, result in comparable, result.distinguishable, result.by_seed)
            if len(result.by_seed) != row.seeds:
                caveats.append(f"{row.name} has {metric} for {len(result.by_seed)} of its seeds.")
        if comparable and metric.startswith("eval/"):
            scored = measured(metric, comparable[0].setting)[0].scored_on(metric)
            sets[metric] = scored.fingerprint
            chance.cells.update({} if scored.chance is None else {metric: Cell(Estimate(scored.chance), True)})
    scorers = {scored.backend for setting in settings for run in setting.runs for scored in run.tasks.values()}
    alike = Counter(model.name for model in models)
    for model in models:
        name = model.name if alike[model.name] == 1 else f"{model.name} ({model.folder.name})"
        rows.append(Row(names.get(model.folder.name) or names.get(model.name) or name, None, _cells(model, sets)))
        if others := sorted({score.backend for score in model.scores.values()} - {"", *scorers}):
            caveats.append(f"{rows[-1].name} is scored with backend={' and '.join(others)}.")
        caveats += dict.fromkeys(f"{rows[-1].name}: {score.caveat}" for score in model.scores.values() if score.caveat)
    metrics = list(comparison.declared) or _columns(rows)
    rows += [chance] * (style.chance and any(metric in chance.cells for metric in metrics))
    notes = _notes(style, any(row.cells[m].stands for row in rows for m in metrics if m in row.cells))
    if style.mean:
        notes.append(f"Mean is of {', '.join(map(comparison.title, _add_means(rows, metrics)))}, and is not tested.")
        metrics.append(MEAN)
    if any(not row.cells[m].is_comparable for row in rows for m in metrics if m in row.cells):
        caveats.append(
            "† is measured on other items, text or tokens than the rest of its column, and does not compare."
        )
    notes += [
        f"{row.name} is {s.spelt_out}." for s, row in zip(settings, rows, strict=False) if row.name != s.spelt_out
    ]
    return PaperTable({metric: comparison.title(metric) for metric in metrics}, rows, notes + caveats, caveats, style)


def _level(setting: Setting, key: str, names: Mapping[str, str]) -> str:
    return names.get(f"{key}={setting.values[key]}") or names.get(setting.values[key]) or setting.shown[key]


def _notes(style: Style, has_marks: bool) -> list[str]:
    spread = {"interval": " ± half of the 95% interval", "sd": " ± standard deviation", "none": ""}[style.spread]
    marks = ["* differs from the first setting, at p < 0.05 after Holm's correction."] * has_marks
    return [f"Mean{spread} over seeds. Bold is the best mean, which may be best by chance.", *marks]


def _add_means(rows: Sequence[Row], metrics: Sequence[str]) -> list[str]:
    """Give each row that has them all the mean of the tasks among `metrics`, seed by seed. Returns those tasks."""
    scores = [m for m in metrics if m.startswith("eval/") and m[5:] not in AVERAGES and "/delta_ll" not in m]
    scores = [m for m in scores if m.rpartition("/")[0] not in scores]
    require(scores, "mean=true needs a task's score among the table's columns.")
    for row in (row for row in rows if all(metric in row.cells for metric in scores)):
        cells = [row.cells[metric] for metric in scores]
        by_seed = {
            s: fmean(c.by_seed[s] for c in cells) for s in cells[0].by_seed if all(s in c.by_seed for c in cells)
        }
        estimate = mean(list(by_seed.values())) if by_seed else Estimate(fmean(cell.estimate.value for cell in cells))
        row.cells[MEAN] = Cell(estimate, all(cell.is_comparable for cell in cells), by_seed=by_seed)
    return scores


def _cells(model: ScoredModel, sets: dict[str, str]) -> dict[str, Cell]:
    """A user's task is named after its folder, so it is found by its content. `sets` gains those that are new."""
    cells = {}
    for task, score in model.scores.items():
        metric, part = f"eval/{task}", task.partition("/")[2]
        same = [m for m, own in sets.items() if own == score.fingerprint and "".join(m.split("/")[2:]) == part]
        metric = metric if metric in same or not same else same[0]
        cells[metric] = Cell(Estimate(score.score), sets.setdefault(metric, score.fingerprint) == score.fingerprint)
        parts = (part for part in score.phenomena if f"{metric}/{part}" in sets)
        cells |= {f"{metric}/{p}": Cell(Estimate(score.phenomena[p]), cells[metric].is_comparable) for p in parts}
    return cells


def _columns(rows: Sequence[Row]) -> list[str]:
    found = sorted({metric for row in rows for metric in row.cells})
    ordered = [*(metric for metric in _LEADERBOARD if metric in found), *(m for m in found if m not in _LEADERBOARD)]
    return [metric for metric in ordered if not metric.startswith("train/")] or ordered
