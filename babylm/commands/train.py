"""A run from start to end: build its parts, fit, export, score and report."""

import shutil
from collections.abc import Sequence

from lightning import Callback
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig

from babylm.cli.ranks import start_ranks
from babylm.config import text
from babylm.config.attempt import attempt, finished_result
from babylm.config.lineage import keep_validation_unseen, with_parents_settings
from babylm.config.model import build_architecture
from babylm.config.text import build_data_module
from babylm.config.trainer import build_callbacks, build_loggers, build_trainer
from babylm.data.filtering import REMOVED
from babylm.hf.save import write_card
from babylm.reporting.conclusion import announce, finish, print_conclusion
from babylm.training.callbacks.exporting import ExportCallback, export_model
from babylm.training.callbacks.feedback import FeedbackCallback
from babylm.training.fitting import fit, opened
from babylm.training.placement import must_start_ranks
from babylm.training.run_folder import Result


def run_training(config: DictConfig, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> Result:
    with attempt(config, "train", with_parents_settings) as (settings, folder):
        data = build_data_module(settings)
        if folder.is_finished:
            return finished_result(folder, lambda summary: text.changed_since(summary, settings, data))

        architecture = build_architecture(settings["model"])
        objective = text.build_objective(settings, architecture, data)
        if settings.get("check"):
            return text.run_checks(settings, data, architecture, objective, folder)
        scoring = text.build_scoring(settings, objective, data)
        keep_validation_unseen(settings, data)
        users = build_callbacks(settings, callbacks, text.metrics_of(objective, scoring, data))
        all_callbacks = [FeedbackCallback(), scoring, ExportCallback(folder, settings), *users]
        trainer = build_trainer(settings, folder, all_callbacks, build_loggers(settings, loggers))

        module = text.build_module(settings, data, architecture, objective, scoring, trainer.world_size)
        if must_start_ranks(trainer):
            start_ranks(trainer, "babylm.train.train", settings, callbacks, loggers)
            return folder.result()

        with opened(folder, settings, trainer):
            announce(module, folder)
            if data.filtered and trainer.is_global_zero:
                with folder.output.writing() as draft:
                    shutil.copyfile(data.filtered.folder / REMOVED, draft / REMOVED)
            summary = fit(trainer, module, data, folder)
            if summary is None:
                return folder.result()
            # Before scoring, which may be long: the model is there whatever becomes of it.
            export_model(module, folder.model, summary | {"config": settings})
            summary |= scoring.final_scores(module, folder)
            if trainer.is_global_zero:
                write_card(folder.model, summary | {"config": settings})
                finish(folder, settings, summary)
                print_conclusion(folder, settings, summary)
        return folder.result()
