"""Compares the runs of a sweep."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, RangeSweep
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from babylm.cli.command import command, library_call
from babylm.cli.sweeps import asked_of_sweep
from babylm.config import CONF
from babylm.config.building import checked
from babylm.config.upgrade import upgrade
from babylm.console import warn
from babylm.errors import UserError
from babylm.files import read_yaml
from babylm.reporting.settings import as_text
from babylm.trees import flatten

if TYPE_CHECKING:
    from babylm.reporting.comparison import Comparison

Value = str | int | float | bool | None


@library_call
def report(config: DictConfig) -> "Comparison":
    return checked(_report, config, "")


def _report(
    runs: str | list[str],
    baseline: Value | list[Value],
    output_dir: str | None,
    names: dict[Value, str] | list[str] | None = None,
    models: str | list[str] | None = None,
    metrics: str | list[str] | None = None,
) -> Any:
    from babylm.reporting.sweep_report import write_sweep_report

    folders = [Path(folder).expanduser() for folder in _listed(runs)]
    terms = baseline if isinstance(baseline, list) else [] if baseline is None else [baseline]
    swept = _swept_values(folders[0] / "multirun.yaml") if folders else {}
    return write_sweep_report(
        folders,
        Path(output_dir).expanduser() if output_dir else None,
        [as_text(term) for term in terms],
        _default_options() | swept,
        _default_values,
        names={as_text(term): name for term, name in names.items()} if isinstance(names, dict) else names,
        models=[Path(folder).expanduser() for folder in _listed(models)],
        metrics=_listed(metrics),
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


main = command("report")(report)

if __name__ == "__main__":
    main()
