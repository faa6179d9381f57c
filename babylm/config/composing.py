"""Composes a command's config outside its command line, and has the functions that the YAML files call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, Node, OmegaConf

from babylm.config import CONF
from babylm.errors import UserError


def compose_with_hydra(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """The config with its `hydra` node. A Hydra that the caller has initialised is left as it is."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            if config_dir is not None:
                # Hydra takes a file from the first folder that has it, and has no public way to put one before ours.
                folders = create_config_search_path(str(CONF))
                folders.prepend("user", f"file://{Path(config_dir).expanduser().absolute()}", anchor="main")
                GlobalHydra.instance().clear()
                Hydra.create_main_hydra2("babylm", folders)
            return compose(name, list(overrides), return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = callers


def chosen_options(hydra: DictConfig) -> dict[str, str]:
    """The option of each group, which a run records so that a report can name it."""
    choices = hydra.runtime.choices.items()
    return {group: str(option) for group, option in choices if not group.startswith("hydra") and option is not None}


def overridden_keys(hydra: DictConfig) -> list[str]:
    """The keys and groups of the command line. A value that equals the default does not show that it was asked for."""
    return [text.partition("=")[0].lstrip("+~") for text in hydra.overrides.task]


def require_unshadowed(hydra: DictConfig) -> None:
    """Hydra looks in `hydra.searchpath` last, where a file with the name of one of ours would be passed over."""
    folders = [Path(source.path) for source in hydra.runtime.config_sources if source.schema == "file"]
    for group, option in chosen_options(hydra).items():
        files = [file for folder in folders if (file := folder / group / f"{option}.yaml").is_file()]
        if files and files[0].is_relative_to(CONF) and (users := [f for f in files if not f.is_relative_to(CONF)]):
            raise UserError(f"{group}={option} is built in, and hides {users[0]}. Rename that, or use --config-dir.")


# The functions that the YAML files call.


def _usually(value: Any, *, _node_: Node, _root_: DictConfig) -> Any:
    """`value`, or on the demo corpus what demo.yaml has for this key.

    An overlay in the defaults list would not do: `data.train=PATH` leaves `data=demo` selected.
    """
    if _root_.data.name != "demo" or _root_.data.train is not None:
        return value
    return OmegaConf.select(OmegaConf.load(CONF / "demo.yaml"), _node_._get_full_key(None), default=value)


def _sweep_folder(new_folder: str, key: str = "run_dir", *, _root_: DictConfig) -> str:
    """The setting `key` if it is one folder for all jobs, otherwise `new_folder`."""
    if not OmegaConf.is_interpolation(_root_, key) and _root_[key] is not None:
        return str(_root_[key])
    return new_folder


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("usually", _usually, replace=True)
    OmegaConf.register_new_resolver("sweep_folder", _sweep_folder, replace=True)
