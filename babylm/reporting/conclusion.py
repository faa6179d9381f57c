"""How a run begins and ends in the terminal."""

from typing import TYPE_CHECKING, Any

from rich.table import Table

from babylm.console import as_argument, cautions, console, note, printable
from babylm.reporting.run_page import write_run_report
from babylm.training.run_folder import RunFolder

if TYPE_CHECKING:
    from babylm.training.pretraining import PretrainingModule


def announce(module: "PretrainingModule", folder: RunFolder) -> None:
    data, facts, steps = module.data, module.facts(), module.total_steps
    note(
        f"Text: {facts['corpus_words']:,} words, {len(data.prepared.train.tokens):,} tokens of "
        f"{data.prepared.vocabulary.size:,} types, {len(data.order.rows):,} rows ({data.order.rows.losses})."
    )
    shortened = ", shortened to fit budget.max_words_seen" if steps < module.planned_steps else ""
    note(
        f"Training {facts['parameters']:,} parameters for {steps:,} steps "
        f"({steps / data.order.steps_per_epoch:.2g} epochs{shortened}) in {folder.path}"
    )


def finish(folder: RunFolder, config: dict[str, Any], summary: dict[str, Any]) -> None:
    """Write the run's page, and then the summary that marks it as finished."""
    summary = summary | {"warnings": list(dict.fromkeys([*summary.get("warnings", ()), *cautions()]))}
    write_run_report(folder.path, summary)
    folder.finish(config, summary)
    if summary.get("stopped_early"):
        note(f"A callback ended the run early, at step {summary['steps']:,}.")


def print_conclusion(folder: RunFolder, config: dict[str, Any], summary: dict[str, Any]) -> None:
    rows = folder.read_metrics()
    start = rows[0] if rows[0]["step"] == 0 else {}
    final = [
        (printable(name), _formatted(name, start.get(name)), _formatted(name, value))
        for name, value in summary.items()
        if name == "train/loss" or name.startswith(("valid/", "eval/"))
    ]
    if "amlm/updates" in summary:
        final.append(("amlm/updates", "0", str(summary["amlm/updates"])))
    final.append(("words_seen", f"{start.get('words_seen', 0):,}", f"{summary['words_seen']:,}"))
    if "ancillary_words" in summary:
        final.append(("ancillary_words", "", f"{summary['ancillary_words']:,}"))
    table = Table("", *(["start", "end"] if start else ["end"]), box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, before, after in final:
        table.add_row(name, *([before, after] if start else [after]))
    console.print("", table, "", sep="\n")
    note(f"Model:  {folder.model}")
    note(f"Report: {folder.report}")
    note(f"Next:   {_next_command(folder, config, summary)}")


def _formatted(name: str, value: float | None) -> str:
    if value is None:
        return ""
    if "/delta_ll" in name:
        return f"{value:.4f}"
    if name.startswith(("eval/reading", "eval/aoa")):
        return f"{value:.2f}"
    return f"{value:.1f}%" if name.startswith("eval/") else f"{value:.3f}"


def _next_command(folder: RunFolder, config: dict[str, Any], summary: dict[str, Any]) -> str:
    if config["sweep"]:
        return f"python -m babylm.report {as_argument('runs', folder.path.parent)}"
    if "evaluation" not in summary:
        return f"python -m babylm.evaluate {as_argument('model_path', folder.path)} eval_data=babylm"
    if config["eval_data"] is None:
        return "python -m babylm.train -m masking=standard,amlm seed=1,2,3 run_dir=multirun/first"
    if folder.milestones.is_dir():
        return f"python -m babylm.submit {as_argument('model_path', folder.path)} check=true"
    return f"python -m babylm.export {as_argument('checkpoint', folder.path)} output_dir=my-model"
