"""CSV in which a cell stays text, also in a spreadsheet."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence

from babylm.console import one_line

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = one_line(value)
    # A spreadsheet would run it as a formula.
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def as_csv(header: Sequence[object], rows: Iterable[Sequence[object]] = ()) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in itertools.chain([header], rows))
    return file.getvalue()
