"""Fetches the challenge's evaluation sets."""

from pathlib import Path

from babylm.console import note
from babylm.corpus.hub import download_dataset, downloaded_commit

OFFICIAL_SETS = {"babylm": "full_eval", "babylm_fast": "fast_eval"}

_REPOSITORY = "BabyLM-community/BabyLM-2026-Strict-Evals"
_OF_ITEMS = ("blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa")
_HUMAN = ("reading/reading_data.csv", "aoa/cdi_childes.json", "aoa/cdi_human.csv")


def download_official(
    name: str, cache_root: Path, revision: str | None = None, *, quiet: bool = False
) -> tuple[Path, str | None]:
    """The folder with the tasks of `name`, and its commit. The large data for fine-tuning stays on the Hub."""
    folder = f"evaluation_data/{OFFICIAL_SETS[name]}"
    of_items = [f"{folder}/{task}*/*.jsonl" for task in _OF_ITEMS]
    download = _download([*of_items, *(f"{folder}/{file}" for file in _HUMAN)], cache_root, revision)
    root = download / folder
    if not quiet and (absent := [task for task in ("ewok", "global_piqa") if not any(root.glob(f"{task}*"))]):
        note(
            f"{_REPOSITORY} has no readable files for {' or '.join(absent)}. To score them, make their "
            "folders with the challenge's scripts, which `submit check=true` names, and set eval_data."
        )
    return root, downloaded_commit(download)


def download_glue(cache_root: Path, revision: str | None = None) -> Path:
    folder = "evaluation_data/full_eval/glue_filtered"
    return _download([f"{folder}/*.jsonl"], cache_root, revision) / folder


def _download(patterns: list[str], cache_root: Path, revision: str | None) -> Path:
    return download_dataset(_REPOSITORY, patterns, cache_root, "eval_data", revision, "eval_revision")
