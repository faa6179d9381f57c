"""Finds what varies between runs, and groups the seeds of each setting."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from babylm.errors import UserError
from babylm.reporting.runs import LeftOut, Run, natural_order
from babylm.training.run_folder import _INCIDENTAL

_NO_SETTINGS = tuple(f"{key}." for key in ("seed", "hydra", *_INCIDENTAL))
# A change in one of these brings changes in any other group with it.
_OVERLAYS = ("task", "experiment")

Keys = dict[str, str]


@dataclass(frozen=True, eq=False)
class Setting:
    """Runs that differ in their seed alone."""

    # The varying keys that tell this setting from the others.
    values: Keys
    # Every key that bears on the result.
    keys: Keys
    runs: list[Run]

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items()) or "all runs"


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def group_runs(runs: Sequence[Run], order: Mapping[str, Sequence[str]]) -> tuple[list[Setting], list[LeftOut]]:
    """The settings, sorted by the `order` of each key's values, and the runs that only repeat another."""
    keys = _result_keys(runs)
    varying = _varying(keys)
    by_values: dict[tuple[tuple[str, str], ...], Setting] = {}
    repeats = []
    for run, own in zip(runs, keys, strict=True):
        values = {key: own[key] for key in varying if key in own}
        setting = by_values.setdefault(tuple(values.items()), Setting(values, own, []))
        if twin := next((other for other in setting.runs if other.seed == run.seed), None):
            reason = f"a repeat: it has the settings and seed of {twin.name}, so it is no further sample."
            repeats.append(LeftOut(run.name, reason))
        else:
            setting.runs.append(run)

    def rank(setting: Setting) -> list[Any]:
        ranks = []
        for key in varying:
            value, listed = setting.values.get(key, ""), list(order.get(key, ()))
            ranks.append((listed.index(value) if value in listed else len(listed), natural_order(value)))
        return ranks

    return sorted(by_values.values(), key=rank), repeats


def _result_keys(runs: Sequence[Run]) -> list[Keys]:
    ignored: set[str] = set()
    if len({run.seed for run in runs}) > 1:
        # Keys such as `sample_seed: ${seed}`.
        present = {key for run in runs for key in run.config if "seed" in key}
        ignored = {key for key in present if all(str(run.config.get(key, run.seed)) == run.seed for run in runs)}
    texts = {run.summary.get("text_fingerprint") for run in runs}
    if len(texts) == 1 and None not in texts:
        ignored |= {"data.train", "data.valid"}  # the same text, wherever it lay
    return [
        {"task": run.summary.get("task", "text"), "experiment": "null"}
        | {
            key.removeprefix("choices."): as_text(value)
            for key, value in run.config.items()
            if not (key in ignored or f"{key.removeprefix('choices.')}.".startswith(_NO_SETTINGS))
        }
        for run in runs
    ]


def _varying(runs: list[Keys]) -> list[str]:
    """The keys that differ, less those that merely follow from the option chosen for their group."""
    every_key = sorted({key for keys in runs for key in keys}, key=lambda key: (key.count("."), key))
    varying = []
    for key in every_key:
        causes = _OVERLAYS[: _OVERLAYS.index(key)] if key in _OVERLAYS else _OVERLAYS
        causes += (key.partition(".")[0],) if "." in key else ()
        values: dict[tuple[str | None, ...], set[str | None]] = defaultdict(set)
        for keys in runs:
            values[tuple(keys.get(cause) for cause in causes)].add(keys.get(key))
        if any(len(found) > 1 for found in values.values()):
            varying.append(key)
    return varying


def choose_baseline(settings: Sequence[Setting], wanted: Sequence[str]) -> Setting:
    """The first setting that fits all terms: `key=value`, a bare value, or the name of one of its runs."""

    def names(setting: Setting) -> set[str]:
        own = {name for run in setting.runs for name in (run.name, run.folder.name, str(run.folder))}
        pairs = {f"{key}={value}" for key, value in setting.keys.items()}
        return {setting.label, *setting.values.values(), *own, *pairs}

    spellings = [{term, term.rstrip("/"), _with_plain_number(term)} for term in wanted]
    for setting in settings:
        if all(term & names(setting) for term in spellings):
            return setting
    raise UserError(
        f"baseline={','.join(wanted)} fits no finished run. Name values of one of these settings: "
        f"{'; '.join(setting.label for setting in settings)}."
    )


def _with_plain_number(term: str) -> str:
    key, equals, value = term.rpartition("=")
    try:
        return key + equals + as_text(float(value))
    except ValueError:
        return term
