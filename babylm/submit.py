"""python -m babylm.submit: every score of the leaderboard, and the file to upload."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.evaluation.submission.entry import Submission


@library_call
def submit(config: DictConfig) -> "Submission | None":
    """The result has the `scores`, the `file` to upload and its `folder`. With `check=true` there is none."""
    from babylm.commands.submit import run_submission

    return run_submission(config)


main = command("submit")(submit)

if __name__ == "__main__":
    main()
