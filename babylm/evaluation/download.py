"""Fetches the challenge's evaluation sets."""

from pathlib import Path

from babylm.console import note
from babylm.corpus.hub import download_dataset

OFFICIAL_SETS = {"babylm": "full_eval", "babylm_fast": "fast_eval"}

_REPOSITORY = "BabyLM-community/BabyLM-2026-Strict-Evals"
_SCORED = ("blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa")


def download_official(name: str, cache_root: Path) -> Path:
    """The folder with the tasks of `name`. The data for fine-tuning, which is large, stays on the Hub."""
    folder = f"evaluation_data/{OFFICIAL_SETS[name]}"
    patterns = [f"{folder}/{task}*/*.jsonl" for task in _SCORED]
    root = download_dataset(_REPOSITORY, patterns, cache_root, "eval_data") / folder
    if absent := [task for task in ("ewok", "global_piqa") if not any(root.glob(f"{task}*"))]:
        note(
            f"{_REPOSITORY} has no readable files for {' or '.join(absent)}. To score them, make their "
            "folders with the challenge's scripts (github.com/babylm-org/babylm-eval) and set eval_data."
        )
    return root
