"""python -m babylm.evaluate: score a run or any Hugging Face model."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.evaluation.results import Evaluation


@library_call
def evaluate(config: DictConfig) -> "Evaluation":
    """Score `model_path` on `eval_data`. The result has the `scores` by task, and the `folder` that was written."""
    from babylm.commands.evaluate import run_evaluation

    return run_evaluation(config)


main = command("evaluate")(evaluate)

if __name__ == "__main__":
    main()
