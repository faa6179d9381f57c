"""Where a run is watched, beyond its own folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only


class Tracker(Logger):
    """A Lightning logger that also hears of the run's folder and summary. Only the first rank's is called."""

    name: Any = ""
    version: Any = ""

    def start(self, folder: Path, config: dict[str, Any]) -> None: ...

    def log(self, row: dict[str, Any]) -> None: ...

    def log_histogram(self, step: int, name: str, values: Sequence[float]) -> None: ...

    def log_table(self, step: int, name: str, rows: Sequence[dict[str, Any]]) -> None: ...

    def finish(self, summary: dict[str, Any] | None) -> None:
        """`summary` is None for a run that failed or was stopped."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.log({"step": step, **metrics})

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """`start` gets the config."""
