"""Tells the report what only the config files and a sweep's command know: defaults, and the order of values."""

from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, RangeSweep
from hydra.errors import HydraException

from babylm.cli.sweeps import asked_of_sweep
from babylm.commands.defaults import default_options, default_values
from babylm.config.schema import ReportConfig
from babylm.config.upgrade import upgrade
from babylm.console import warn
from babylm.errors import UserError
from babylm.reporting.comparison import Comparison
from babylm.reporting.paper_table import Style
from babylm.reporting.settings import as_text
from babylm.reporting.sweep_report import write_sweep_report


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
        default_options() | swept,
        default_values,
        names={as_text(term): name for term, name in config.names.items()}
        if isinstance(config.names, dict)
        else config.names,
        models=[Path(folder).expanduser() for folder in _listed(config.models)],
        metrics=_listed(config.metrics),
        by_phenomenon=config.by_phenomenon,
        style=Style(config.decimals, config.spread, config.mean, config.chance),
        upgrade=upgrade,
    )


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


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
