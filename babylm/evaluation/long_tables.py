"""Tables for R and pandas, with a row for each model and item: the user's columns, the model's, and the values."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from babylm.console import note
from babylm.evaluation.reading import ReadingResult
from babylm.evaluation.results import Evaluation, TaskResult
from babylm.evaluation.stimuli import Stimuli
from babylm.evaluation.syntaxgym import SuiteItem
from babylm.evaluation.word_tables import WordTable
from babylm.spreadsheets import as_csv

Row = Mapping[str, Any]


@dataclass(frozen=True)
class ScoredModel:
    """A final model or a milestone. `columns` are run, seed, words_seen, milestone and the keys that vary."""

    columns: Row
    evaluation: Evaluation
    stimuli: Mapping[Stimuli, Mapping[str, list[Any]]]


def write_long_tables(folder: Path, models: Sequence[ScoredModel]) -> None:
    """All `models` were scored on the same tasks."""
    first, several = models[0], len(models) > 1
    if results := first.evaluation.results:
        given = [_given(result, item) for result in results for item in result.task.items]
        values = ((m.columns, [row for result in m.evaluation.results for row in _values(result)]) for m in models)
        _write(folder / "items.csv", given, values)
    if suites := [result for result in results if result.task.is_of_words]:
        given = [row for result in suites for item in result.task.items for row in _regions(result, item)]
        values = ((m.columns, _region_values(m.evaluation)) for m in models)
        _write(folder / "regions.csv", given, values)
    for stimuli in first.stimuli:
        names = ("surprisal", "n_tokens") if stimuli.name == "stimuli" else ("surprisal",)
        values = (
            (m.columns if several or len(names) > 1 else {}, _rows({name: m.stimuli[stimuli][name] for name in names}))
            for m in models
        )
        _write(folder / f"{stimuli.name}.csv", stimuli.table.rows, values)
    for place, result in enumerate(first.evaluation.human):
        if isinstance(result, ReadingResult) and isinstance(table := result.task.table, WordTable):
            found = (getattr(m.evaluation.human[place], "surprisals")["pred"] for m in models)  # noqa: B009
            values = ((m.columns, _rows({"surprisal": own})) for m, own in zip(models, found, strict=True))
            _write(folder / f"{result.task.name}.words.csv", table.rows, values)


def write_scores(path: Path, models: Sequence[ScoredModel]) -> None:
    rows = []
    for model in models:
        rows += [
            {**model.columns, "task": name, "phenomenon": "", "score": x} for name, x in model.evaluation.scores.items()
        ]
        for result in model.evaluation.results:
            parts = result.by("phenomenon").items()
            rows += [
                {**model.columns, "task": result.task.name, "phenomenon": name, "score": x.score} for name, x in parts
            ]
    path.write_text(as_csv(list(rows[0]), (list(row.values()) for row in rows)), "utf-8", newline="")


def _given(result: TaskResult, item: Any) -> Row:
    texts = {f"sentence_{number}": text for number, text in enumerate(item.sentences, 1)}
    return (item.columns or texts) if result.may_show(item) else {}


def _values(result: TaskResult) -> Iterator[Row]:
    for item, found, correct in zip(result.task.items, result.log_probs, result.credits, strict=True):
        row = {"task": result.task.name, "subtask": item.subtask, "item_id": f"{item.path.name}:{item.line + 1}"}
        name, own = (
            ("prediction", list(map(int, item.outcomes(found)))) if isinstance(item, SuiteItem) else ("log_prob", found)
        )
        yield row | {"correct": correct} | {f"{name}_{number}": value for number, value in enumerate(own, 1)}


def _regions(result: TaskResult, item: Any) -> Iterator[Row]:
    for (condition, number), word in item.regions.items():
        row = {"task": result.task.name, "suite": item.subtask, **item.columns, "condition": condition}
        yield row | {"region_number": number, "region": item.region_names.get(str(number)), "content": word.spelling}


def _region_values(evaluation: Evaluation) -> list[Row]:
    return [
        {"surprisal": x} for each in evaluation.results if each.task.is_of_words for own in each.log_probs for x in own
    ]


def _rows(columns: Mapping[str, Sequence[Any]]) -> list[Row]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _lines(names: Sequence[str], rows: Iterable[Row]) -> list[str]:
    """Each row as CSV, with a comma after it."""

    def cell(value: object) -> object:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value

    # Two more cells, since a lone blank one would be written in quotes.
    text = as_csv([], ([*(cell(row.get(name)) for name in names), "", ""] for row in rows))
    return [line[:-1] for line in text.split("\n")[1:-1]]


def _write(path: Path, given: Sequence[Row], models: Iterable[tuple[Row, Sequence[Row]]]) -> None:
    """The user's cells are made into text once, however many models there are."""
    theirs = [name for name in dict.fromkeys(name for row in given for name in row) if name]
    starts, names = _lines(theirs, given), list[str]()
    with path.open("w", encoding="utf-8", newline="") as file:
        for columns, values in models:
            if not names:
                names = list(dict.fromkeys(name for row in values for name in row))
                header = [_free_name(path, name, [*columns, *names], theirs) for name in theirs]
                file.write(as_csv([*header, *columns, *names]))
            (middle,) = _lines(list(columns), [columns])
            file.writelines(f"{a}{middle}{b[:-1]}\n" for a, b in zip(starts, _lines(names, values), strict=True))


def _free_name(path: Path, name: str, ours: Sequence[str], theirs: Sequence[str]) -> str:
    free = name
    while free in ours or (free != name and free in theirs):
        free += "_given"
    if free != name:
        note(f"{path.name} has a column {name} of its own, so yours is {free} there.")
    return free
