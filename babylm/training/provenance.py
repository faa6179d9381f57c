"""Which code made a run."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import babylm

_LIBRARIES = ("torch", "lightning", "transformers", "tokenizers", "morfessor", "hydra-core", "numpy")


def provenance() -> dict[str, Any]:
    versions = {"babylm": babylm.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
        "git_commit": _commit(),
    }


def _commit() -> str | None:
    """The commit of babylm's checkout, marked if it has changes, or the one that pip installed from."""
    root = Path(babylm.__file__).parents[1]
    try:
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("babylm").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
