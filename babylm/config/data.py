"""Builds the text and the evaluation tasks from a config."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from babylm.cache import cache_root, fingerprint
from babylm.config import CONF
from babylm.config.building import build, checked, target_of
from babylm.config.contents import contents_of
from babylm.config.schema import PrepareConfig
from babylm.console import caution
from babylm.corpus.filters import Filter
from babylm.corpus.sources import CorpusSettings
from babylm.data.curriculum import Curriculum
from babylm.data.filtering import Filtering
from babylm.data.settings import BatchSettings, WordBudget
from babylm.data.text import TextData
from babylm.data.transforms import Language, Transform
from babylm.errors import require
from babylm.evaluation.suite import AnyTask, load_suite
from babylm.files import read_yaml


def text_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For `TextData`, from the upgraded config of train or prepare."""
    checked_settings = PrepareConfig.of(settings)
    data = (settings["data"] | {"seq_len_schedule": settings["data"].get("seq_len_schedule") or ()}).items()
    batch_keys = {field.name for field in fields(BatchSettings)}
    contents = settings.get("contents") or contents_of(
        {key: settings[key] for key in ("tokenizer", "filter", "transform")}
    )
    return {
        "text": checked(CorpusSettings, {key: value for key, value in data if key not in batch_keys}, "data"),
        "batches": checked(BatchSettings, {key: value for key, value in data if key in batch_keys}, "data"),
        "tokenizer": build(settings["tokenizer"], "tokenizer"),
        "packing": build(settings["packing"], "packing"),
        "budget": checked(WordBudget, settings["budget"], "budget"),
        "cache_root": cache_root(checked_settings.cache_dir),
        "filtering": _filtering(settings, contents),
        "language": _language(settings, contents),
        "tokenizer_code": contents.get("tokenizer._target_"),
    }


def _own_keys(settings: Mapping[str, Any], group: str, others: Collection[str] = ()) -> dict[str, Any] | None:
    """The class of a group and the keys that it takes. A sweep gives every option the keys of all."""
    section, shared = settings[group], read_yaml(CONF / "text.yaml")[group]
    taken = (
        {"_target_", *others, *inspect.signature(target_of(section, group)).parameters}
        if section.get("_target_")
        else set()
    )
    for key, value in section.items():
        if key not in taken and value != shared.get(key) and not settings.get("sweep"):
            require(key in shared or taken, f"{group}.{key} is not a setting of {group}=none.")
            if key in shared:
                caution(f"{group}.{key} has no effect with {group}={settings.get('choices', {}).get(group)}.")
    given = {key: value for key, value in section.items() if value is not None and key not in others}
    return {key: value for key, value in given.items() if key in taken or key not in shared} if taken else None


def _filtering(settings: Mapping[str, Any], contents: Mapping[str, str]) -> Filtering | None:
    how = {key: settings["filter"][key] for key in ("keep", "control", "make_up", "seed") if key in settings["filter"]}
    if not (section := _own_keys(settings, "filter", how)):
        return None
    rule = build(section, "filter")
    require(isinstance(rule, Filter), f"filter._target_={section['_target_']} is not a Filter.")
    named = {key: contents.get(f"filter.{key}") or value for key, value in section.items()}
    return checked(Filtering, how, "filter", rule=rule, identity=fingerprint(named))


def _language(settings: Mapping[str, Any], contents: Mapping[str, str]) -> Language | None:
    if not (section := _own_keys(settings, "transform")):
        return None
    transform, target = build(section, "transform"), section.pop("_target_")
    require(isinstance(transform, Transform), f"transform._target_={target} is not a Transform.")
    return Language(transform, {"class": target, "arguments": section, "code": contents.get("transform._target_")})


def build_curriculum(section: Mapping[str, Any]) -> Curriculum | None:
    given = {key: value for key, value in section.items() if value is not None}
    if "_target_" not in given:
        for key in given:
            caution(f"curriculum.{key} has no effect with curriculum=none.")
        return None
    curriculum = build(given, "curriculum")
    require(isinstance(curriculum, Curriculum), f"curriculum._target_={given['_target_']} is not a Curriculum.")
    for key, reason in curriculum.idle_settings().items():
        caution(f"curriculum.{key} has no effect: {reason}.")
    return curriculum


def build_tasks(settings: Mapping[str, Any], data: TextData) -> list[AnyTask]:
    config = PrepareConfig.of(settings)
    if not (eval_data := config.eval_data or data.corpus.eval_data):
        return []
    reading = {"encoding": config.eval_encoding, "tsv_quotes": config.eval_tsv_quotes, "revision": config.eval_revision}
    return load_suite(
        eval_data, data.cache_root, columns=config.eval_columns, max_tokens=config.eval_max_tokens, **reading
    )
