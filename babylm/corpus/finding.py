"""The files that a path, a folder, a glob or a list of them stands for."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from babylm.console import note
from babylm.errors import require

Paths = str | Path | Sequence[str | Path]

_NOT_CORPUS = re.compile(
    r"\..*|~\$.*|.*~|__macosx|thumbs\.db|desktop\.ini|readme.*|(licen[cs]es?|copying)([-.].*)?", re.IGNORECASE
)


def find_files(paths: Paths, key: str) -> list[Path]:
    """The files in sorted order, each once. `key` is the setting that names them, for messages."""
    entries = [paths] if isinstance(paths, str | Path) else list(paths)
    require(entries and all(entries), f"{key} is empty. Name a file, a folder or a glob.")
    files: list[Path] = []
    skipped: list[Path] = []
    for entry in entries:
        path = Path(entry).expanduser()
        if path.exists():
            found = list(_walk(sorted(path.iterdir()), skipped)) if path.is_dir() else [path]
        else:
            require(glob.escape(str(path)) != str(path), f"{key}: {path} does not exist.")
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))
            require(matches, f"{key}: nothing matches {path}.")
            found = list(_walk(matches, skipped))
        require(found, f"{key}: {path} holds no text files{f', only {_listed(skipped)}' if skipped else ''}.")
        files += found
    if skipped:
        note(f"{key}: skipped {_listed(skipped)}")
    return sorted({os.path.abspath(file): file for file in files}.values(), key=os.path.abspath)


def _walk(paths: list[Path], skipped: list[Path], above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    for path in paths:
        if _NOT_CORPUS.fullmatch(path.name):
            skipped.append(path)
        elif not path.is_dir():
            yield path
        elif path.resolve() in (seen := above | {path.parent.resolve()}):
            skipped.append(path)  # A link to a folder above would be followed for ever.
        else:
            yield from _walk(sorted(path.iterdir()), skipped, seen)


def _listed(paths: list[Path]) -> str:
    names = list(dict.fromkeys(path.name for path in paths))
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
