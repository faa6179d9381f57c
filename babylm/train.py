"""Prepares a corpus, trains a language model, exports it and scores it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.cli.sweeps import as_job
from babylm.training.run_folder import Result

if TYPE_CHECKING:
    from lightning import Callback
    from lightning.pytorch.loggers import Logger


@library_call
def train(config: DictConfig, callbacks: Sequence["Callback"] = (), loggers: Sequence["Logger"] = ()) -> Result:
    """Start or continue the run of `config`. `callbacks` and `loggers` join those that it names."""
    from babylm.commands.train import run_training

    return run_training(config, callbacks, loggers)


main = command("train")(as_job(train))

if __name__ == "__main__":
    main()
