"""Compares the runs of a sweep."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.reporting.comparison import Comparison


@library_call
def report(config: DictConfig) -> "Comparison":
    """Compare the runs under `runs`, print the verdict, and write the page, tables and plots."""
    from babylm.commands.report import run_report
    from babylm.config.schema import ReportConfig

    return run_report(ReportConfig.of(config))


main = command("report")(report)

if __name__ == "__main__":
    main()
