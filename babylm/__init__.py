"""Pretrain language models on little text, and find out whether a trick helped."""

from typing import Any

from babylm.errors import UserError

__all__ = ["Scorer", "UserError", "load_config"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On first use, so that the packages that need neither Hydra nor torch do not import them.
    if name == "load_config":
        from babylm.cli.command import load_config

        return load_config
    if name == "Scorer":
        from babylm.evaluation.scorer import Scorer

        return Scorer
    raise AttributeError(f"module 'babylm' has no attribute {name!r}")
