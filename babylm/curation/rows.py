"""The input as batches of rows with their origins and prompts."""

import unicodedata
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from babylm.corpus.records import Record, read_records
from babylm.curation.settings import CurationSettings
from babylm.errors import UserError, require

_BATCH_ROWS = 4096
_MAX_ORIGINS = 1000


def read_rows(settings: CurationSettings) -> Iterator[pa.Table]:
    """Tables of the text columns, `origin` and `input`. A missing cell is empty text."""
    path, columns = settings.dataset_pq_path, settings.text_columns()
    records = read_records(path, list(filter(None, columns.values())), settings.read_options(), sparse=True)
    origins: set[str] = set()
    while batch := list(islice(records, _BATCH_ROWS)):
        cells = {name: _cells(batch, theirs, str(path)) for name, theirs in columns.items()}
        cells["id"] = [text.strip() for text in cells["id"]]
        if columns["id"] is None:
            cells["id"] = [f"all.{number}" for number, _ in batch]
        elif not all(cells["id"]):
            raise UserError(
                f"{path}, line {batch[cells['id'].index('')][0]} has no id. Give each row one like "
                "flan.123, or set columns.id=null to treat all rows as one origin."
            )
        cells["origin"] = [text.partition(".")[0] for text in cells["id"]]
        origins.update(cells["origin"])
        require(
            len(origins) <= _MAX_ORIGINS,
            f"{path} has over {_MAX_ORIGINS} origins (an id up to its first dot). "
            "Set columns.id to a column of origins, or to null to treat all rows as one.",
        )
        rows = pa.table({name: pa.array(texts, pa.string()) for name, texts in cells.items()})
        yield rows.append_column("input", settings.templates.inputs(rows))
    require(origins, f"{path} has no rows.")


def _cells(batch: list[Record], column: str | None, path: str) -> list[str]:
    if column is None:
        return [""] * len(batch)
    texts = []
    for number, row in batch:
        cell = row[column]
        if isinstance(cell, str):
            texts.append(cell if cell.isascii() else _composed(cell))
        elif cell is None or cell != cell:
            texts.append("")
        elif isinstance(cell, int | float):
            texts.append(str(cell))
        else:
            raise UserError(f"{path}, line {number}: {column!r} holds a {type(cell).__name__}, not text.")
    return texts


def _composed(text: str) -> str:
    # NFC alone would also turn a Kelvin sign into K, and let a row pass that MLPerf drops.
    composed = unicodedata.normalize("NFC", text)
    return composed if len(composed) < len(text) else text
