"""Tables as Parquet, as pandas pickles and as text for training."""

import json
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from babylm.cache import fingerprint
from babylm.files import atomic_file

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
