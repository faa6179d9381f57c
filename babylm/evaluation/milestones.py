"""Finds the models that a run saved along the way: folders, or revisions on the Hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from babylm.console import note
from babylm.errors import UserError, require
from babylm.evaluation.loading import Location, explained
from babylm.training.run_folder import RunFolder

_NAME = re.compile(r"chck_(0|[1-9]\d*M?)")


@dataclass(frozen=True)
class Milestone:
    name: str
    location: Location


def is_milestone(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def words_of(name: str) -> int:
    return int(name.removeprefix("chck_").replace("M", "000000"))


def run_of(location: Location) -> RunFolder | None:
    """The run whose final model or milestone this is."""
    if not isinstance(location.source, Path):
        return None
    whole = Path(os.path.abspath(location.source))
    run = RunFolder(whole.parents[1] if whole.parent.name == "milestones" else whole.parent)
    if not (run.config.is_file() and (whole == run.model or whole.parent == run.milestones)):
        return None
    try:
        return run if "format_version" in run.read_config() else None
    except UserError:
        return None


def find_milestones(location: Location, folder: str | Path | None = None) -> list[Milestone]:
    """In order of words seen. Without `folder`, they lie in or beside the model's folder, or are its revisions."""
    source = location.source
    if folder is not None:
        places = [Path(folder).expanduser()]
        require(places[0].is_dir(), f"milestones={folder} is not a folder. Name the one with chck_1M, chck_2M, ...")
    elif isinstance(source, Path):
        # Only a final model owns the milestones beside it.
        beside = [source.parent] if source.name in ("model", "main") else []
        places = [place for root in (source, *beside) for place in (root / "milestones", root)]
    else:
        return [Milestone(name, Location(source, location.name, name)) for name in _revisions(source, location)]
    for place in places:
        found = [path for path in place.glob("chck_*") if path.is_dir()]
        if odd := sorted(path.name for path in found if not is_milestone(path.name)):
            note(f"Not taken for milestones, whose names are like chck_10M or chck_5120: {', '.join(odd)} in {place}")
        if names := sorted((path.name for path in found if is_milestone(path.name)), key=words_of):
            return [Milestone(name, Location(place / name, location.name, name)) for name in names]
    require(folder is None, f"milestones={folder} holds no folder named like chck_1M.")
    return []


def _revisions(repository: str, location: Location) -> list[str]:
    from huggingface_hub import HfApi

    if is_milestone(location.revision):
        return []
    with explained(repository, "does not list its revisions. Set milestones=FOLDER, or milestones=false"):
        references = HfApi().list_repo_refs(repository)
    return sorted(
        {ref.name for ref in (*references.branches, *references.tags) if is_milestone(ref.name)}, key=words_of
    )
