"""python -m babylm.prepare: fills the cache, and shows what training would see."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.data.preparation import Prepared


@library_call
def prepare(config: DictConfig) -> "Prepared":
    """Returns the tokenizer's folder and the token stores."""
    from babylm.commands.prepare import run_preparation

    return run_preparation(config)


main = command("prepare")(prepare)

if __name__ == "__main__":
    main()
