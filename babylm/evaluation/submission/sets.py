"""Finds the challenge's sets, and says which are absent or not whole."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from babylm.corpus.reading import ReadOptions
from babylm.errors import require
from babylm.evaluation.aoa import AoaTask, read_aoa
from babylm.evaluation.download import download_glue, download_official
from babylm.evaluation.finetuning.data import GLUE, Classification, OwnTable, find_files, read_task
from babylm.evaluation.formats import file_stem, is_item_file
from babylm.evaluation.reading import ReadingTask, read_table
from babylm.evaluation.submission.rules import DATA_SET, SETS
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.tasks import load_tasks, unpacking_advice

_GLUE_FOLDER = "glue_filtered"


@dataclass(frozen=True)
class Sets:
    # By the official name of their folder.
    tasks: dict[str, AnyTask]
    glue: list[Classification]
    # Those that lie unopened among the sets.
    archives: list[Path]

    @property
    def short(self) -> dict[str, str]:
        """The sets and GLUE tasks whose counts the leaderboard would reject, each with what it has and lacks."""
        short = {}
        for name, task in self.tasks.items():
            (subtasks, rows), official = _counts(task), SETS[name]
            if (subtasks, rows) != (official.subtasks, official.rows):
                parts = (
                    f" in {subtasks:,} of {official.subtasks} parts"
                    if official.subtasks not in (1, official.rows)
                    else ""
                )
                short[name] = f"{name} has {rows:,} rows{parts}, and the official set {official.rows:,}"
        for glue in self.glue:
            if (rows := len(glue.valid.labels)) != (wanted := GLUE[glue.name].valid_rows):
                short[glue.name] = f"{glue.name} has {rows:,} validation rows, and the official task {wanted:,}"
        return short

    def findings(self, keep_short: bool) -> Iterator[str]:
        absent = defaultdict(list)
        for name in SETS:
            if name not in self.tasks:
                absent[SETS[name].where].append(name)
        if lacking := [name for name in GLUE if name not in {task.name for task in self.glue}]:
            absent[DATA_SET].append(f"{_GLUE_FOLDER} ({', '.join(lacking)})")
        for where, names in absent.items():
            yield f"eval_data lacks {', '.join(names)}: {where}."
        for archive in self.archives if absent else ():
            yield f"{archive} is an archive, and is not read. Unpack it, and name the folder in eval_data=[...]."
        short = self.short
        fate = "The leaderboard will reject the file." if keep_short else "It is scored, but left out of the file."
        yield from (f"{problem}. {fate}" for problem in short.values())
        yield from (task.departure for task in self.glue if task.departure and task.name not in short)


def _counts(task: AnyTask) -> tuple[int, int]:
    if isinstance(task, ReadingTask):
        return 1, len(task.words)
    if isinstance(task, AoaTask):
        return len(task.contexts), task.size
    return len({item.prediction_key or item.subtask for item in task.items}), len(task.items)


def load_sets(eval_data: Sequence[str], cache_root: Path, encoding: str | None, revision: str | None) -> Sets:
    """Each of `eval_data` is a folder, which is searched at any depth, or babylm. The first to have a set gives it."""
    require(revision is None or "babylm" in eval_data, "eval_revision applies to eval_data=babylm.")
    roots = []
    for source in eval_data:
        if source == "babylm":
            roots += [
                download_official(name, cache_root, revision, quiet=True)[0] for name in ("babylm", "babylm_fast")
            ]
            roots.append(download_glue(cache_root, revision))
        else:
            roots.append(Path(source).expanduser())
            require(source.strip() and roots[-1].is_dir(), f"eval_data={source} is not a folder. Give one, or babylm.")
    folders, archives = _search(roots)
    require(
        folders, f"eval_data={','.join(eval_data)} has no folder of the challenge, such as blimp_filtered: {DATA_SET}."
    )
    options = ReadOptions(encoding=encoding, encoding_key="eval_encoding")
    tasks = {name: _read(name, folders[name], options, cache_root) for name in SETS if name in folders}
    files = find_files(folders[_GLUE_FOLDER]) if _GLUE_FOLDER in folders else {}
    whole = [name for name in GLUE if {"train", "valid"} <= files.get(name, {}).keys()]
    return Sets(tasks, [read_task(name, files[name], options, OwnTable()) for name in whole], archives)


def _search(roots: Sequence[Path]) -> tuple[dict[str, Path], list[Path]]:
    folders: dict[str, Path] = {}
    archives, seen = [], set()
    for root in roots:
        for place, subfolders, files in os.walk(root, followlinks=True):
            here = Path(place)
            # Our own output has folders of the same names, with predictions in them.
            if here.resolve() in seen or "predictions.json" in files:
                subfolders.clear()
                continue
            seen.add(here.resolve())
            subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
            name = Path(os.path.abspath(here)).name
            if name in (*SETS, _GLUE_FOLDER) and any(is_item_file(here / file) for file in files):
                folders.setdefault(name, here)
            archives += [here / file for file in files if unpacking_advice(here / file)]
    return folders, [archive for archive in archives if archive.name.partition(".")[0] not in folders]


def _read(name: str, folder: Path, options: ReadOptions, cache_root: Path) -> AnyTask:
    if name == "aoa":
        return read_aoa(folder, options)
    if name == "reading":
        tables = (file for file in sorted(folder.iterdir()) if is_item_file(file) and file_stem(file) == "reading_data")
        return read_table(next(tables, folder / "reading_data.csv"), options)
    return load_tasks(folder, cache_root, encoding=options.encoding)[0]
