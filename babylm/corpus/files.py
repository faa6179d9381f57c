"""Which files a corpus consists of, and which sources a name stands for."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from babylm.console import caution, note
from babylm.corpus.scanning import Scan
from babylm.errors import require

# Keeps out of a corpus what merely lies beside it: other splits, stray files and copies.

_TRAIN, _VALID, _TEST = "train(?:ing)?", "dev|devel|val|valid|validation", "test|eval|held[-_]?out"
_STRAY = re.compile(
    r".*\.(sh|bash|bat|ps1|py|pyc|ipynb|r|pl|js|css|ya?ml|toml|cfg|ini|log|lock|bak|orig|tmp|swp|md5|sha\d+|cdc"
    r"|png|jpe?g|gif|svg|wav|mp[34]|flac)"
    r"|makefile|dockerfile|requirements\.txt|(changelog|citation|checksums?|md5sums?|sha\d+sums?)(\..*)?"
    r"|(dataset_infos?|dataset_dict|(dataset_)?metadata|config|state)\.json|file_metadata\.csv",
    re.IGNORECASE,
)


def listed(names: Iterable[object], most: int = 20) -> str:
    distinct = list(dict.fromkeys(map(str, names)))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def without_strays(files: list[Path], base: Path, key: str, rules: int) -> list[Path]:
    """Those of the files found below `base` that are text of the split which `key` asks for."""
    strays = [file for file in files if _STRAY.fullmatch(file.name)]
    if len(strays) < len(files):
        files = _without(files, strays, "no corpus by name", key, rules)

    own, other = (_VALID, f"{_TRAIN}|{_TEST}") if key == "data.valid" else (_TRAIN, f"{_VALID}|{_TEST}")
    names = {file: Path(os.path.relpath(file, base)).as_posix().lower() for file in files}
    own_word, other_word = (re.compile(rf"(?<![a-z])({split})(?![a-z])") for split in (own, other))
    # Not any word of a name: the_test_of_time.txt is a book, unless there is a the_train_of_time.txt too.
    other_part = re.compile(rf"(^|[./])({other})([-_]?\d[^./]*)?([./]|$)")
    patterns = {own_word.sub("*", name) for name in names.values() if own_word.search(name)}
    others = [
        file
        for file, name in names.items()
        if other_word.sub("*", name) in patterns or (other_part.search(name) and not own_word.search(name))
    ]
    if patterns and len(others) < len(files):
        return _without(files, others, "of another split", key, rules)
    others = [file for file, name in names.items() if other_word.search(name)]
    if 0 < len(others) < len(files):
        caution(f"{key} includes what may be another split, by its name: {listed(others)}.")
    return files


def without_copies(scans: list[Scan], named: Collection[Path], key: str, rules: int) -> list[Scan]:
    """Each text once, under its shortest name. Files that the user `named` one by one all stay."""
    first: dict[str, Scan] = {}
    copies: dict[Scan, str] = {}
    for scan in sorted(scans, key=lambda scan: (scan.path not in named, len(str(scan.path)))):
        if (original := first.setdefault(scan.text_digest, scan)) is not scan:
            copies[scan] = f"{scan.path} (as {original.path})"
    if meant := [text for scan, text in copies.items() if scan.path in named]:
        caution(f"{key} names the same text more than once, and it counts each time: {listed(meant, 5)}.")
    found = {scan: text for scan, text in copies.items() if scan.path not in named}
    _tell(list(found.values()), "the same text again", key, rules)
    return [scan for scan in scans if rules == 1 or scan not in found]


def _without(files: list[Path], unwanted: list[Path], why: str, key: str, rules: int) -> list[Path]:
    _tell(unwanted, why, key, rules)
    return files if rules == 1 else sorted(set(files) - set(unwanted))


def _tell(names: Sequence[object], why: str, key: str, rules: int) -> None:
    files = f"{len(names):,} files that are" if len(names) > 1 else "1 file that is"
    if names and rules == 1:
        caution(f"{key} includes {files} {why} (data.rules=1): {listed(names, 8)}.")
    elif names:
        caution(f"{key} leaves out {files} {why}: {listed(names, 8)}. To read such a file, name it in {key}.")


# The files that a path, a folder, a glob or a list of them stands for.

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
        files += without_strays([file for file in found if not is_named(os.path.abspath(file))], base, key, rules)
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


# Which sources a name in the settings stands for.


def goes_by(source: str, names: Iterable[str]) -> bool:
    """A source goes by its path, by each folder in it, and by its file's name with or without endings."""
    parts = source.casefold().split("/")
    own = {"/".join(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop)}
    own |= {path[:place] for path in own for place, char in enumerate(path) if char == "."}
    wanted = [name.casefold().strip("/") for name in names]
    return any(name in own or any(fnmatchcase(path, name) for path in own) for name in wanted)


def named(name: str, sources: Sequence[str], key: str) -> list[int]:
    """The places of the sources that go by `name`, of which there must be one."""
    found = [place for place, source in enumerate(sources) if goes_by(source, [name])]
    require(found, f"{key}: {name} matches no file of data.train, which has {listed(sources, 12)}.")
    return found
