"""Where a run is watched, beyond its own folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Tracker:
    """Tracks nothing. Only the first rank's tracker is started."""

    def start(self, folder: Path, config: dict[str, Any]) -> None: ...

    def log(self, row: dict[str, Any]) -> None: ...

    def log_histogram(self, step: int, name: str, values: Sequence[float]) -> None: ...

    def log_table(self, step: int, name: str, rows: Sequence[dict[str, Any]]) -> None: ...

    def finish(self, summary: dict[str, Any] | None) -> None:
        """`summary` is None for a run that failed or was stopped."""
