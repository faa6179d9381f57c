"""Models that `evaluate` or `submit` has scored, as further rows of a paper's table."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from babylm.errors import UserError, require
from babylm.files import read_json
from babylm.reporting.runs import is_finite, is_run_folder, natural_order
from babylm.training.run_folder import of_known_format


@dataclass(frozen=True)
class Score:
    value: float
    fingerprint: str
    backend: str
    caveat: str


@dataclass(frozen=True)
class ScoredModel:
    name: str
    folder: Path
    # By task.
    scores: dict[str, Score]


def find_scored_models(named: Sequence[Path], beside_runs: Sequence[Path]) -> list[ScoredModel]:
    """Those at any depth under the folders. A run's own scores are in its row already."""
    folders = []
    for root in named:
        found = list(_result_folders(root)) if root.is_dir() else []
        require(found, f"models={root} holds no scores. Name the output_dir of evaluate or submit.")
        folders += found
    models = [_read(folder) for folder in folders]
    models += [_read(folder) for root in beside_runs for folder in _result_folders(root) if _is_ours(folder)]
    return list({model.folder.resolve(): model for model in models}.values())


def _result_folders(folder: Path) -> Iterator[Path]:
    if all((folder / name).is_file() for name in ("scores.json", "details.json")):
        yield folder
    elif not is_run_folder(folder):
        for name in sorted(os.listdir(folder), key=natural_order):
            if not name.startswith(".") and (folder / name).is_dir() and not (folder / name).is_symlink():
                yield from _result_folders(folder / name)


def _is_ours(folder: Path) -> bool:
    details = read_json(folder / "details.json")
    return (
        isinstance(details, dict) and {"format_version", "model", "tasks"} <= details.keys() and "recipe" not in details
    )


def _read(folder: Path) -> ScoredModel:
    try:
        details = of_known_format(read_json(folder / "details.json"), folder / "details.json")
        tasks, scores = details["tasks"] | details.get("human", {}), {}
        for name, value in read_json(folder / "scores.json").items():
            about = tasks.get(name) or tasks.get(name.partition("/")[0], {})
            if is_finite(value):
                scores[name] = Score(
                    value, *(str(about.get(key) or "") for key in ("fingerprint", "backend", "caveat"))
                )
        revision = "" if details["revision"] == "main" else f" {details['revision']}"
        return ScoredModel(f"{details['model']}{revision}", folder, scores)
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{folder} does not hold the scores.json and details.json of evaluate or submit.") from None
