"""Speech training as a job of the shared run machinery."""

from typing import Any

from pydantic import PositiveInt

from babylm.cache import cache_root
from babylm.config.building import checked, convert
from babylm.console import note
from babylm.speech.augmentation import SpecAugment
from babylm.speech.datamodule import BatchSource, SpeechDataModule
from babylm.speech.loss import JointLoss
from babylm.speech.model import JointModel, ModelSettings
from babylm.speech.module import SpeechModule
from babylm.speech.preparation import prepare
from babylm.speech.settings import DataSettings
from babylm.speech.translator import Translator
from babylm.training.run import Run


class SpeechJob:
    def __init__(self, config: dict[str, Any], run: Run) -> None:
        self._run, self._cache = run, cache_root(config["cache_dir"])
        self._settings = checked(DataSettings, config["data"], "data")
        self._model_settings = checked(ModelSettings, config["model"], "model")
        self._spec_augment = checked(SpecAugment, config["spec_augment"], "spec_augment")
        self._loss = checked(JointLoss, {key: config[key] for key in JointLoss.__annotations__}, "")
        self._vocab_size = convert(config["tokenizer"]["vocab_size"], PositiveInt, "tokenizer.vocab_size")

    def prepare(self) -> None:
        self._data = prepare(self._settings, self._vocab_size, self._cache)
        self._batches = BatchSource(self._data, self._settings, self._spec_augment, self._run.seed)

    def train(self) -> dict[str, Any]:
        run, data = self._run, self._data
        steps = run.trainer.max_steps or self._batches.plan.steps_in(run.trainer.max_epochs or 1)
        model = JointModel(self._model_settings, len(data.source.symbols), len(data.target.symbols))
        translator = Translator(model, data.source, data.target, data.languages, self._inputs(), data.rate_limit)
        module = SpeechModule(translator, self._loss, data, run.optimization(steps))
        parameters = sum(parameter.numel() for parameter in model.parameters())
        note(f"Training {parameters:,} parameters for {steps:,} steps in {run.folder.path}")
        summary = run.fit(module, SpeechDataModule(self._batches, self._settings.num_workers), data.fingerprint)
        if run.is_first_rank:
            translator.save(run.folder.model)
        warnings = [f"left out: {number:,} ({reason})" for reason, number in data.left_out.items()]
        return {"task": "speech", **summary, "left_out": data.left_out, "warnings": warnings}

    def _inputs(self) -> list[str]:
        data, settings = self._data, self._settings
        hears = bool(data.speech and settings.speech_sample_ratio)
        transcripts = hears and any(dataset.sources.lengths.any() for dataset in data.speech)
        reads = transcripts or bool(data.text and settings.text_sample_ratio)
        return ["speech"] * hears + ["text"] * reads

    def conclude(self, summary: dict[str, Any]) -> None:
        scores = f" Validation WER: {summary['valid/wer']:.1f}%." if "valid/wer" in summary else ""
        note(f"Finished {summary['steps']:,} steps.{scores} Report: {self._run.folder.path / 'report.html'}")
        note(f"Decode with python -m babylm.speech.transcribe; model_path is {self._run.folder.path}")
