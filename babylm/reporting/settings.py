"""Finds what varies between runs, and groups the seeds of each setting."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from babylm.cache import fingerprint
from babylm.errors import UserError, require
from babylm.reporting.contents import configs_by_content
from babylm.reporting.runs import LeftOut, Run, natural_order
from babylm.reporting.titles import short_values
from babylm.training.run_folder import INCIDENTAL

_NO_SETTINGS = tuple(f"{key}." for key in ("seed", "hydra", *INCIDENTAL))
# A change in one of these brings changes in any other group with it.
_OVERLAYS = ("task", "experiment")
_OF_OTHER_MODELS = ("init_from", "distill.teachers", "curriculum.model_path", "model.config", "tokenizer.path")
_LONGEST_LABEL = 36

Keys = dict[str, str]
# From a group and its option to the values that their keys have unless the user sets them.
Defaults = Callable[[str, str], Keys]


@dataclass(frozen=True, eq=False)
class Setting:
    """Runs that differ in their seed alone."""

    # The varying keys that tell this setting from the others.
    values: Keys
    # Every key that bears on the result.
    keys: Keys
    runs: list[Run]
    # The user's own.
    name: str | None = None
    # For each of `values`, the user's name for it or a short form.
    shown: Keys = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.name or self.spelt_out

    @property
    def spelt_out(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items()) or "all runs"

    @property
    def short_label(self) -> str:
        """For a plot. The option of a group explains itself."""
        parts = (
            value if "." not in key and value.isidentifier() else f"{key}={value}" for key, value in self._short_values
        )
        return self.name or self._fitted(" ".join(parts)) or self.label

    @property
    def table_label(self) -> str:
        return self.name or self._fitted(" ".join(f"{key}={value}" for key, value in self._short_values)) or self.label

    @property
    def _short_values(self) -> list[tuple[str, str]]:
        return [(key, self.shown.get(key, value)) for key, value in self.values.items()]

    def _fitted(self, label: str) -> str:
        """If it is long, without the keys' groups, or without the keys."""
        shorter = " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in self._short_values)
        bare = ", ".join(value for _, value in self._short_values)
        return next((each for each in (label, shorter) if len(each) <= _LONGEST_LABEL), bare)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def group_runs(
    runs: Sequence[Run], order: Mapping[str, Sequence[str]], defaults: Defaults
) -> tuple[list[Setting], list[LeftOut]]:
    """The settings, sorted by the `order` of each key's values, and the runs that only repeat another."""
    keys = _result_keys(runs)
    varying = _varying(keys, defaults)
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

    settings = sorted(by_values.values(), key=rank)
    short = {key: short_values([s.values[key] for s in settings if key in s.values]) for key in varying}
    return [replace(s, shown={key: short[key][x] for key, x in s.values.items()}) for s in settings], repeats


def varying_values(runs: Sequence[Run], defaults: Defaults) -> list[dict[str, str | None]]:
    """For each run, the value of every key that varies between them, the seed aside."""
    keys = _result_keys(runs)
    varying = _varying(keys, defaults)
    return [{key: own.get(key) for key in varying} for own in keys]


def _result_keys(runs: Sequence[Run]) -> list[Keys]:
    ignored: set[str] = set()
    if len({run.seed for run in runs}) > 1:
        # Keys such as `sample_seed: ${seed}`.
        present = {key for run in runs for key in run.config if "seed" in key}
        ignored = {key for key in present if all(str(run.config.get(key, run.seed)) == run.seed for run in runs)}
    keys = [
        {"task": run.summary.get("task", "text"), "experiment": "null"}
        | {
            key.removeprefix("choices."): as_text(value)
            for key, value in config.items()
            if not (key in ignored or f"{key.removeprefix('choices.')}.".startswith(_NO_SETTINGS))
        }
        for run, config in zip(runs, configs_by_content(runs), strict=True)
    ]

    _without_own_seeds(keys, runs)

    def option(own: Keys, key: str) -> tuple[str, str | None]:
        return own["task"], own.get(key.partition(".")[0]) if "." in key else None

    # Null and unset are the same, as for a key that a user's own class has gained.
    unset = {(key, option(own, key)) for own in keys for key, value in own.items() if value == "null"}
    return [{key: "null" for key, where in unset if where == option(own, key)} | own for own in keys]


def _without_own_seeds(keys: list[Keys], runs: Sequence[Run]) -> None:
    """A parent or teacher for each seed, as in init_from=first/seed-${seed}, is one setting."""
    for key in _OF_OTHER_MODELS:
        having = [
            (own, rf"(?<!\d){re.escape(run.seed)}(?!\d)")
            for own, run in zip(keys, runs, strict=True)
            if own.get(key, "null") != "null"
        ]
        general = [re.sub(rf"(?s)(.*){seed}", r"\1${seed}", own[key]) for own, seed in having]
        if len(set(general)) < len({own[key] for own, _ in having}) and all("${seed}" in path for path in general):
            origins = [_origins(run) for own, run in zip(keys, runs, strict=True) if own.get(key, "null") != "null"]
            for (own, _), path, origin in zip(having, general, origins, strict=True):
                # Unless those models are not the seeds of one setting.
                alike = {other for place, other in zip(general, origins, strict=True) if place == path} - {None}
                own[key] = path if len(alike) < 2 else f"{path} (setting {(origin or 'unknown')[:7]})"


def _origins(run: Run) -> str | None:
    """A fingerprint of the settings of the runs that it rests on."""
    settings = [stage.get("setting") for stage in run.summary.get("lineage", ())[:-1]]
    return fingerprint(settings) if settings and all(settings) else None


def _varying(runs: list[Keys], defaults: Defaults) -> list[str]:
    """The keys that differ, less those that merely follow from the option chosen for their group."""

    def differs_within(key: str, causes: Sequence[str], among: list[Keys]) -> bool:
        values: dict[tuple[str | None, ...], set[str | None]] = defaultdict(set)
        for keys in among:
            values[tuple(keys.get(cause) for cause in causes)].add(keys.get(key))
        return any(len(found) > 1 for found in values.values())

    def varies(key: str) -> bool:
        overlays = _OVERLAYS[: _OVERLAYS.index(key)] if key in _OVERLAYS else _OVERLAYS
        if "." not in key:
            return differs_within(key, overlays, runs)
        group, having = key.partition(".")[0], [keys for keys in runs if key in keys]
        if differs_within(key, (*overlays, group), runs):
            return True
        # Set by hand for one option only, it would otherwise hide behind that option.
        return differs_within(key, overlays, having) and any(
            defaults(group, keys.get(group, "")).get(key, keys[key]) != keys[key] for keys in having
        )

    every_key = {key for keys in runs for key in keys}
    return sorted(filter(varies, every_key), key=lambda key: (key.count("."), key))


def _fits(setting: Setting, term: str) -> bool:
    """`term` is `key=value`, a bare value, or the name of the setting or of one of its runs."""
    own = {name for run in setting.runs for name in (run.name, run.folder.name, str(run.folder))}
    pairs = {f"{key}={value}" for key, value in setting.keys.items()}
    # A path as the user wrote it, where the setting is named after another with that content.
    paths = {(key, as_text(run.config.get(key))) for run in setting.runs for key in setting.values}
    written = {name for key, path in paths if path != "null" for name in (path, f"{key}={path}")}
    names = {setting.label, setting.spelt_out, *setting.values.values(), *own, *pairs, *written}
    return bool({term, term.rstrip("/"), _with_plain_number(term)} & names)


def with_names(
    settings: Sequence[Setting], names: Mapping[str, str] | Sequence[str], others: Collection[str] = ()
) -> list[Setting]:
    """A list names them in order. A mapping names those that fit each key, or one of `others`."""
    choices = "; ".join(setting.label for setting in settings)
    if isinstance(names, Mapping):
        for term in names:
            known = term in others or any(_fits(setting, term) for setting in settings)
            require(known, f"names: {term} fits no finished run or metric. Name values of these settings: {choices}.")
        given = [" ".join(name for term, name in names.items() if _fits(setting, term)) for setting in settings]
    else:
        require(len(names) == len(settings), f"names needs one for each of these settings, in order: {choices}.")
        given = list(names)

    def told_apart(setting: Setting, name: str) -> str:
        twins = [other for other, own in zip(settings, given, strict=True) if own == name]
        differing = [key for key, value in setting.values.items() if any(t.values.get(key) != value for t in twins)]
        return " ".join([name, *(f"{key}={setting.values[key]}" for key in differing)])

    return [replace(s, name=told_apart(s, name)) if name else s for s, name in zip(settings, given, strict=True)]


def choose_baseline(settings: Sequence[Setting], wanted: Sequence[str]) -> Setting:
    """The first setting that fits all terms."""
    for setting in settings:
        if all(_fits(setting, term) for term in wanted):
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
