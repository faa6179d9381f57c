"""Rows of JSON Lines, CSV, TSV and Parquet files."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from babylm.corpus.reading import DEFAULT_OPTIONS, ReadOptions, read_lines, require_file
from babylm.errors import UserError, require

Record = tuple[int, dict[str, Any]]

_FORMS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_JSON_LINES = "JSON Lines has one whole {...} on each line."
_LINES_ABOVE_HEADER = 10
_ROWS_WITH_EVERY_KEY = 1000
_SEPARATOR_HINT = re.compile(r'"?sep=."?')
_QUOTED = r'"(?:[^"]++|"")*+'
_FIELD = rf'(?:{_QUOTED}"|[^"\t]*+)'
_QUOTED_TSV_LINE = re.compile(rf"(?:{_FIELD}\t)*+(?:{_FIELD}|(?P<open>{_QUOTED}))")


def record_form(path: str | Path) -> str | None:
    """One of jsonl, csv, tsv and parquet, by the suffix inside any compression; None for other files."""
    name = re.sub(r"\.(gz|xz|bz2)$", "", Path(path).name.lower())
    return _FORMS.get(Path(name).suffix)


def read_records(
    path: str | Path, required: Sequence[str], options: ReadOptions = DEFAULT_OPTIONS, *, sparse: bool = False
) -> Iterator[Record]:
    """Each row with the number of its first line (for Parquet, of the row), from 1.

    The `required` columns are found whatever their case and padding. Cells of CSV and TSV are always text.
    With `sparse`, a row of JSON may lack a required key that an early row has, and gets None for it.
    """
    path, form = Path(path), record_form(path)
    require_file(path)
    if form == "jsonl":
        return (_sparse_json_records if sparse else _json_records)(path, required, options)
    if form == "parquet":
        return _parquet_records(path, required, options)
    require(form, f"{path} is not a table: its name must end in .jsonl, .csv, .tsv or .parquet.")
    return _delimited_records(path, required, options, "\t,;|" if form == "tsv" else ",;\t|")


def _spelt_as_required(columns: Iterable[str], required: Sequence[str]) -> list[str]:
    names = [column.strip() for column in columns]
    absent = {_folded(name): name for name in required if name not in names}
    return [absent.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return name.casefold().replace(" ", "_").replace("-", "_")


def _checked_columns(where: str, columns: Iterable[str], required: Sequence[str], options: ReadOptions) -> list[str]:
    names = _spelt_as_required(columns, required)
    for name in required:
        if name not in names:
            listed = ", ".join(repr(found[:40]) for found in names[:30]) or "none"
            fix = " Set data.text_field to the one with the text." if name == options.text_field else ""
            raise UserError(f"{where} has no column {name!r}. Its columns are: {listed}.{fix}")
        require(names.count(name) == 1, f"{where} has the column {name!r} twice. Rename one.")
    return names


def _normalized(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return [_normalized(item) for item in value] if isinstance(value, list) else value


def _json_records(path: Path, required: Sequence[str], options: ReadOptions) -> Iterator[Record]:
    decode = json.JSONDecoder(strict=False).decode
    needed = set(required)
    for number, line in enumerate(read_lines(path, options), 1):
        if not (line := line.strip()):
            continue
        try:
            row = decode(line) if line[0] == "{" else None
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply or too large").removesuffix(" at")
            raise UserError(f"{path}, line {number} is not valid JSON ({reason}). {_JSON_LINES}") from None
        if row is None:
            found = "begins a JSON array" if line[0] == "[" else "is not a JSON object"
            raise UserError(f"{path}, line {number} {found}. {_JSON_LINES}")
        if not needed <= row.keys():
            names = _checked_columns(f"{path}, line {number}", row, required, options)
            row = dict(zip(names, row.values(), strict=True))
        if "\\u" in line:
            _refuse_half_characters(row, f"{path}, line {number}")
            if options.normalize:
                row = {name: _normalized(value) for name, value in row.items()}
        yield number, row


def _sparse_json_records(path: Path, required: Sequence[str], options: ReadOptions) -> Iterator[Record]:
    early = islice(_json_records(path, [], options), _ROWS_WITH_EVERY_KEY)
    keys = dict.fromkeys(key for _, row in early for key in _spelt_as_required(row, required))
    _checked_columns(str(path), keys, required, options)
    blank = dict.fromkeys(required)
    for number, row in _json_records(path, [], options):
        if not blank.keys() <= row.keys():
            row = blank | dict(zip(_spelt_as_required(row, required), row.values(), strict=True))
        yield number, row


def _refuse_half_characters(row: dict[str, Any], where: str) -> None:
    for value in row.values():
        for text in value if isinstance(value, list) else [value]:
            try:
                if isinstance(text, str):
                    text.encode()
            except UnicodeEncodeError as error:
                escape = f"\\u{ord(text[error.start]):04x}"
                raise UserError(f"{where}: {escape} is half of a character. Remove it.") from None


def _parquet_records(path: Path, required: Sequence[str], options: ReadOptions) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            next(read_lines(path, options), None)  # Names an LFS pointer or an archive.
            raise UserError(f"{path} is not a Parquet file. Give it the suffix of its real form.")
        try:
            table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = _checked_columns(str(path), table.schema_arrow.names, required, options)
            for batch in table.iter_batches(batch_size=1024, use_threads=False):
                columns = [column.to_pylist() for column in batch.columns]
                for cells in zip(*(_normalized(columns) if options.normalize else columns), strict=True):
                    number += 1
                    yield number, dict(zip(names, cells, strict=True))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise UserError(f"{path} is cut off or damaged ({reason}). Copy or download it again.") from None


def _find_header(path: Path, required: Sequence[str], options: ReadOptions, delimiters: str) -> tuple[int, str, str]:
    """The number of lines above the header, the header and the delimiter. Spreadsheets put titles there."""
    lines = list(islice(read_lines(path, options), _LINES_ABOVE_HEADER + 1))
    candidates = [
        (index, line, delimiter)
        for index, line in enumerate(lines)
        if line.strip(delimiters + ' "') and not _SEPARATOR_HINT.fullmatch(line)
        for delimiter in sorted(delimiters, key=lambda delimiter: delimiter not in line)
    ]
    require(candidates, f"{path} has no header line.")
    for index, line, delimiter in candidates:
        cells = _header_cells(line, delimiter)
        above = lines[index - 1] if index > candidates[0][0] else ""
        # Under a line as wide as itself it is a row, in which a cell happens to hold a column's name.
        in_table = sum(map(bool, _header_cells(above, delimiter))) >= len(cells) and above[0] != "#"
        if not in_table and set(required) <= set(_spelt_as_required(cells, required)):
            return index, line, delimiter
    return candidates[0]


def _header_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _uses_quoting(header: str, lines: Iterable[str]) -> bool:
    """Whether a TSV file follows CSV's rules for quotes, as from pandas, or means its quotes as text."""
    if header.startswith('"'):
        return True
    tabs = header.count("\t")
    needed = inside = False
    for line in lines:
        if inside or '"' in line:
            match = _QUOTED_TSV_LINE.fullmatch('"' + line if inside else line)
            if not match:
                return False
            inside = match["open"] is not None
            needed = needed or '""' in line or line.count("\t") != tabs or (inside and not tabs)
    return needed and not inside


def _delimited_records(path: Path, required: Sequence[str], options: ReadOptions, delimiters: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), min(options.max_line_bytes, 2**31 - 1)))
    above, header, delimiter = _find_header(path, required, options, delimiters)
    names = _checked_columns(str(path), _header_cells(header, delimiter), required, options)

    def body() -> Iterator[str]:
        return islice(read_lines(path, options), above + 1, None)

    reader = csv.reader(
        (line + "\n" for line in body()),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if delimiter != "\t" or _uses_quoting(header, body()) else csv.QUOTE_NONE,
        skipinitialspace=f"{delimiter} " in header,
        strict=True,
    )
    named = max((index + 1 for index, name in enumerate(names) if name), default=0)
    least = max((names.index(name) + 1 for name in required), default=0)
    number = above + 2
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < least or any(map(str.strip, cells[named:])):
                    fix = "Remove stray tabs" if delimiter == "\t" else f'Put "..." around text with {delimiter!r}'
                    raise UserError(
                        f"{path}, line {number} has {len(cells)} cells, but the header has {named}. "
                        f"{fix if len(cells) > named else 'Complete the row or remove it'}."
                    )
                yield number, dict(zip(names[:named], cells + [""] * (named - len(cells)), strict=False))
            number = above + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(
            f'{path}, line {number}: the quotes do not pair up ({error}). In a quoted cell, write each " twice.'
        ) from None
