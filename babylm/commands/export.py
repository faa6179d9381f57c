"""Turns a checkpoint into a Hugging Face folder, and perhaps uploads it."""

from pathlib import Path

from babylm.config.schema import ExportConfig
from babylm.console import note, warn
from babylm.errors import require
from babylm.files import require_writable
from babylm.training.run_folder import RunFolder


def run_export(config: ExportConfig) -> Path:
    checkpoint, output_dir, push_to_hub = config.checkpoint, config.output_dir, config.push_to_hub
    file, output_dir = checkpoint.expanduser(), output_dir.expanduser()
    file = RunFolder(file).checkpoint if file.is_dir() else file
    require(file.is_file(), f"checkpoint={checkpoint}: {file} does not exist. Give a .ckpt file or a run folder.")
    require(not output_dir.is_file(), f"output_dir={output_dir} is a file, not a folder.")
    is_filled = output_dir.is_dir() and any(output_dir.iterdir())
    if not is_filled:
        # A filled folder is never written to. An export is drafted beside its place, and then renamed.
        require_writable(output_dir, "output_dir")
        require_writable(output_dir.resolve().parent, "the folder above output_dir")

    # Importing torch takes seconds, so the mistakes above are reported first.
    from babylm.hf.publishing import check_repository_name, has_code, push, require_vacant, write_new_export
    from babylm.hf.user_code import require_trusted
    from babylm.training.checkpoint import read_checkpoint

    require_vacant(output_dir)
    if push_to_hub is not None:
        check_repository_name(push_to_hub)
    content = read_checkpoint(file)
    require("export" in content, f"{file} holds no language model to export. Is it from a speech run?")
    parts, step = content["export"], content["global_step"]
    facts = {**parts["facts"], "steps": step, "license": config.license}
    run = RunFolder(file.absolute().parents[1]) if file.absolute().parent.name == "checkpoints" else None
    if run and run.is_finished:
        summary = run.read_summary()
        # Scores of another step would describe other weights.
        facts |= summary if summary.get("steps") == step else {}

    if "code" in parts["blueprint"] and not config.trust_remote_code:
        require_trusted(parts["blueprint"]["code"], run.path if run else file)
    write_new_export(output_dir, parts["blueprint"], parts["weights"], facts)
    note(f"The model of step {step:,} is in {output_dir}")
    for key, name in {"output_dir": output_dir.resolve().name, "push_to_hub": push_to_hub or ""}.items():
        if "." in name and has_code(output_dir):
            warn(
                f"{key}: {name} has a dot in its name. transformers 4, which the challenge's scorer uses, cannot "
                f"load this model's code from there. Name it {name.replace('.', '_')} instead."
            )
    if push_to_hub is not None:
        push(push_to_hub, output_dir, run.milestones if run else None, private=config.private)
    return output_dir
