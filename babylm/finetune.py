"""python -m babylm.finetune: (Super)GLUE as the challenge does it, or a classification table of your own."""

from dataclasses import fields
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.cli.sweeps import folder_in_sweep, in_sweep

if TYPE_CHECKING:
    from babylm.evaluation.finetuning.outcome import FineTuning


@library_call
def finetune(config: DictConfig) -> "FineTuning":
    """Fine-tune `model_path` on each task. The result has the `scores` by task, and the `folder` that was written."""
    return _finetune(config, None)


def _finetune(config: DictConfig, sweep_folder: str | None) -> "FineTuning":
    from babylm.config.building import checked, plain
    from babylm.console import keeping_cautions
    from babylm.evaluation.finetuning.job import run_finetuning
    from babylm.evaluation.finetuning.settings import Recipe
    from babylm.reporting.finetuning import print_finetuning
    from babylm.reporting.run_page import refresh_run_page

    settings = plain(config) | ({"output_dir": sweep_folder} if sweep_folder else {})
    recipe = checked(Recipe, {field.name: settings.pop(field.name) for field in fields(Recipe)}, "")
    with keeping_cautions():
        outcome = checked(run_finetuning, settings, "", recipe=recipe, in_sweep=bool(sweep_folder))
    print_finetuning(outcome)
    refresh_run_page(str(settings["model_path"]))
    return outcome


@command("finetune")
@library_call
def main(config: DictConfig) -> str | None:
    """In a sweep, it hands its folder to SeedSummary."""
    folder = str(folder_in_sweep(config.output_dir, "output_dir")) if in_sweep() else None
    _finetune(config, folder)
    return folder


if __name__ == "__main__":
    main()
