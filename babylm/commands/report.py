"""Tells the report what only the config files and a sweep's command know: defaults, and the order of values."""

import functools
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, RangeSweep
from hydra.errors import HydraException
from omegaconf import OmegaConf

from babylm.cli.sweeps import asked_of_sweep
from babylm.config import CONF
from babylm.config.schema import ReportConfig
from babylm.config.upgrade import upgrade
from babylm.console import warn
from babylm.errors import UserError
from babylm.files import read_yaml
from babylm.reporting.comparison import Comparison
from babylm.reporting.settings import as_text
from babylm.reporting.sweep_report import write_sweep_report
from babylm.trees import flatten


def run_report(config: ReportConfig) -> Comparison:
    folders = [Path(folder).expanduser() for folder in _listed(config.runs)]
    terms = (
        config.baseline if isinstance(config.baseline, list) else [] if config.baseline is None else [config.baseline]
    )
    swept = _swept_values(folders[0] / "multirun.yaml") if folders else {}
    return write_sweep_report(
        folders,
        Path(config.output_dir).expanduser() if config.output_dir else None,
        [as_text(term) for term in terms],
        _default_options() | swept,
        _default_values,
        names={as_text(term): name for term, name in config.names.items()}
        if isinstance(config.names, dict)
        else config.names,
        models=[Path(folder).expanduser() for folder in _listed(config.models)],
        metrics=_listed(config.metrics),
        upgrade=upgrade,
    )


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _default_options() -> dict[str, list[str]]:
    """Where no sweep gave an order, the baseline is what training does unless told otherwise."""
    entries = [entry for entry in read_yaml(CONF / "train.yaml")["defaults"] if isinstance(entry, dict)]
    options = {group: [as_text(option)] for entry in entries for group, option in entry.items()}
    return options | {key: ["null"] for key in ("init_from", "distill.teachers", "tail_average")}


@functools.cache
def _default_values(group: str, option: str) -> dict[str, str]:
    values: dict[str, object] = {}
    files = {"text.yaml": (), "train.yaml": (), f"{group}/{option}.yaml": (group,)}
    for name, prefix in files.items():
        if (CONF / name).is_file():
            values |= flatten(OmegaConf.to_container(OmegaConf.load(CONF / name)), prefix)
    texts = {key: as_text(value) for key, value in values.items()}
    return {key: text for key, text in texts.items() if "${" not in text and text != "???"}


def _swept_values(path: Path) -> dict[str, list[str]]:
    """The values of each swept key, in the order of the sweep's command line."""
    if not path.is_file():
        return {}
    try:
        overrides = OverridesParser.create().parse_overrides(asked_of_sweep(path.parent))
    except (UserError, HydraException, KeyError, TypeError):
        warn(f"{path} cannot be read, so the baseline may not be the sweep's first setting.")
        return {}
    return {
        override.key_or_group: [as_text(getattr(value, "text", value)) for value in override.sweep_iterator()]
        for override in overrides
        if isinstance(override.value(), ChoiceSweep | RangeSweep)
    }
