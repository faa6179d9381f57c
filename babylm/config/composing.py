"""Composes a command's config outside its command line."""

from collections.abc import Sequence
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig

from babylm.config import CONF


def compose_with_hydra(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """The config with its `hydra` node. A Hydra that the caller has initialised is left as it is."""
    if config_dir is not None:
        folder = QuotedString(f"file://{Path(config_dir).expanduser().absolute()}", Quote.single)
        overrides = [*overrides, f"hydra.searchpath=[{folder.with_quotes()}]"]
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            return compose(name, list(overrides), return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = callers


def chosen_options(hydra: DictConfig) -> dict[str, str]:
    """The option of each group, which a run records so that a report can name it."""
    choices = hydra.runtime.choices.items()
    return {group: str(option) for group, option in choices if not group.startswith("hydra") and option is not None}
