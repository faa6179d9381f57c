"""Results that are built once: keyed by content, built under a lock, published by rename."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from babylm.console import note, warn
from babylm.files import atomic_folder, remove_drafts, write_json

_MANIFEST = "manifest.json"
_FORMAT_VERSION = 1


def cache_root(cache_dir: str | Path | None) -> Path:
    """The `cache_dir` setting as a path; by default the user's cache folder."""
    return Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("babylm")


def fingerprint(*parts: object) -> str:
    """A short digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(root: Path, kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """Return the folder `root/kind/key`, after `build(empty_folder)` unless an intact one is there."""
    entry = root / kind / key
    if is_intact(entry):
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_name(f".{key}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        note(f"Waiting for another process that is preparing {entry}")
        lock.acquire()
    try:
        if not is_intact(entry):
            if entry.exists():
                warn(f"the cache entry {entry} is damaged, and is built again.")
            remove_drafts(entry.parent, key)
            with atomic_folder(entry) as draft:
                build(draft)
                write_json(draft / _MANIFEST, {"format_version": _FORMAT_VERSION, "files": _digests(draft)})
    finally:
        lock.release()
    return entry


def _digests(folder: Path) -> dict[str, str]:
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / _MANIFEST)
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


def is_intact(entry: Path) -> bool:
    try:
        recorded = json.loads((entry / _MANIFEST).read_bytes())["files"]
        return bool(recorded) and all(file_digest(entry / name) == recorded[name] for name in recorded)
    except (OSError, ValueError, KeyError, TypeError):
        return False
