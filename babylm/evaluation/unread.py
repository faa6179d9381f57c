"""Names what lies among the tasks and looks like one, but is not read."""

import re
from collections.abc import Callable
from pathlib import Path

from babylm.console import caution, note
from babylm.evaluation.formats import is_item_file

_ARCHIVE = re.compile(r"\.(zip|7z|rar|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_MAY_HOLD_ITEMS = re.compile(r"\.(json|jsonl|txt|tab|xlsx?|ods|numbers|arrow|pq|csv|tsv)(\.\w+)?$", re.IGNORECASE)


def unpacking_advice(path: Path) -> str | None:
    """None unless `path` is named like an archive."""
    if not _ARCHIVE.search(path.name):
        return None
    password = ", with the password in the challenge's README (github.com/babylm-org/babylm-eval)"
    return f"Unpack it into the folder {_unpacked(path)}{password * path.name.startswith('ewok')}."


def name_unread(folder: Path, entries: list[Path], kind_of: Callable[[Path], str | None]) -> None:
    """`kind_of` gives the challenge's task that a name stands for."""
    others = []
    for entry in entries:
        if entry.is_dir() or is_item_file(entry):
            continue
        if advice := unpacking_advice(entry):
            if not _unpacked(entry).is_dir():
                caution(f"{entry} is an archive, and is not scored. {advice}")
        elif kind_of(entry.with_name(entry.name.partition(".")[0])) or not entry.exists():
            caution(f"{entry} is not scored: a task is a folder of .jsonl, .csv, .tsv or .parquet files.")
        elif _MAY_HOLD_ITEMS.search(entry.name):
            others.append(entry.name)
    if others:
        note(f"Not read in {folder}, being neither .jsonl, .csv, .tsv nor .parquet: {', '.join(others)}")


def _unpacked(archive: Path) -> Path:
    return archive.parent / _ARCHIVE.sub("", archive.name)
