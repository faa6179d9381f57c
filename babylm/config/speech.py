"""Builds the parts of a speech run from its settings."""

from typing import Any

import torch
from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.config.building import checked, convert
from babylm.config.trainer import build_optimization
from babylm.seeds import derive_seed
from babylm.speech.datamodule import BatchSource, SpecAugment, SpeechDataModule
from babylm.speech.model import JointModel, ModelSettings
from babylm.speech.module import JointLoss, SpeechModule, validation_batches
from babylm.speech.preparation import SpeechData, prepare
from babylm.speech.settings import DataSettings
from babylm.speech.translator import Translator


def build_data_and_module(settings: dict[str, Any]) -> tuple[SpeechDataModule, SpeechModule]:
    """Checks the settings, and then prepares the data."""
    optimization, data_settings = build_optimization(settings), checked(DataSettings, settings["data"], "data")
    model_settings = checked(ModelSettings, settings["model"], "model")
    spec_augment = checked(SpecAugment, settings["spec_augment"], "spec_augment")
    loss = checked(JointLoss, {key: settings[key] for key in JointLoss.__annotations__}, "")
    vocab_size = convert(settings["tokenizer"]["vocab_size"], PositiveInt, "tokenizer.vocab_size")

    data = prepare(data_settings, vocab_size, cache_root(settings["cache_dir"]))
    batches = BatchSource(data, data_settings, spec_augment, optimization.seed)
    steps = optimization.max_steps or batches.plan.steps_in(optimization.max_epochs or 1)
    torch.manual_seed(derive_seed(optimization.seed, "initial weights"))
    model = JointModel(model_settings, len(data.source.symbols), len(data.target.symbols))
    inputs = _inputs(data, data_settings)
    translator = Translator(model, data.source, data.target, data.languages, inputs, data.rate_limit)
    return (
        SpeechDataModule(batches, data_settings.num_workers, validation_batches(data)),
        SpeechModule(translator, loss, data, optimization, steps),
    )


def _inputs(data: SpeechData, settings: DataSettings) -> list[str]:
    hears = bool(data.speech and settings.speech_sample_ratio)
    transcripts = hears and any(dataset.sources.lengths.any() for dataset in data.speech)
    reads = transcripts or bool(data.text and settings.text_sample_ratio)
    return ["speech"] * hears + ["text"] * reads
