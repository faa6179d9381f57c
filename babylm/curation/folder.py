"""The export folder. Its funnel.json records what each file was made from."""

import json
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from babylm.cache import file_digest, fingerprint
from babylm.console import note, warn
from babylm.curation.filtering import Funnel
from babylm.errors import UserError, require
from babylm.files import atomic_file, read_json, write_json

# Tables as Parquet, as pandas pickles and as text for training.

_GROUP_ROWS = 8192


def origin_labels(origins: Collection[str]) -> dict[str, str]:
    """For each origin a part of a file name that is safe, and distinct even where case is ignored."""
    spellings = Counter(origin.casefold() for origin in origins)
    labels = {}
    for origin in origins:
        plain = re.sub(r"[^\w-]", "_", origin)[:30]
        taken = re.fullmatch(r"(?i)|full|(sampled|calibration)_\d+", origin) or spellings[origin.casefold()] > 1
        labels[origin] = origin if plain == origin and not taken else f"{plain}+{fingerprint(origin)[:10]}"
    return labels


def take(rows: pa.Table, places: np.ndarray) -> pa.Table:
    """As `rows.take`, which would first join each column's chunks and overflow at 2 GB of text."""
    order = np.argsort(places, kind="stable")
    chosen = np.zeros(len(rows), dtype=bool)
    chosen[places] = True
    picked = rows.filter(chosen)
    if np.array_equal(order, np.arange(len(order))):
        return picked
    wide = [field.with_type(pa.large_string()) if field.type == pa.string() else field for field in rows.schema]
    joined = picked.cast(pa.schema(wide)).combine_chunks()
    groups = np.split(np.argsort(order), range(_GROUP_ROWS, len(order), _GROUP_ROWS))
    return pa.concat_tables(joined.take(group).cast(rows.schema) for group in groups)


def write_parquet(path: Path, rows: pa.Table) -> None:
    with atomic_file(path) as draft:
        repeated = ["origin", "system_prompt"]
        pq.write_table(rows, draft, row_group_size=_GROUP_ROWS, use_dictionary=repeated, write_statistics=False)


def write_pickle(path: Path, rows: pa.Table) -> None:
    """The call `pandas.DataFrame({column: list})`, which any version of pandas can load.

    It is written opcode by opcode: as Python objects, the ids would take nine times their memory.
    """
    with atomic_file(path) as draft, draft.open("wb") as file:
        file.write(pickle.PROTO + b"\x02" + pickle.GLOBAL + b"pandas\nDataFrame\n" + pickle.EMPTY_DICT)
        for name in rows.column_names:
            file.write(_pickled_text(name.encode()) + pickle.EMPTY_LIST)
            for chunk in rows[name].chunks:
                file.write(b"".join([pickle.MARK, *_pickled_cells(chunk), pickle.APPENDS]))
            file.write(pickle.SETITEM)
        file.write(pickle.TUPLE1 + pickle.REDUCE + pickle.STOP)


def write_texts(path: Path, texts: pa.ChunkedArray) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for chunk in texts.chunks:
            file.writelines(json.dumps({"text": t}, ensure_ascii=False) + "\n" for t in chunk.to_pylist())


def _pickled_cells(cells: pa.Array) -> Iterator[bytes]:
    if pa.types.is_string(cells.type):
        yield from map(_pickled_text, cells.cast(pa.binary()).to_numpy(zero_copy_only=False))
    elif pa.types.is_list(cells.type):
        numbers, bounds = _pickled_integers(cells.flatten().to_numpy()), cells.offsets.to_numpy()
        for start, end in pairwise((bounds - bounds[0]).tolist()):
            yield pickle.MARK + numbers[start:end].tobytes() + pickle.LIST
    else:
        yield _pickled_integers(cells.to_numpy()).tobytes()


def _pickled_text(utf8: bytes) -> bytes:
    return pickle.BINUNICODE + len(utf8).to_bytes(4, "little") + utf8


def _pickled_integers(values: np.ndarray) -> np.ndarray:
    opcode, width = (pickle.BININT2, "<u2") if values.max(initial=0) < 1 << 16 else (pickle.BININT, "<i4")
    records = np.empty(len(values), dtype=[("opcode", "u1"), ("value", width)])
    records["opcode"], records["value"] = opcode[0], values
    return records.view(f"V{records.itemsize}")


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
