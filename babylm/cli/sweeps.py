"""What a job knows from Hydra: its folder, its sweep and the options chosen for it."""

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from babylm.cache import fingerprint


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def describe_job(config: dict[str, Any]) -> dict[str, Any]:
    """The entries `run_dir`, `sweep` and `choices` of the stored config."""
    hydra = HydraConfig.get()
    choices = {
        group: str(option)
        for group, option in hydra.runtime.choices.items()
        if not group.startswith("hydra") and option is not None
    }
    return {
        "run_dir": str(_folder_in_sweep(config) if in_sweep() else _folder(config)),
        "sweep": Path(hydra.sweep.dir).resolve().name if in_sweep() else None,
        "choices": choices or config.get("choices", {}),
    }


def _folder(config: dict[str, Any]) -> Path:
    if config["run_dir"] is not None:
        return Path(str(config["run_dir"])).expanduser()
    if any(override.startswith("hydra.run.dir=") for override in HydraConfig.get().overrides.hydra):
        return Path(HydraConfig.get().run.dir)
    # With the process id, jobs that start in the same second stay apart.
    return Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{os.getpid()}")


def _folder_in_sweep(config: dict[str, Any]) -> Path:
    """Named after the swept values, not numbered, so that a sweep can be repeated and extended."""
    hydra = HydraConfig.get()
    parser = OverridesParser.create()
    own = {override.key_or_group: override for override in parser.parse_overrides(list(hydra.overrides.task))}
    recorded = yaml.safe_load(Path(hydra.sweep.dir, "multirun.yaml").read_bytes())["hydra"]
    asked = [f"{key}={values}" for key, values in (recorded["sweeper"].get("params") or {}).items()]
    overrides = parser.parse_overrides([*asked, *recorded["overrides"]["task"]])
    swept = {override.key_or_group for override in overrides if override.is_sweep_override()}
    if "run_dir" in swept or ("run_dir" in own and "${" in str(own["run_dir"].input_line)):
        return Path(str(config["run_dir"])).expanduser()
    root = Path(str(config["run_dir"] or hydra.sweep.dir)).expanduser()
    if str(hydra.sweep.subdir) != ".":
        return root / str(hydra.sweep.subdir)
    name = "_".join(f"{key}-{own[key].get_value_element_as_str()}" for key in sorted(swept)) or "run"
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)
    return root / (name if safe == name and len(name) <= 120 else f"{safe[:100]}-{fingerprint(name)[:8]}")
