"""One attempt at a run: its resolved settings and its folder."""

import copy
import inspect
import itertools
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from babylm.config import CONF
from babylm.config.building import convert, plain, target_of
from babylm.config.composing import chosen_options, overridden_keys
from babylm.config.contents import contents_of
from babylm.config.errors import describe
from babylm.config.schema import refuse_unread_keys
from babylm.config.upgrade import added_keys, upgrade
from babylm.console import is_first_rank, keeping_cautions, muted, note, warn
from babylm.errors import UserError, require
from babylm.files import read_yaml, require_writable
from babylm.output import FolderTakenError
from babylm.training.run_folder import Result, RunFolder


@contextmanager
def attempt(
    config: DictConfig | Mapping[str, Any],
    command: str,
    complete: Callable[[dict[str, Any], list[str]], dict[str, Any]] = lambda settings, overridden: settings,
) -> Iterator[tuple[dict[str, Any], RunFolder]]:
    """Refuses a folder that holds another run, and leaves the reason of a failure in it.

    `complete` fills in the settings that follow from others. It is told which keys the user has set.
    """
    require(
        isinstance(config, Mapping) and "run_dir" in config,
        'this is not the config of a run. Make one with load_config("train", [...]).',
    )
    with ExitStack() as stack:
        stack.enter_context(keeping_cautions())
        only_tried = convert(config.get("check", False), bool, "check") or config["trainer"].get("fast_dev_run")
        path = stack.enter_context(tempfile.TemporaryDirectory()) if only_tried else config["run_dir"]
        folder = RunFolder(_new_folder() if path is None else Path(str(path)).expanduser(), upgrade)
        settings = _resolved(config, folder.path)
        overridden, given = settings.pop("overridden", []), settings.pop("contents", None)
        try:
            begun = folder.own_config() if folder.config.exists() else None
            # A run keeps the rules that it began under.
            settings["data"]["rules"] = (begun or settings)["data"]["rules"]
            without_idle_experiment_keys(settings, overridden)
            # Once more, for what it takes from a parent's files.
            settings = upgrade(complete(settings, overridden))
            _spare_own_classes(settings, begun)
            # A rank is handed them, as it may lack a notebook's source. Nobody knows what an earlier release ran.
            contents = given if muted.get() else contents_of(settings)
            if contents and (not begun or "contents" in begun):
                settings["contents"] = contents
            folder.check(settings)
            if not folder.is_finished:
                require_writable(folder.path, "run_dir")
                if isinstance(config, DictConfig) and not begun:
                    refuse_unread_keys(config, command)
            yield settings, folder
        except Exception as error:
            is_ours = not isinstance(error, FolderTakenError) and not folder.is_finished
            if is_ours and is_first_rank() and (settings["sweep"] or folder.config.exists()):
                with suppress(OSError, UserError):  # the failure may be a full disk
                    folder.record_failure(describe(error))
            raise


def finished_result(folder: RunFolder, changed: Callable[[dict[str, Any]], str | None]) -> Result:
    """The result of a finished run, unless `changed` finds in its summary that its data is now another."""
    result = folder.result()
    try:
        change = changed(result.summary)
    except UserError as error:
        warn(f"whether the run's data has changed cannot be told: {error}")
    else:
        require(not change, f"{folder.path} is finished, but {change}")
    note(f"{folder.path} is finished already, and is left as it is.")
    return result


def changed_data(summary: Mapping[str, Any], key: str, now: str | None) -> str | None:
    """`key` of a summary holds a fingerprint, unless it is from before that key."""
    if summary.get(key, now) == now:
        return None
    return (
        f"its text or data has changed since (fingerprint {summary[key]} -> {now}). Its metrics are of the earlier. "
        "Choose another run_dir."
    )


def _new_folder() -> Path:
    if {"WANDB_SWEEP_ID", "WANDB_RUN_ID"} <= os.environ.keys():  # a trial of `wandb agent`
        return Path("multirun", os.environ["WANDB_SWEEP_ID"], os.environ["WANDB_RUN_ID"])
    # With the process id, jobs that start in the same second stay apart.
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{os.getpid()}"
    paths = (Path("outputs", name + f"_{number}" * (number > 1)) for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _resolved(config: DictConfig | Mapping[str, Any], run_dir: Path) -> dict[str, Any]:
    if isinstance(config, DictConfig):
        config = copy.deepcopy(config)
        OmegaConf.set_readonly(config, False)
        with open_dict(config):
            config.run_dir = str(run_dir).replace("${", "\\${")  # for settings that refer to it
            if "hydra" in config:
                config.overridden = overridden_keys(config.hydra)
                config.choices = chosen_options(config.pop("hydra"))
    settings = plain(config) | {"run_dir": str(run_dir)}
    choices = settings.pop("choices", None)
    return upgrade(settings | {"choices": choices or _nearest_options(upgrade(settings))})


def _spare_own_classes(settings: dict[str, Any], begun: dict[str, Any] | None) -> None:
    """Under `model=rotary_tiny model._target_=mine.Net`, a user's class is handed the keys that ours has gained.

    Those that change nothing are removed, if the run began without them or the class does not take them.
    """
    for group, option in settings["choices"].items():
        section, file = settings.get(group), CONF / group / f"{option}.yaml"
        ours = read_yaml(file).get("_target_") if file.is_file() else None
        if not ours or not isinstance(section, dict) or section.get("_target_") == ours:
            continue
        for key, value in added_keys(ours).items():
            if key in section and section[key] == value:
                is_wanted = key in (begun.get(group) or ()) if begun else _takes(target_of(section, group), key)
                if not is_wanted:
                    del section[key]


def _takes(factory: Callable[..., Any], key: str) -> bool:
    parameters = inspect.signature(factory).parameters
    return key in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _nearest_options(settings: dict[str, Any]) -> dict[str, str]:
    """hydra.compose does not say which options it took. These have each section's class and most of its values."""
    choices = {}
    for group, section in settings.items():
        if isinstance(section, dict) and (kind := "_target_" if "_target_" in section else "name") in section:
            options = {file.stem: read_yaml(file) for file in sorted((CONF / group).glob("*.yaml"))}
            alike = {name: option for name, option in options.items() if option.get(kind) == section[kind]}
            shared = {name: sum(section.get(key) == option[key] for key in option) for name, option in alike.items()}
            choices[group] = max(shared, key=shared.__getitem__, default=str(section[kind]).rpartition(".")[2])
    return choices


# Lets the user's choices replace those of an `experiment`.

_GROUPS = ("tokenizer", "packing", "curriculum", "shuffle", "masking", "objective", "model", "optimizer")


def without_idle_experiment_keys(settings: dict[str, Any], overridden: Collection[str]) -> None:
    """Remove the experiment's keys that an option which the user chose lacks, or cannot go with."""
    if not (experiment := settings["choices"].get("experiment")):
        return

    def drop(key: str, because: str, *instead: Any) -> None:
        group, _, name = key.rpartition(".")
        section = settings[group] if group else settings
        if key not in overridden:
            note(f"Leaving out {key}={section.pop(name)} of experiment={experiment}: {because}.")
            section.update(dict.fromkeys([name] * len(instead), *instead))

    for group in _GROUPS:
        if group in overridden and (settings.get(group) or {}).get("_target_"):
            for name in _unknown_keys(settings[group], group):
                drop(f"{group}.{name}", f"{group}={settings['choices'].get(group)} has no such key")
    fills_rows = "packing" not in overridden or getattr(target_of(settings["packing"], "packing"), "fills_rows", True)
    if not fills_rows and settings["data"].get("seq_len_schedule"):
        drop("data.seq_len_schedule", "it needs full rows", [])
    if "curriculum" in overridden and settings["curriculum"].get("_target_") and settings["packing"].get("shuffle"):
        drop("packing.shuffle", "it would undo the curriculum", False)
    for key, other in [("ema_decay", "tail_average"), ("tail_average", "ema_decay")]:
        if other in overridden and settings.get(key) and settings.get(other):
            drop(key, f"{other} takes its place", None)


def _unknown_keys(section: dict[str, Any], group: str) -> list[str]:
    parameters = inspect.signature(target_of(section, group)).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return []
    known = {"_target_", *parameters}
    if group == "masking":
        from babylm.masking.schedule import RateSchedule

        known |= {"amlm_update_interval", *(field.name for field in fields(RateSchedule))}
    return [name for name in section if name not in known]
