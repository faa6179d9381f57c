"""The export folder. Its funnel.json records what each file was made from."""

from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from babylm.cache import file_digest
from babylm.console import note, warn
from babylm.curation.filtering import Funnel
from babylm.curation.writing import write_parquet
from babylm.errors import UserError, require
from babylm.files import read_json, write_json

_FORMAT_VERSION = 1


class ExportFolder:
    """`key` is the fingerprint of the input, the tokenizer and the filters, and `made_with` says them in words.

    The caller holds the lock.
    """

    def __init__(self, path: Path, stem: str, key: str, made_with: dict[str, Any] | None = None) -> None:
        self._path, self._key, self._made_with = path, key, made_with or {}
        self._full = path / f"{stem}.full.parquet"
        self._earlier: Path | None = None
        self._record = self._read_record()

    def reusable(self) -> tuple[pa.Table, Funnel] | None:
        if self._record.get("fingerprint") != self._key:
            return None
        if not self._full.is_file() or file_digest(self._full) != self._record["sha256"]:
            warn(f"{self._full} is missing or damaged, and is built again.")
            return None
        note(f"Reusing the filtered rows in {self._full}")
        with pq.ParquetFile(self._full) as file:
            batches = list(file.iter_batches(batch_size=8192))
            return pa.Table.from_batches(batches, file.schema_arrow), self._record["origins"]

    def keep_filtered(self, rows: pa.Table, funnel: Funnel) -> None:
        files = self._record.get("files", {})
        if self._record.get("fingerprint") != self._key:
            self._move_aside([*files, "funnel.json"])
            files = {}
        self._record = {"format_version": _FORMAT_VERSION, "origins": funnel, "files": files}
        self.claim({self._full.name: self._key})
        write_parquet(self._full, rows)
        self._record |= {"fingerprint": self._key, "sha256": file_digest(self._full)}
        write_json(self._path / "funnel.json", self._record)

    def claim(self, keys: dict[str, str]) -> None:
        """Make room for the named files, by moving away any that were made from something else."""
        self._move_aside([name for name, key in keys.items() if self._record["files"].get(name) != key])
        self._record["files"] |= keys
        self._record |= self._made_with
        write_json(self._path / "funnel.json", self._record)

    def _move_aside(self, names: list[str]) -> None:
        for file in [file for file in self._path.iterdir() if file.name in names]:
            if self._earlier is None:
                folders = (self._path / f"earlier_{number}" for number in count(1))
                self._earlier = next(folder for folder in folders if not folder.exists())
                self._earlier.mkdir()
                note(f"Files made with other settings are moved to {self._earlier}")
            file.rename(self._earlier / file.name)

    def _read_record(self) -> dict[str, Any]:
        path = self._path / "funnel.json"
        try:
            record = read_json(path)
        except (FileNotFoundError, UserError):
            return {}
        version = record.get("format_version") if isinstance(record, dict) else None
        if not isinstance(version, int):
            return {}
        require(version <= _FORMAT_VERSION, f"{path} is from a newer babylm. Upgrade, or change export_dir.")
        return record
