"""Builds the text DataModule and the evaluation tasks from a config."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from omegaconf import DictConfig

from babylm.cache import cache_root
from babylm.config.building import build, checked, plain
from babylm.config.contents import contents_of
from babylm.config.schema import PrepareConfig, TrainConfig
from babylm.config.upgrade import upgrade
from babylm.console import caution
from babylm.corpus.sources import CorpusSettings
from babylm.data.curriculum import Curriculum
from babylm.data.datamodule import TextDataModule
from babylm.data.settings import BatchSettings, WordBudget
from babylm.data.word_order import KeepOrder
from babylm.errors import require
from babylm.evaluation.suite import AnyTask, load_suite


def build_data_module(config: DictConfig | Mapping[str, Any]) -> TextDataModule:
    settings = upgrade(plain(config))
    checked_settings = PrepareConfig.of(settings)
    batch_keys = {field.name for field in fields(BatchSettings)}
    data = (settings["data"] | {"seq_len_schedule": settings["data"].get("seq_len_schedule") or ()}).items()
    training_only: dict[str, Any] = {"shuffle": KeepOrder()}
    if "trainer" in settings:
        run = TrainConfig.of(settings)
        training_only = {
            "shuffle": build(settings["shuffle"], "shuffle"),
            "seed": run.seed,
            "validation_tokens": run.validation.max_tokens,
            "curriculum": _curriculum(settings.get("curriculum") or {}),
        }
    return TextDataModule(
        text=checked(CorpusSettings, {key: value for key, value in data if key not in batch_keys}, "data"),
        batches=checked(BatchSettings, {key: value for key, value in data if key in batch_keys}, "data"),
        tokenizer=build(settings["tokenizer"], "tokenizer"),
        packing=build(settings["packing"], "packing"),
        budget=checked(WordBudget, settings["budget"], "budget"),
        cache_root=cache_root(checked_settings.cache_dir),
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
    config = PrepareConfig.of(settings)
    if not (eval_data := config.eval_data or data.corpus.eval_data):
        return []
    reading = {"encoding": config.eval_encoding, "tsv_quotes": config.eval_tsv_quotes, "revision": config.eval_revision}
    return load_suite(
        eval_data, data.cache_root, columns=config.eval_columns, max_tokens=config.eval_max_tokens, **reading
    )
