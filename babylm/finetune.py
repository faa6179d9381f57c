"""python -m babylm.finetune: (Super)GLUE as the challenge does it, or a classification table of your own."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.cli.sweeps import folder_in_sweep, in_sweep

if TYPE_CHECKING:
    from babylm.evaluation.finetuning.outcome import FineTuning


@library_call
def finetune(config: DictConfig) -> "FineTuning":
    """Fine-tune `model_path` on each task. The result has the `scores` by task, and the `folder` that was written."""
    from babylm.commands.finetune import run_finetuning

    return run_finetuning(config)


@command("finetune")
@library_call
def main(config: DictConfig) -> str | None:
    """In a sweep, it hands its folder to SeedSummary."""
    from babylm.commands.finetune import run_finetuning

    folder = str(folder_in_sweep(config.output_dir, "output_dir")) if in_sweep() else None
    run_finetuning(config, folder)
    return folder


if __name__ == "__main__":
    main()
