"""The files that a path, a folder, a glob or a list of them stands for."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from babylm.console import note
from babylm.corpus.sifting import listed, sift
from babylm.errors import require

Paths = str | Path | Sequence[str | Path]

_NOT_CORPUS = re.compile(
    r"\..*|~\$.*|.*~|__macosx|thumbs\.db|desktop\.ini|readme.*|(licen[cs]es?|copying)([-.].*)?", re.IGNORECASE
)


def entries_of(paths: Paths) -> list[Path]:
    return [Path(entry).expanduser() for entry in ([paths] if isinstance(paths, str | Path) else paths)]


def find_files(paths: Paths, key: str, rules: int = 2) -> list[Path]:
    """The files in sorted order, each once. `key` is the setting that names them, for messages."""
    require(
        paths and (isinstance(paths, str | Path) or all(paths)), f"{key} is empty. Name a file, a folder or a glob."
    )
    entries = entries_of(paths)
    named = [path for path in entries if path.exists() and not path.is_dir()]
    is_named = set(map(os.path.abspath, named)).__contains__
    files: list[Path] = []
    skipped: list[Path] = []
    for path in entries:
        if path.is_dir():
            base, matches = path, sorted(path.iterdir())
        elif not path.exists():
            base, matches = _expand(path, key, rules)
        else:
            continue
        found = list(_walk(matches, skipped))
        only = f", only {listed(file.name for file in skipped)}" if skipped else ""
        require(found, f"{key}: {path} holds no text files{only}.")
        files += sift([file for file in found if not is_named(os.path.abspath(file))], base, key, rules)
    if skipped:
        note(f"{key}: skipped {listed(file.name for file in skipped)}")
    return sorted({os.path.abspath(file): file for file in files + named}.values(), key=os.path.abspath)


def _expand(path: Path, key: str, rules: int) -> tuple[Path, list[Path]]:
    """The part of a glob that exists, which is taken literally, and the matches."""
    base = next(parent for parent in path.parents if parent.is_dir())
    pattern = str(path) if rules == 1 else str(path.relative_to(base))
    require(glob.escape(pattern) != pattern, f"{key}: {path} does not exist.")
    root = Path() if rules == 1 else base
    matches = sorted(root / match for match in glob.glob(pattern, root_dir=root, recursive=True))
    require(matches, f"{key}: nothing matches {path}.")
    note(f"{key}: the pattern {path} matches {listed(matches, 5)}")
    return base, matches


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
