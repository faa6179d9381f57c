"""The folder that a scoring command writes to."""

import glob
import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from babylm.errors import require
from babylm.evaluation.loading import Location
from babylm.files import require_writable
from babylm.output import FolderTakenError, OutputFolder

_RESULTS = ("scores.json", "details.json", "items.jsonl", "surprisal.csv")


def official_files(location: Location) -> str:
    """A glob for the model's files in the challenge's layout, in which its name ends at its last dot."""
    return f"results/{glob.escape(Path(location.name).stem)}/**/*.json"


@contextmanager
def results_folder(
    output_dir: str | None, command: str, location: Location, *files: str, repeatable: bool = False
) -> Iterator[OutputFolder]:
    """Claims `output_dir`, or a new folder, for the usual results and for the globs `files`."""
    with ExitStack() as stack:
        if not output_dir:
            yield _new_folder(command, location.name, stack)
            return
        path = Path(output_dir).expanduser()
        # The jobs of an earlier release's sweep have no manifest.
        is_job = (
            repeatable and (path / "details.json").is_file() and b'"recipe"' in (path / "details.json").read_bytes()
        )
        folder = stack.enter_context(OutputFolder(path, command, recognises=lambda file: is_job).claimed())
        if (path / "results").exists():
            require_writable(path / "results", "output_dir")
        for name in () if repeatable else _RESULTS:
            require(
                not (path / name).exists(),
                f"output_dir={path} already holds {name}. Give another folder, or none for a new one.",
            )
        folder.require_free(*_RESULTS, official_files(location), *files)
        yield folder


def _new_folder(command: str, model_name: str, stack: ExitStack) -> OutputFolder:
    name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{model_name}"
    for attempt in itertools.count(1):
        path = Path("outputs", command, name if attempt == 1 else f"{name}_{attempt}")
        with suppress(FolderTakenError):
            if not path.exists():
                return stack.enter_context(OutputFolder(path, command).claimed())
    raise AssertionError


def refresh_page(model_path: str) -> None:
    from babylm.reporting.run_page import refresh_run_page  # late, because matplotlib would delay a refusal

    refresh_run_page(model_path)
