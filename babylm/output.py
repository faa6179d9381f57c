"""The one way to write into a folder of the user's: under a lock, and only over files that babylm wrote there."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from babylm.cache import file_digest
from babylm.errors import UserError, require
from babylm.files import read_json, remove_drafts, require_writable, write_json

_FORMAT_VERSION = 1
_LOCK, _MANIFEST = ".babylm.lock", ".babylm.json"
# It marks a folder of results as finished.
_WRITTEN_LAST = "scores.json"


class FolderTakenError(UserError):
    """The folder holds what this command may not replace, or another job is writing to it."""


@dataclass(frozen=True)
class OutputFolder:
    """A manifest in it has the digests of the files that each command wrote. Once edited, a file is the user's.

    `key` is the setting that names the folder. `recognises` tells our files among those that the manifest does not
    list, such as an earlier release's.
    """

    path: Path
    command: str
    key: str = "output_dir"
    recognises: Callable[[Path], bool] = lambda file: False

    def owns(self, file: Path) -> bool:
        name, manifest = file.relative_to(self.path).as_posix(), self._manifest()
        if not any(name in files for files in manifest.values()):
            return self.recognises(file)
        return file.is_file() and file_digest(file) in manifest.get(self.command, {}).get(name, ())

    def require_free(self, *patterns: str) -> None:
        """Refuse if a file that matches one of these globs is not ours."""
        for file in (file for pattern in patterns for file in sorted(self.path.glob(pattern))):
            self._require_ours(file)

    def _require_ours(self, file: Path) -> None:
        if not self.owns(file):
            raise FolderTakenError(
                f"{file} is in the way: {self.command} did not write it, or it has been edited since. "
                f"Move it, or choose another {self.key}."
            )

    @contextmanager
    def claimed(self, *patterns: str, wait: float = 0) -> Iterator["OutputFolder"]:
        """Hold the folder against other writers. If nothing gets written, nothing is left behind."""
        require(not self.path.is_file(), f"{self.key}={self.path} is a file, not a folder.")
        require_writable(self.path, self.key)
        made = list(itertools.takewhile(lambda path: not path.exists(), [self.path, *self.path.parents]))
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise FolderTakenError(f"another job is running in {self.path}. Wait, or change {self.key}.") from None
        try:
            remove_drafts(self.path, "babylm")
            self.require_free(*patterns)
            yield self
        finally:
            with suppress(OSError):
                (self.path / _LOCK).unlink()
                for folder in made:
                    folder.rmdir()
            lock.release()

    @contextmanager
    def writing(self, *outdated: str) -> Iterator[Path]:
        """Yield an empty folder, whose files then move in: all of them or, if one has a user's in its way, none.

        Other files of ours that match the globs `outdated` are removed.
        """
        with tempfile.TemporaryDirectory(prefix=".babylm.", suffix=".partial", dir=self.path) as scratch:
            draft = Path(scratch)
            yield draft
            files = (file for file in sorted(draft.rglob("*")) if file.is_file())
            new = {file.relative_to(draft).as_posix(): file_digest(file) for file in files}
            replaced = {name: self._replaced_by(name, digest) for name, digest in new.items()}
            stale = [file for pattern in outdated for file in self.path.glob(pattern) if self.owns(file)]
            # With both digests, a kill between two files leaves each of them ours.
            self._record({name: [digest, *replaced[name]] for name, digest in new.items()})
            for file in stale:
                file.unlink(missing_ok=True)
            for name in sorted(new, key=lambda name: name == _WRITTEN_LAST):
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).replace(self.path / name)

    def _replaced_by(self, name: str, digest: str) -> list[str]:
        """The digest of the file in that place, if it is another one."""
        file = self.path / name
        require_writable(file.parent, self.key)
        if not os.path.lexists(file) or (file.is_file() and file_digest(file) == digest):
            return []
        self._require_ours(file)
        return [file_digest(file)]

    def _manifest(self) -> dict[str, dict[str, list[str]]]:
        if not (file := self.path / _MANIFEST).exists():
            return {}
        content = read_json(file)
        require(content["format_version"] <= _FORMAT_VERSION, f"{file} is from a newer babylm. Upgrade babylm.")
        return content["files"]

    def _record(self, digests: dict[str, list[str]]) -> None:
        manifest = self._manifest()
        manifest[self.command] = manifest.get(self.command, {}) | digests
        write_json(self.path / _MANIFEST, {"format_version": _FORMAT_VERSION, "files": manifest})

    def require_empty(self) -> None:
        require(not self.path.is_file(), f"{self.key}={self.path} is a file, not a folder.")
        if self.path.exists() and any(self.path.iterdir()):
            raise FolderTakenError(
                f"{self.key}={self.path} is not empty, and was left as it is. Choose a new or empty folder."
            )

    @contextmanager
    def created(self) -> Iterator[Path]:
        """For a folder that appears whole, such as a model's: yield a path at which to make it.

        It needs no lock, since a rename replaces an empty folder only.
        """
        self.require_empty()
        place = self.path.resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".babylm.", suffix=".new", dir=place.parent) as scratch:
            yield Path(scratch, place.name)
            try:
                with suppress(FileNotFoundError):
                    place.rmdir()
                Path(scratch, place.name).rename(place)
            except OSError:
                self.require_empty()
                raise
