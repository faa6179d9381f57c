"""python -m babylm.evaluate: score a run or any Hugging Face model."""

from omegaconf import DictConfig

from babylm.cli.command import command


@command("evaluate")
def main(config: DictConfig) -> None:
    from babylm.config.building import checked
    from babylm.evaluation.job import run_evaluation

    checked(run_evaluation, config, "")


if __name__ == "__main__":
    main()
