"""Rows of JSON Lines, CSV, TSV and Parquet files."""

import csv
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from pathlib import Path
from typing import Any

from babylm.corpus.reading import DEFAULT_OPTIONS, ReadOptions, read_lines, require_file
from babylm.errors import UserError, require

# The rows of a file that cannot be used, gathered so that one message names them all.

_LINES_SHOWN = 50
_PROBLEMS_SHOWN = 10


class UnusableRows:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[str, list[int]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, line: int, problem: str) -> None:
        """`problem` continues "line 3", as in " has 4 cells." or ": the text is empty."."""
        self._lines[problem].append(line)

    def refuse(self) -> None:
        """Raise if there is any."""
        if not self:
            return
        parts = [
            f"line {first}{problem}" + (f" The same holds for {name_lines(rest)}." if rest else "")
            for problem, (first, *rest) in list(self._lines.items())[:_PROBLEMS_SHOWN]
        ]
        count = len({line for lines in self._lines.values() for line in lines})
        total = f" In all, {count:,} rows cannot be used." if count > 1 else ""
        raise UserError(f"{self._path}, {' Also, '.join(parts)}{total}")


def name_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - _LINES_SHOWN:,} more" if len(lines) > _LINES_SHOWN else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_LINES_SHOWN]))}{more}"


Record = tuple[int, dict[str, Any]]
# In place of a row that cannot be used comes what is wrong with it.
_Rows = Iterator[tuple[int, dict[str, Any] | str]]

_FORMS = {"ndjson": "jsonl", "json": "jsonl", "pq": "parquet"} | {n: n for n in ("jsonl", "csv", "tsv", "parquet")}
_JSON_LINES = "JSON Lines has one whole {...} on each line."
_LINES_ABOVE_HEADER = 10
_ROWS_WITH_EVERY_KEY = 1000


def record_form(path: str | Path) -> str | None:
    """One of jsonl, csv, tsv and parquet, by the suffix inside any compression; None for other files."""
    return _FORMS.get(Path(re.sub(r"\.(gz|xz|bz2)$", "", Path(path).name.lower())).suffix[1:])


def read_records(
    path: str | Path,
    required: Sequence[str],
    options: ReadOptions = DEFAULT_OPTIONS,
    *,
    sparse: bool = False,
    unusable: UnusableRows | None = None,
) -> Iterator[Record]:
    """Each row with the number of its first line (for Parquet, of the row), from 1.

    The `required` columns are found whatever their case and padding. Cells of CSV and TSV are always text.
    With `sparse`, a row of JSON may lack a required key that an early row has, and gets None for it.
    Bad rows are refused together at the end or, for a caller with more checks, added to `unusable`.
    """
    path, form = Path(path), record_form(path)
    require_file(path)
    require(form, f"{path} is not a table: its name must end in .jsonl, .csv, .tsv or .parquet.")
    read = _parquet_rows if form == "parquet" else _delimited_rows
    rows = _json_rows(path, required, options, sparse) if form == "jsonl" else read(path, required, options)
    faults = UnusableRows(path) if unusable is None else unusable
    for number, row in rows:
        if isinstance(row, str):
            faults.add(number, row)
        elif faults is unusable or not faults:
            yield number, row
    if unusable is None:
        faults.refuse()


def _spelt_as_required(columns: Iterable[str], required: Sequence[str]) -> list[str]:
    names = [column.strip() for column in columns]
    absent = {re.sub("[ -]", "_", name.casefold()): name for name in required if name not in names}
    return [absent.get(re.sub("[ -]", "_", name.casefold()), name) for name in names]


def _column_fault(names: list[str], required: Sequence[str], options: ReadOptions) -> str | None:
    for name in required:
        if name not in names:
            listed = ", ".join(repr(found[:40]) for found in names[:30]) or "none"
            fix = " Set data.text_field to the one with the text." if name == options.text_field else ""
            if any(re.fullmatch(r"[-+.\d]+|\S+( \S+){3,}", found) for found in names):
                fix += " If that is a row of data, the file lacks a header: add a first line that names its columns."
            return f" has no column {name!r}. Its columns are: {listed}.{fix}"
        if names.count(name) > 1:
            return f" has the column {name!r} twice. Rename one."
    return None


def _checked_columns(path: Path, columns: Iterable[str], required: Sequence[str], options: ReadOptions) -> list[str]:
    names = _spelt_as_required(columns, required)
    fault = _column_fault(names, required, options)
    require(not fault, f"{path}{fault}")
    return names


def _normalized(value: Any, options: ReadOptions) -> Any:
    if isinstance(value, str):
        value.encode()  # JSON lets half of a surrogate pair through, and this does not.
        return unicodedata.normalize("NFC", value) if options.normalize else value
    return [_normalized(item, options) for item in value] if isinstance(value, list) else value


def _json_rows(path: Path, required: Sequence[str], options: ReadOptions, sparse: bool) -> _Rows:
    if sparse:
        early = islice(read_records(path, [], options), _ROWS_WITH_EVERY_KEY)
        _checked_columns(path, {k: 0 for _, row in early for k in _spelt_as_required(row, required)}, required, options)
    decode, blank = json.JSONDecoder(strict=False).decode, dict.fromkeys(required)
    for number, line in enumerate(map(str.strip, read_lines(path, options)), 1):
        if line.startswith("[") or line == "{":
            found = "is not valid JSON" if line == "{" else "begins a JSON array"
            raise UserError(f"{path}, line {number} {found}. {_JSON_LINES}")
        try:
            if line.startswith("{"):
                row, fault = decode(line), None
                if "\\u" in line:
                    row = {name: _normalized(value, options) for name, value in row.items()}
                if not blank.keys() <= row.keys():
                    names = _spelt_as_required(row, required)
                    fault = None if sparse else _column_fault(names, required, options)
                    row = blank | dict(zip(names, row.values(), strict=True))
                yield number, fault or row
            elif line:
                yield number, f" is not a JSON object. {_JSON_LINES}"
        except UnicodeEncodeError as error:
            yield number, f": \\u{ord(error.object[error.start]):04x} is half of a character. Remove it."
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply or too large").removesuffix(" at")
            yield number, f" is not valid JSON ({reason}). {_JSON_LINES}"


def _parquet_rows(path: Path, required: Sequence[str], options: ReadOptions) -> _Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = 0
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            next(read_lines(path, options), None)  # Names an LFS pointer or an archive.
            raise UserError(f"{path} is not a Parquet file. Give it the suffix of its real form.")
        try:
            table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            names = _checked_columns(path, table.schema_arrow.names, required, options)
            for batch in table.iter_batches(batch_size=1024, use_threads=False):
                columns = [column.to_pylist() for column in batch.columns]
                for cells in zip(*(_normalized(columns, options) if options.normalize else columns), strict=True):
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
        if line.strip(delimiters + ' "') and not re.fullmatch('"?sep=."?', line)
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


def _tsv_quotes(path: Path, header: str, body: Iterable[str], options: ReadOptions) -> str:
    """Quotes are text, unless the header is quoted, or all rows follow CSV's quoting and some cell needs it."""
    if header.startswith('"'):
        return "csv"
    lines, copy = tee(body)
    reader = csv.reader((line + "\n" for line in lines), delimiter="\t", strict=True)
    tabs, done, needed, bare, quoted = header.count("\t"), 0, False, set[str](), dict[str, str]()
    try:
        for cells in reader:
            row, done = "\n".join(islice(copy, reader.line_num - done)), reader.line_num
            wrapped = [cell for cell in cells if '"' + cell.replace('"', '""') + '"' in row]
            if '"' in (rest := "".join(cell for cell in cells if cell not in wrapped)):
                return "text"
            spans = any(line.count("\t") != tabs for line in row.split("\n")) or ("\n" in row and not tabs)
            needed |= '""' in row or (spans and '"' in row)
            bare |= {mark for mark in ",;" if mark in rest}
            quoted = {mark: cell for cell in wrapped for mark in ",;" if mark in cell} | quoted
    except csv.Error:
        return "text"
    # Excel also quotes every cell with a comma or, in some countries, a semicolon. But so might an author.
    if options.rules > 1 and not needed and (unsure := sorted(quoted.keys() - bare)):
        key = options.encoding_key.replace("encoding", "tsv_quotes")
        raise UserError(
            f'{path}: each cell with {unsure[0]!r} is in quotes, such as "{quoted[unsure[0]][:40]}". '
            f"If a spreadsheet such as Excel added them, set {key}=csv. If they are part of the text, set {key}=text."
        )
    return "csv" if needed else "text"


def _delimited_rows(path: Path, required: Sequence[str], options: ReadOptions) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), min(options.max_line_bytes, 2**31 - 1)))
    above, header, delimiter = _find_header(path, required, options, "\t,;|" if record_form(path) == "tsv" else ",;\t|")
    names = _checked_columns(path, _header_cells(header, delimiter), required, options)
    body, preview = (islice(read_lines(path, options), above + 1, None) for _ in range(2))
    quotes = (options.tsv_quotes or _tsv_quotes(path, header, preview, options)) if delimiter == "\t" else "csv"
    reader = csv.reader(
        (line + "\n" for line in body),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes == "csv" else csv.QUOTE_NONE,
        skipinitialspace=f"{delimiter} " in header,
        strict=True,
    )
    named = max((index + 1 for index, name in enumerate(names) if name), default=0)
    least = max((names.index(name) + 1 for name in required), default=0)
    too_many = "Remove stray tabs" if delimiter == "\t" else f'Put "..." around text with {delimiter!r}'
    number = above + 2
    try:
        for cells in reader:
            if any(map(str.strip, cells[named:])) or (len(cells) < least and any(map(str.strip, cells))):
                fix = too_many if len(cells) > named else "Complete the row or remove it"
                yield number, f" has {len(cells)} cells, but the header has {named}. {fix}."
            elif any(map(str.strip, cells)):
                yield number, dict(zip(names[:named], cells + [""] * (named - len(cells)), strict=False))
            number = above + 2 + reader.line_num
    except csv.Error as error:
        yield number, f': the quotes do not pair up ({error}). In a quoted cell, write each " twice.'
