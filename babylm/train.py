"""Prepares a corpus, trains a language model, scores it and exports it."""

from omegaconf import DictConfig

from babylm.cli.command import command


@command("train")
def main(config: DictConfig) -> None:
    from babylm.cli.job import run_job

    run_job(config, "babylm.cli.pretraining.PretrainingJob")


if __name__ == "__main__":
    main()
