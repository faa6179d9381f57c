"""Terminal output. Markup is off, so that users' text stays text."""

import os
import re

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(markup=False, emoji=False, highlight=False)
error_console = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def note(message: str) -> None:
    """Print a line, on the first rank only."""
    if is_first_rank():
        console.print(printable(message), soft_wrap=True)


def warn(message: str) -> None:
    if is_first_rank():
        error_console.print(f"Warning: {printable(message)}", style="yellow", soft_wrap=True)


def progress_bar() -> Progress:
    """A bar that vanishes when done, and is silent in a log file and on other ranks."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=error_console,
        transient=True,
        refresh_per_second=4,
        disable=not (is_first_rank() and error_console.is_terminal),
    )
