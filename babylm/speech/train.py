"""python -m babylm.speech.train: one model that recognises speech, and translates speech and text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.cli.sweeps import as_job
from babylm.config.attempt import attempt, changed_data, finished_result
from babylm.console import note
from babylm.speech.extra import require_speech_extra
from babylm.training.run_folder import Result

if TYPE_CHECKING:
    from lightning import Callback
    from lightning.pytorch.loggers import Logger


@library_call
def train(config: DictConfig, callbacks: Sequence["Callback"] = (), loggers: Sequence["Logger"] = ()) -> Result:
    """Start or continue the run of `config`. `callbacks` and `loggers` join those that it names."""
    require_speech_extra()
    from babylm.cli.ranks import start_ranks
    from babylm.config.speech import build_data_and_module
    from babylm.config.trainer import build_callbacks, build_loggers, build_trainer
    from babylm.reporting.conclusion import finish
    from babylm.speech.module import METRICS
    from babylm.training.fitting import fit, opened
    from babylm.training.placement import must_start_ranks

    with attempt(config, "speech_train") as (settings, folder):
        if folder.is_finished:
            return finished_result(
                folder,
                lambda was: changed_data(was, "data_fingerprint", build_data_and_module(settings)[1].fingerprint),
            )

        users = build_callbacks(settings, callbacks, METRICS if settings["data"]["valid"] else ())
        # Text leaves the speech layers idle, and speech without transcripts the text layers.
        trainer = build_trainer(settings, folder, users, build_loggers(settings, loggers), has_unused_parameters=True)

        data, module = build_data_and_module(settings)
        if must_start_ranks(trainer):
            start_ranks(trainer, "babylm.speech.train.train", settings, callbacks, loggers)
            return folder.result()

        with opened(folder, settings, trainer):
            parameters = module.facts()["parameters"]
            note(f"Training {parameters:,} parameters for {module.total_steps:,} steps in {folder.path}")
            summary = fit(trainer, module, data, folder)
            if summary is not None and trainer.is_global_zero:
                module.translator.save(folder.model)
                finish(folder, settings, summary)
                scores = f" Validation WER: {summary['valid/wer']:.1f}%." if "valid/wer" in summary else ""
                note(f"Finished {summary['steps']:,} steps.{scores} Report: {folder.report}")
                note(f"Decode with python -m babylm.speech.transcribe; model_path is {folder.path}")
        return folder.result()


main = command("speech_train")(as_job(train))

if __name__ == "__main__":
    main()
