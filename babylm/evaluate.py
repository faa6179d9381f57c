"""python -m babylm.evaluate: score a run or any Hugging Face model."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.evaluation.results import Evaluation


@library_call
def evaluate(config: DictConfig) -> "Evaluation":
    """Score `model_path` on `eval_data`. The result has the `scores` by task, and the `folder` that was written."""
    from babylm.config.building import checked
    from babylm.console import keeping_cautions
    from babylm.evaluation.job import run_evaluation

    with keeping_cautions():
        evaluation = checked(run_evaluation, config, "")
    from babylm.reporting.run_page import refresh_run_page  # late, because matplotlib would delay a refusal

    refresh_run_page(str(config["model_path"]))
    return evaluation


main = command("evaluate")(evaluate)

if __name__ == "__main__":
    main()
