"""Fetches the challenge's evaluation sets."""

from pathlib import Path

from babylm.corpus.hub import download_dataset

OFFICIAL_SETS = {"babylm": "full_eval", "babylm_fast": "fast_eval"}

_REPOSITORY = "BabyLM-community/BabyLM-2026-Strict-Evals"
_SCORED = ("blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa")


def download_official(name: str, cache_root: Path) -> Path:
    """The folder with the tasks of `name`. The data for fine-tuning, which is large, stays on the Hub."""
    folder = f"evaluation_data/{OFFICIAL_SETS[name]}"
    patterns = [f"{folder}/{task}*/*.jsonl" for task in _SCORED]
    return download_dataset(_REPOSITORY, patterns, cache_root, "eval_data") / folder
