"""Lets the user's choices replace those of an `experiment`."""

import inspect
from collections.abc import Collection
from dataclasses import fields
from typing import Any

from babylm.config.building import target_of
from babylm.console import note

_GROUPS = ("tokenizer", "packing", "curriculum", "shuffle", "masking", "objective", "model", "optimizer")


def without_idle_recipe_keys(settings: dict[str, Any], overridden: Collection[str]) -> None:
    """Remove the recipe's keys that an option which the user chose lacks, or cannot go with."""
    if not (recipe := settings["choices"].get("experiment")):
        return

    def drop(key: str, because: str, *instead: Any) -> None:
        group, _, name = key.rpartition(".")
        section = settings[group] if group else settings
        if key not in overridden:
            note(f"Leaving out {key}={section.pop(name)} of experiment={recipe}: {because}.")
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
