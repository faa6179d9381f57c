"""Tables as Parquet, as pandas pickles and as text for training."""

import json
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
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
        taken = (
            re.fullmatch(r"(?i)|full|(sampled|calibration)_\d+", origin) or spellings[origin.casefold()] > 1
        )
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
    wide = [
        field.with_type(pa.large_string()) if field.type == pa.string() else field for field in rows.schema
    ]
    joined = picked.cast(pa.schema(wide)).combine_chunks()
    groups = np.split(np.argsort(order), range(_GROUP_ROWS, len(order), _GROUP_ROWS))
    return pa.concat_tables(joined.take(group).cast(rows.schema) for group in groups)


def write_parquet(path: Path, rows: pa.Table) -> None:
    with atomic_file(path) as draft:
        repeated = ["origin", "system_prompt"]
        pq.write_table(
            rows, draft, row_group_size=_GROUP_ROWS, use_dictionary=repeated, write_statistics=False
        )


def write_pickle(path: Path, rows: pa.Table) -> None:
    """A DataFrame with lists of ids, stored as a call on built-in types so that any pandas loads it."""
    columns = {name: _Pickled(list, (), None, _values(rows[name])) for name in rows.column_names}
    with atomic_file(path) as draft, draft.open("wb") as file:
        pickler = pickle.Pickler(file, protocol=4)
        # Without its memo the pickler holds on to no value, and the ids never exist as objects all at once.
        pickler.fast = True
        pickler.dump(_Pickled(pd.DataFrame, (columns,)))


def write_texts(path: Path, texts: pa.ChunkedArray) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in _values(texts))


class _Pickled:
    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _values(column: pa.ChunkedArray) -> Iterator[Any]:
    for chunk in column.chunks:
        if pa.types.is_list(chunk.type):
            ids = chunk.values.to_numpy()
            yield from (ids[start:end].tolist() for start, end in pairwise(chunk.offsets.to_pylist()))
        else:
            yield from chunk.to_numpy(zero_copy_only=False).tolist()
