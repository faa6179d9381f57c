"""Runs the filters over the input, and counts what each drops."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from babylm.console import progress_bar
from babylm.corpus.tables import record_form
from babylm.curation.encoding import Encoder
from babylm.curation.settings import TOKEN_COLUMNS, CurationSettings

# For each origin: {"read": rows, "dropped": {filter: rows}, "kept": rows}.
Funnel = dict[str, dict]


def filter_rows(batches: Iterable[pa.Table], settings: CurationSettings, encoder: Encoder) -> tuple[pa.Table, Funnel]:
    """The rows that pass, in order and tokenized. A row counts under the first filter that drops it."""
    kept: list[pa.Table] = []
    read: Counter[str] = Counter()
    dropped: dict[str, Counter[str]] = defaultdict(Counter)
    with progress_bar() as bar:
        task = bar.add_task("Filtering and tokenizing", total=None)
        for rows in batches:
            if not kept:
                bar.update(task, total=_row_count(settings))
            size = len(rows)
            read.update(rows["origin"].to_pylist())
            for name, step in settings.filters.items():
                if set(step.columns) & set(TOKEN_COLUMNS):
                    rows = _tokenized(rows, encoder, settings.response_init_token)
                if (drops := np.asarray(step.drops(rows), dtype=bool)).any():
                    dropped[name].update(rows["origin"].filter(drops).to_pylist())
                    rows = rows.filter(~drops)
            kept.append(_tokenized(rows, encoder, settings.response_init_token))
            bar.advance(task, size)
    funnel = {}
    for origin in sorted(read):
        counts = {name: dropped[name][origin] for name in settings.filters}
        funnel[origin] = {
            "read": read[origin],
            "dropped": counts,
            "kept": read[origin] - sum(counts.values()),
        }
    return pa.concat_tables(kept), funnel


def _tokenized(rows: pa.Table, encoder: Encoder, response_init_token: int | None) -> pa.Table:
    if "tok_input" in rows.column_names:
        return rows
    inputs = encoder.encode(rows["input"].combine_chunks(), then=response_init_token)
    outputs = encoder.encode(rows["output"].combine_chunks())
    lengths = [pc.list_value_length(ids).cast(pa.int64()) for ids in (inputs, outputs)]
    for name, column in zip(TOKEN_COLUMNS, [inputs, outputs, *lengths], strict=True):
        rows = rows.append_column(name, column)
    return rows


def _row_count(settings: CurationSettings) -> int | None:
    import pyarrow.parquet as pq

    path = settings.dataset_pq_path
    return pq.read_metadata(path).num_rows if record_form(path) == "parquet" else None
