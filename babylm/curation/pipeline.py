"""From a file of instructions to filtered, sampled and calibration sets."""

import inspect
import unicodedata
from collections.abc import Iterator
from dataclasses import asdict, astuple
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from rich.table import Column, Table
from rich.text import Text

from babylm.cache import file_digest, fingerprint
from babylm.console import console, note, printable, warn
from babylm.corpus.tables import Record, read_records, record_form
from babylm.curation.encoding import Encoder, check_response_token, is_llama_2, open_tokenizer, tokenizer_fingerprint
from babylm.curation.filtering import Funnel, filter_rows
from babylm.curation.folder import ExportFolder, origin_labels, take, write_parquet, write_pickle, write_texts
from babylm.curation.settings import CurationSettings
from babylm.errors import UserError, require
from babylm.files import remove_drafts, require_writable
from babylm.output import OutputFolder
from babylm.tokenization.folder import turn_dropout_off

_MLPERF_STEM = "open_orca_gpt4_tokenized_llama"


def curate(settings: CurationSettings) -> Path:
    """Write every file into `settings.export_dir`, and return the one with text for training."""
    path = settings.export_dir
    require(path.is_dir() or not path.exists(), f"export_dir={path} is a file. Name a folder.")
    require_writable(path, "export_dir")
    # The first batch shows most mistakes in the input, before the tokenizer's slow import.
    batches = read_rows(settings)
    first = next(batches)
    tokenizer = open_tokenizer(settings.model_dir)
    turn_dropout_off(tokenizer)
    check_response_token(tokenizer, settings.response_init_token)
    if settings.stem == _MLPERF_STEM and not is_llama_2(tokenizer):
        templates = " The prompts have its [INST] form too; see templates.*." * (
            "[INST]" in settings.templates.without_system
        )
        warn(
            f"the files are named {settings.stem}.*, but model_dir={settings.model_dir} is not the tokenizer of "
            f"Llama 2. Name them with stem=NAME.{templates}"
        )
    encodes = tokenizer_fingerprint(tokenizer)
    key = _fingerprint(settings, encodes)
    with OutputFolder(path, "curate", "export_dir").claimed():
        remove_drafts(path)
        folder = ExportFolder(path, settings.stem, key, _made_with(settings, tokenizer, encodes))
        filtered = folder.reusable()
        if filtered is None:
            filtered = filter_rows(chain([first], batches), settings, Encoder(tokenizer))
            folder.keep_filtered(*filtered)
        rows, funnel = filtered
        _show(funnel)
        return _export(rows, settings, folder, key)


def _export(rows: pa.Table, settings: CurationSettings, folder: ExportFolder, key: str) -> Path:
    total, size = settings.num_total_samples, settings.calibration_subset_size
    by_origin = places_by_origin(rows)
    sampled = balanced_sample(by_origin, total, settings.sample_seed)
    sample_key = fingerprint(key, total, settings.sample_seed)
    calibration = draw(sampled, size, settings.calibration_seed)
    parts: dict[str, tuple[np.ndarray | None, str]] = {
        "full": (None, key),
        **{label: (by_origin[origin], key) for origin, label in origin_labels(by_origin).items()},
        f"sampled_{total}": (sampled, sample_key),
        f"calibration_{size}": (calibration, fingerprint(sample_key, settings.calibration_seed)),
    }
    texts = settings.export_dir / f"sampled_{total}.jsonl"
    keys = {f"{settings.stem}.{label}.{end}": parts[label][1] for label in parts for end in ("parquet", "pkl")}
    folder.claim(keys | {texts.name: fingerprint(sample_key, settings.templates.text)})
    for label, (places, _) in parts.items():
        part = rows if places is None else take(rows, places)
        name = f"{settings.stem}.{label}"
        if places is not None:
            write_parquet(settings.export_dir / f"{name}.parquet", part)
        write_pickle(settings.export_dir / f"{name}.pkl", part)
        note(f"{len(part):>9,} rows  {settings.export_dir / name}.{{parquet,pkl}}")
    write_texts(texts, settings.templates.texts(take(rows, sampled)))
    return texts


def _made_with(settings: CurationSettings, tokenizer: Any, encodes: str) -> dict[str, Any]:
    """What someone who is handed the ids needs to know about them."""
    folder, token_id = Path(settings.model_dir).expanduser(), settings.response_init_token
    return {
        "input": str(settings.dataset_pq_path.absolute()),
        "tokenizer": {
            "model_dir": str(folder.absolute()) if folder.is_dir() else settings.model_dir,
            "class": type(tokenizer).__name__,
            "vocab_size": len(tokenizer),
            "fingerprint": encodes,
        },
        "templates": asdict(settings.templates),
        "response_init_token": token_id,
        "response_init_text": None if token_id is None else tokenizer.convert_ids_to_tokens(token_id),
    }


def _fingerprint(settings: CurationSettings, encodes: str) -> str:
    return fingerprint(
        file_digest(settings.dataset_pq_path),
        _reading(settings),
        encodes,
        [settings.stem, list(settings.columns.items()), settings.response_init_token],
        [settings.templates.with_system, settings.templates.without_system],
        [(name, _source(step), repr(getattr(step, "__dict__", step))) for name, step in settings.filters.items()],
    )


def _reading(settings: CurationSettings) -> tuple[object, ...]:
    """As in the first release's folders, unless quotes may be read otherwise."""
    options = astuple(settings.read_options())
    return options if settings.tsv_quotes or record_form(settings.dataset_pq_path) == "tsv" else options[:5]


def _source(step: object) -> str:
    """A filter's code, so that editing one of your own counts as a change."""
    try:
        return inspect.getsource(type(step))
    except (OSError, TypeError):
        return type(step).__qualname__


def _show(funnel: Funnel) -> None:
    stages = {
        origin: [("read", counts["read"]), *counts["dropped"].items(), ("kept", counts["kept"])]
        for origin, counts in funnel.items()
    }
    names = [name for name, _ in next(iter(stages.values()))]
    numbers = np.array([[count for _, count in stage] for stage in stages.values()])
    lines = [("origin", names), *zip(funnel, numbers, strict=True)]
    if len(funnel) > 1:
        lines.append(("total", numbers.sum(axis=0)))
    cells = [[label, *(f"{n:,}" if i else n for n in line)] for i, (label, line) in enumerate(lines)]
    # A few origins fit side by side, under which the filters read from top to bottom.
    header, *body = list(zip(*cells, strict=True)) if len(funnel) <= 6 else cells
    columns = [
        Column(Text(printable(title)), justify="right" if index else "left", overflow="fold")
        for index, title in enumerate(header)
    ]
    table = Table(*columns, title="Rows read, dropped by each filter, and kept", box=None, min_width=44)
    for line in body:
        table.add_row(*(Text(printable(cell)) for cell in line))
    console.print(table)
    for origin, counts in funnel.items():
        if not counts["kept"]:
            warn(f"no row of the origin {origin!r} is left, so it is not sampled.")


# The input as batches of rows with their origins and prompts.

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


# Samples that are balanced by origin, drawn as pandas draws them.

_KEPT = "The filtered rows are kept for the next try."


def places_by_origin(rows: pa.Table) -> dict[str, np.ndarray]:
    """The row numbers of each origin, with the origins in sorted order."""
    places = pd.DataFrame({"origin": rows["origin"].to_pandas()}).groupby("origin").indices
    return {origin: places[origin] for origin in sorted(places)}


def draw(places: np.ndarray, size: int, seed: int) -> np.ndarray:
    return pd.Series(places).sample(size, random_state=seed).to_numpy()


def balanced_sample(by_origin: dict[str, np.ndarray], total: int, seed: int) -> np.ndarray:
    require(by_origin, "the filters dropped every row. funnel.json shows which of them did.")
    each, rest = divmod(total, len(by_origin))
    smallest = min(by_origin, key=lambda origin: len(by_origin[origin]))
    most = len(by_origin[smallest]) * len(by_origin)
    require(
        not rest,
        f"num_total_samples={total} does not divide among {len(by_origin)} origins. "
        f"Choose a multiple of {len(by_origin)}, up to {most}. {_KEPT}",
    )
    require(
        total <= most,
        f"num_total_samples={total} needs {each} rows of each origin, but {smallest!r} has "
        f"{len(by_origin[smallest])} after filtering. Choose {most} or fewer. {_KEPT}",
    )
    return np.concatenate([draw(places, each, seed) for places in by_origin.values()])
