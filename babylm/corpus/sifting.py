"""Keeps out of a corpus what merely lies beside it: other splits, stray files and copies."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from babylm.console import caution
from babylm.corpus.scanning import Scan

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


def sift(files: list[Path], base: Path, key: str, rules: int) -> list[Path]:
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
