"""Pretrain language models on little text, and find out whether a trick helped."""

from typing import Any

from babylm.errors import UserError

__all__ = ["UserError", "load_config"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On first use, so that the packages that need no Hydra do not import it.
    if name == "load_config":
        from babylm.cli.command import load_config

        return load_config
    raise AttributeError(f"module 'babylm' has no attribute {name!r}")
