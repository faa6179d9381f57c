"""The folder that a scoring command writes to."""

import itertools
import time
from pathlib import Path

from babylm.errors import require
from babylm.files import require_writable

_RESULTS = ("scores.json", "details.json", "items.jsonl", "surprisal.csv")


def checked_folder(output_dir: str | None, command: str) -> Path | None:
    """Refuses one that cannot be written or that holds results. None stands for a new one."""
    folder = Path(output_dir).expanduser() if output_dir else None
    require_writable(folder or Path("outputs", command), "output_dir")
    if folder:
        if (folder / "results").exists():
            require_writable(folder / "results", "output_dir")
        for name in _RESULTS:
            require(
                not (folder / name).exists(),
                f"output_dir={folder} already holds {name}. Give another folder, or none for a new one.",
            )
    return folder


def new_folder(command: str, model_name: str) -> Path:
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{model_name}"
    for attempt in itertools.count(1):
        folder = Path("outputs", command, name if attempt == 1 else f"{name}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
