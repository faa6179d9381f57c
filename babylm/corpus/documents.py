"""What a corpus says about its lines besides their text: where documents begin, and a table's other columns."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from babylm.cache import cached, fingerprint
from babylm.corpus.reading import read_lines
from babylm.corpus.scanning import Scan, cell_lines, text_batches
from babylm.corpus.sources import Source
from babylm.corpus.tables import read_records
from babylm.errors import UserError, require

_FORMAT_VERSION = 1
# The official files open each transcript, book and article with such a line.
_HEADER = re.compile(r"= = = [^=].* = = =")
# Not 1,200, which may be either.
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")


class Column(NamedTuple):
    name: str
    # The setting that names it.
    key: str


class Annotations(NamedTuple):
    """One entry for each line of the sources."""

    documents: np.ndarray  # int64, rising
    values: np.ndarray  # float64; zero if no column was asked for


def annotate(
    sources: Sequence[Source], cache_root: Path, blank_lines: bool = False, column: Column | None = None
) -> Annotations:
    """A file, a header and a table's row each open a document, as may the line after a blank one."""

    def build(draft: Path) -> None:
        documents, values, before = [], [], 0
        for source in sources:
            lines, marked = tee(_marked_lines(source.scan, blank_lines, column))
            copies = source.copies(line for line, _, _ in lines)
            fields = [("copies", "i8"), ("opens", "?"), ("value", "f8")]
            found = np.fromiter(((n, *marks) for n, (_, *marks) in zip(copies, marked, strict=True)), fields)
            numbers = before + 1 + np.cumsum(found["opens"])
            documents.append(np.repeat(numbers, found["copies"]))
            values.append(np.repeat(found["value"], found["copies"]))
            before = int(numbers[-1])
        np.savez(draft / "lines.npz", documents=np.concatenate(documents), values=np.concatenate(values))

    files = [(s.fingerprint, s.scan.file_digest, s.scan.options.form(s.scan.path)) for s in sources]
    key = fingerprint(_FORMAT_VERSION, files, blank_lines, column and column.name)
    with np.load(cached(cache_root, "documents", key, build) / "lines.npz") as stored:
        return Annotations(stored["documents"], stored["values"])


def _marked_lines(scan: Scan, blank_lines: bool, column: Column | None) -> Iterator[tuple[str, bool, float]]:
    """The lines of `text_batches`, each with whether it opens a document, and its row's value."""
    for lines, value in _parts(scan, column):
        opens = True
        for line in map(str.strip, lines):
            if line:
                yield line, opens or bool(_HEADER.fullmatch(line)), value
            opens = not line and (opens or blank_lines)


def _parts(scan: Scan, column: Column | None) -> Iterator[tuple[Iterator[str], float]]:
    path, options = scan.path, scan.options
    if (form := options.form(path)) in (None, "chat"):
        if column:
            raise UserError(
                f"{column.key}={column.name}: {path} is no table, so it has no such column. "
                "Give data.train as CSV, TSV, JSON Lines or Parquet."
            )
        yield chain.from_iterable(text_batches(path, options)) if form else read_lines(path, options), 0.0
        return
    required = [options.text_field, *([column.name] if column else [])]
    try:
        for number, row in read_records(path, required, options, sparse=True):
            text = row[options.text_field]
            if text is not None and text == text and any(map(str.strip, lines := cell_lines(text))):
                yield iter(lines), _number(row[column.name], f"{path}, line {number}") if column else 0.0
    except UserError as error:
        raise UserError(f"{column.key}={column.name}: {error}") if column else error from None


def _number(cell: object, place: str) -> float:
    text = str(cell).strip()
    try:
        value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        value = math.nan
    shown = "nothing" if cell is None or not text else repr(text[:40])
    require(math.isfinite(value), f"{place} has {shown} there. Each row with text needs a number, such as 1200.5.")
    return value
