"""Builds the text DataModule and the evaluation tasks from a config."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Literal

from omegaconf import DictConfig
from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.config.building import build, checked, convert, plain
from babylm.config.contents import contents_of
from babylm.console import caution
from babylm.corpus.sources import CorpusSettings
from babylm.data.curriculum import Curriculum
from babylm.data.datamodule import TextDataModule
from babylm.data.settings import BatchSettings, WordBudget
from babylm.data.word_order import KeepOrder
from babylm.errors import require
from babylm.evaluation.suite import AnyTask, load_suite


def build_data_module(config: DictConfig | Mapping[str, Any]) -> TextDataModule:
    settings = plain(config)
    batch_keys = {field.name for field in fields(BatchSettings)}
    data = (settings["data"] | {"seq_len_schedule": settings["data"].get("seq_len_schedule") or ()}).items()
    training_only: dict[str, Any] = {"shuffle": KeepOrder()}
    if "trainer" in settings:
        training_only = {
            "shuffle": build(settings["shuffle"], "shuffle"),
            "seed": convert(settings["seed"], int, "seed"),
            "validation_tokens": convert(settings["validation"]["max_tokens"], PositiveInt, "validation.max_tokens"),
            "curriculum": _curriculum(settings.get("curriculum") or {}),
        }
    return TextDataModule(
        text=checked(CorpusSettings, {key: value for key, value in data if key not in batch_keys}, "data"),
        batches=checked(BatchSettings, {key: value for key, value in data if key in batch_keys}, "data"),
        tokenizer=build(settings["tokenizer"], "tokenizer"),
        packing=build(settings["packing"], "packing"),
        budget=checked(WordBudget, settings["budget"], "budget"),
        cache_root=cache_root(convert(settings["cache_dir"], str | None, "cache_dir")),
        tokenizer_code=(settings.get("contents") or contents_of({"tokenizer": settings["tokenizer"]})).get(
            "tokenizer._target_"
        ),
        **training_only,
    )


def _curriculum(section: Mapping[str, Any]) -> Curriculum | None:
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


def build_tasks(settings: Mapping[str, Any], data: TextDataModule) -> list[AnyTask]:
    eval_data = convert(settings["eval_data"], str | None, "eval_data") or data.corpus.eval_data
    if not eval_data:
        return []
    kinds = {"encoding": str, "tsv_quotes": Literal["csv", "text"], "revision": str, "max_tokens": PositiveInt}
    given = {name: value for name in kinds if (value := settings.get(f"eval_{name}")) is not None}
    options = {name: convert(value, kinds[name], f"eval_{name}") for name, value in given.items()}
    return load_suite(eval_data, data.cache_root, rules=data.text.rules, **options)
