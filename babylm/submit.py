"""python -m babylm.submit: every score of the leaderboard, and the file to upload."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.evaluation.submission.entry import Submission


@library_call
def submit(config: DictConfig) -> "Submission | None":
    """The result has the `scores`, the `file` to upload and its `folder`. With `check=true` there is none."""
    from babylm.config.building import checked, plain
    from babylm.console import keeping_cautions
    from babylm.evaluation.finetuning.settings import Recipe
    from babylm.evaluation.submission.job import run_submission
    from babylm.reporting.run_page import refresh_run_page
    from babylm.reporting.submission_page import as_page, present

    settings = plain(config)
    recipe = checked(Recipe, settings.pop("finetune"), "finetune")
    with keeping_cautions():
        submission = checked(run_submission, settings, "", finetune=recipe, page=as_page)
    if submission:
        refresh_run_page(str(settings["model_path"]))
        present(submission)
    return submission


main = command("submit")(submit)

if __name__ == "__main__":
    main()
