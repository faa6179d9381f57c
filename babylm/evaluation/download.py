"""Fetches the challenge's evaluation sets."""

from pathlib import Path

from babylm.console import note
from babylm.corpus.hub import download_dataset, downloaded_commit

OFFICIAL_SETS = {"babylm": "full_eval", "babylm_fast": "fast_eval"}

_REPOSITORY = "BabyLM-community/BabyLM-2026-Strict-Evals"
_SCORED = ("blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa")


def download_official(name: str, cache_root: Path, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder with the tasks of `name`, and its commit. The large data for fine-tuning stays on the Hub."""
    folder = f"evaluation_data/{OFFICIAL_SETS[name]}"
    patterns = [f"{folder}/{task}*/*.jsonl" for task in _SCORED]
    download = download_dataset(_REPOSITORY, patterns, cache_root, "eval_data", revision, "eval_revision")
    root = download / folder
    if absent := [task for task in ("ewok", "global_piqa") if not any(root.glob(f"{task}*"))]:
        note(
            f"{_REPOSITORY} has no readable files for {' or '.join(absent)}. To score them, make their "
            "folders with the challenge's scripts (github.com/babylm-org/babylm-eval) and set eval_data."
        )
    return root, downloaded_commit(download)
