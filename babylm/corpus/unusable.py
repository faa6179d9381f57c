"""The rows of a file that cannot be used, gathered so that one message names them all."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from babylm.errors import UserError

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
