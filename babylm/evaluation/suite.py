"""All that eval_data can hold for a language model: items to choose from, reading times and ages of acquisition."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from babylm.console import note
from babylm.errors import require
from babylm.evaluation.aoa import CHILDREN, CONTEXTS, AoaTask, read_aoa
from babylm.evaluation.formats import is_item_file
from babylm.evaluation.reading import ReadingTask, is_count_table, is_reading_table, read_table
from babylm.evaluation.tasks import Task, find_tasks, open_source

AnyTask = Task | ReadingTask | AoaTask
NO_SURPRISAL = "backend=rtd gives no probabilities of words"
IN_ORDER = "it predicts a word from the text before it, and this model reads a transformed language"
WITHOUT_PROBABILITIES = dict.fromkeys(("reading", "aoa", "syntaxgym"), NO_SURPRISAL)


def load_suite(eval_data: str | Path, cache_root: Path, **options: Any) -> list[AnyTask]:
    """As `load_tasks`, with the reading times and ages of acquisition after the tasks of items."""
    source = open_source(eval_data, cache_root, **options)
    tables: list[Path] = []
    aoa_folders: dict[Path, None] = {}

    @cache
    def claims(path: Path) -> bool:
        if path.name.startswith((CONTEXTS, CHILDREN)):
            aoa_folders[path.parent] = None
        elif is_item_file(path) and is_reading_table(path, source.options, source.columns):
            tables.append(path)
        else:
            return is_item_file(path) and is_count_table(path, source.options)
        return True

    tasks: list[AnyTask] = [*find_tasks(source, claims)]
    human: list[ReadingTask | AoaTask] = [read_table(path, source.options, source.columns) for path in tables]
    human += [read_aoa(folder, source.options) for folder in aoa_folders]
    require(tasks or human, f"eval_data={eval_data} holds no task.")
    for task in human:
        other = next((known for known in tasks if known.name == task.name), None)
        require(
            other is None or other.fingerprint == task.fingerprint,
            f"{task.path} and another file would both be the task {task.name}. "
            "Point eval_data at a folder that holds only one of them.",
        )
        if other is None:
            tasks.append(replace(task, commit=source.commit))
    return tasks


def possible(tasks: list[AnyTask], impossible: dict[str, str], asked: bool) -> list[AnyTask]:
    """Without the kinds of task that are `impossible`, for the reason given. One that was asked for is refused."""
    kept = [task for task in tasks if task.kind not in impossible]
    for task in tasks:
        if task.kind in impossible:
            require(kept and not asked, f"{task.name} cannot be scored: {impossible[task.kind]}.")
            note(f"{task.name} is not scored: {impossible[task.kind]}.")
    return kept


def possible_when_transformed(tasks: list[AnyTask], asked: bool) -> list[AnyTask]:
    own = [task for task in tasks if task.kind == "reading" and task.is_of_words]
    rest = possible([task for task in tasks if task not in own], dict.fromkeys(("reading", "aoa"), IN_ORDER), asked)
    return [task for task in tasks if task in own or task in rest]
