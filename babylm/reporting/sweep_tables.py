"""What the tables of a sweep's report hold."""

from collections.abc import Sequence
from dataclasses import astuple

from babylm.reporting.comparability import direction
from babylm.reporting.comparison import Comparison, Result
from babylm.reporting.effects import Effect
from babylm.reporting.items import ItemComparison, Tally
from babylm.reporting.runs import counted
from babylm.reporting.statistics import BETTER, Estimate, with_interval
from babylm.reporting.tables import Table
from babylm.spreadsheets import as_csv

ITEMS_NOTE = (
    "An item is gained if more of the setting's seeds than of the baseline's get it right. These intervals "
    "are over items, for the models as trained: they leave out the noise between seeds, and are no verdict."
)
EFFECTS_NOTE = (
    "A main effect is the change from the baseline's value of a key, averaged over the other keys. An interaction is "
    "how much one such change grows with the other."
)
_SENTENCE_CHARS = 200
_RESULT_COLUMNS = ("Setting", "Seeds", "Mean [95%]", "Difference [95%]", "Verdict")
_TALLY_COLUMNS = ("Items", "Gained", "Lost", "Points [95%]")


def overview(comparison: Comparison) -> str:
    runs = sum(len(setting.runs) for setting in comparison.settings)
    text = f"{counted(runs, 'run')} in {counted(len(comparison.settings), 'setting')}."
    return text + (f" The baseline is {comparison.baseline.label}." if len(comparison.settings) > 1 else "")


def method(comparison: Comparison) -> str:
    text = "Intervals, in brackets, are 95% by Student's t over seeds."
    if len(comparison.settings) > 1:
        text += " Differences are paired by seed unless marked."
    if comparison.tests > 1:
        text += (
            f" Each interval holds alone; the verdicts allow for all {comparison.tests} comparisons "
            "(Holm), so that at most 5% of reports claim a difference where there is none."
        )
    if comparison.tests:
        text += " Not distinguishable does not mean equal: the interval shows what is still possible."
    return text


def notices(comparison: Comparison) -> list[str]:
    return [*comparison.warnings, *(f"Left out {run.name}, {run.reason}" for run in comparison.left_out)]


def metric_title(comparison: Comparison, metric: str) -> str:
    return f"{comparison.title(metric)} ({', '.join(filter(None, [metric, BETTER[direction(metric)]]))})"


def _cells(result: Result) -> list[str]:
    seeds, difference = str(len(result.by_seed)), result.difference
    if difference and difference.estimate.p is not None and difference.pairs != len(result.by_seed):
        seeds += f" ({difference.pairs} paired)" if difference.pairs else " (unpaired)"
    return [
        result.setting.table_label,
        seeds,
        with_interval(result.metric, result.mean),
        with_interval(result.metric, difference.estimate if difference else None, signed=True),
        result.verdict,
    ]


def metric_table(results: Sequence[Result]) -> Table:
    return Table(_RESULT_COLUMNS, [_cells(result) for result in results], right=(1, 2, 3))


def whole_table(comparison: Comparison) -> Table:
    rows = [[comparison.title(result.metric), *_cells(result)] for result in comparison.results]
    return Table(("Metric", *_RESULT_COLUMNS), rows, right=(2, 3, 4))


def effects_table(comparison: Comparison) -> Table:
    def verdict(effect: Effect) -> str:
        if effect.adjusted_p is None:
            return "cannot tell"
        return f"{'' if effect.distinguishable else 'not '}distinguishable from noise"

    shown = {(key, x): s.shown[key] for s in comparison.settings for key, x in s.values.items()}
    rows = [
        [
            comparison.title(effect.metric),
            " × ".join(f"{key}={shown[key, value]}" for key, value in effect.levels.items()),
            with_interval(effect.metric, effect.estimate, signed=True),
            verdict(effect),
        ]
        for effect in comparison.effects
    ]
    return Table(("Metric", "Effect of", "Size [95%]", "Verdict"), rows, right=(2,))


def effects_csv(comparison: Comparison) -> str:
    rows = (
        [e.metric, e.term, *astuple(e.estimate), ":".join(e.levels.values()), e.seeds, e.adjusted_p]
        for e in comparison.effects
    )
    return as_csv(["metric", "term", "estimate", "low", "high", "p", "level", "seeds", "p_holm"], rows)


def runs_csv(comparison: Comparison) -> str:
    keys = list(dict.fromkeys(key for setting in comparison.settings for key in setting.values))
    rows = (
        [run.name, run.seed, *map(setting.values.get, keys), metric, value]
        for setting in comparison.settings
        for run in setting.runs
        for metric, value in sorted(run.metrics.items())
    )
    return as_csv(["run", "seed", *keys, "metric", "value"], rows)


def _tally_cells(tally: Tally) -> list[str]:
    counts = [f"{count:,}" for count in (tally.items, tally.gained, tally.lost)]
    return [*counts, with_interval("eval/", tally.difference, signed=True)]


def items_table(comparisons: Sequence[ItemComparison]) -> Table:
    rows = [[each.setting.label, each.task, *_tally_cells(each.overall)] for each in comparisons]
    return Table(("Setting", "Task", *_TALLY_COLUMNS), rows, right=range(2, 6))


def subtasks_table(comparison: ItemComparison) -> Table:
    ranked = sorted(comparison.subtasks.items(), key=lambda entry: -entry[1].difference.value)
    rows = [[name, *_tally_cells(tally)] for name, tally in ranked]
    return Table(("Subtask", *_TALLY_COLUMNS), rows, right=range(1, 5))


def sentences_table(comparison: ItemComparison) -> Table:
    def ending(text: str) -> str:
        return text if len(text) <= _SENTENCE_CHARS else f"…{text[-_SENTENCE_CHARS:]}"

    rows = [
        [
            item[2],
            ending(right),
            ending(wrong),
            "{:.0%} → {:.0%}".format(*correct),
            "{:+.2f} → {:+.2f}".format(*margins),
        ]
        for item, right, wrong, correct, margins in comparison.sentences
    ]
    return Table(("Subtask", "Right", "Wrong", "Seeds right", "Preference, nats"), rows, right=(3, 4))


def sentences_csv(comparisons: Sequence[ItemComparison]) -> str:
    header = ["setting", "task", "file", "line", "subtask", "right", "wrong", "baseline_correct", "correct"]
    rows = (
        [each.setting.label, each.task, *item[:3], right, wrong, *map(float, correct), *map(float, margins)]
        for each in comparisons
        for item, right, wrong, correct, margins in each.sentences
    )
    return as_csv([*header, "baseline_margin", "margin"], rows)


def differing_keys(comparison: Comparison) -> Table:
    """Also the keys that came with a group's option, since one of them may have been overridden."""
    settings = comparison.settings
    keys = sorted({key for setting in settings for key in setting.keys})
    rows = [[key, *(setting.keys.get(key, "") for setting in settings)] for key in keys]
    return Table(["Key", *(setting.label for setting in settings)], [r for r in rows if len(set(r[1:])) > 1])


def results_csv(comparison: Comparison) -> str:
    def bounded(estimate: Estimate | None) -> list[float | None]:
        return [estimate.value, estimate.low, estimate.high] if estimate else [None] * 3

    keys = list(dict.fromkeys(key for setting in comparison.settings for key in setting.values))
    header = ["setting", *keys, "metric", "seeds", "mean", "mean_low", "mean_high"]
    header += ["difference", "difference_low", "difference_high", "paired_seeds", "p", "p_holm", "verdict"]
    rows, caveats = [], [" ".join(comparison.warnings)] * bool(comparison.warnings)
    for result in comparison.results:
        setting, difference = result.setting, result.difference
        row: list[object] = [
            setting.label,
            *map(setting.values.get, keys),
            result.metric,
            len(result.by_seed),
        ]
        row += [*bounded(result.mean), *bounded(difference.estimate if difference else None)]
        row += [difference.pairs, difference.estimate.p] if difference else [None, None]
        rows.append([*row, result.adjusted_p, result.verdict, *caveats])
    return as_csv(header + ["caveats"] * len(caveats), rows)


def items_csv(comparisons: Sequence[ItemComparison]) -> str:
    """Items are named by file and line: some sets must not be published as text."""
    rows = (
        [each.setting.label, each.task, file, line, subtask, before, after]
        for each in comparisons
        for (file, line, subtask, _), before, after in each.changed
    )
    return as_csv(["setting", "task", "file", "line", "subtask", "baseline_correct", "correct"], rows)
