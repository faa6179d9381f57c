"""Terminal output. Markup is off, so that users' text stays text."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(markup=False, emoji=False, highlight=False)
error_console = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_cautions: ContextVar[list[str] | None] = ContextVar("cautions", default=None)
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)
# True while a rank repeats what the process that started it has already said.
muted = ContextVar("muted", default=False)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    """Text with control characters and the undecodable bytes of file names spelt out."""
    return re.sub(r"[\n\t]", " ", printable(text)).encode(errors="backslashreplace").decode()


def as_argument(key: str, path: Path) -> str:
    """`key=path`, quoted for Hydra and for the shell."""
    text = printable(str(path))
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", text):
        text = '"' + text.replace('"', '\\"').replace("${", "\\${") + '"'
    return shlex.quote(f"{key}={text}")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def note(message: str) -> None:
    """Print a line, on the first rank only."""
    if is_first_rank() and not muted.get():
        console.print(printable(message), soft_wrap=True)


def warn(message: str) -> None:
    if is_first_rank() and not muted.get():
        error_console.print(f"Warning: {printable(message)}", style="yellow", soft_wrap=True)


def caution(message: str) -> None:
    """Warn of something that bears on the metrics. A run also keeps it in its summary and on its page, once."""
    if (heard := _heard.get()) is not None and message not in heard:
        heard.append(message)
    kept = _cautions.get()
    if kept is None or message not in kept:
        warn(message)
        if kept is not None:
            kept.append(message)


def cautions() -> list[str]:
    return list(_cautions.get() or ())


@contextmanager
def keeping_cautions() -> Iterator[None]:
    token = _cautions.set(cautions())
    try:
        yield
    finally:
        _cautions.reset(token)


@contextmanager
def silenced() -> Iterator[None]:
    """For work on another run's behalf: nothing in the block is printed or kept."""
    token = muted.set(True)
    try:
        with keeping_cautions():
            yield
    finally:
        muted.reset(token)


@contextmanager
def listening() -> Iterator[list[str]]:
    """Collects the cautions of the block, also those that were given before and so are not printed again."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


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
        disable=muted.get() or not (is_first_rank() and error_console.is_terminal),
    )
