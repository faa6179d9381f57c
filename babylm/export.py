"""python -m babylm.export: turn a checkpoint into a Hugging Face folder, and perhaps upload it."""

from pathlib import Path

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.errors import require


@library_call
def export(
    checkpoint: DictConfig | Path | str,
    output_dir: Path | str | None = None,
    push_to_hub: str | None = None,
    private: bool = True,
    *,
    trust_remote_code: bool = False,
) -> Path:
    """Takes the command's config, or its keys as arguments. Returns the folder of the export."""
    from babylm.commands.export import run_export
    from babylm.config.schema import ExportConfig

    if isinstance(checkpoint, DictConfig):
        return run_export(ExportConfig.of(checkpoint))
    require(output_dir is not None, "output_dir is required.")
    keys = {"push_to_hub": push_to_hub, "private": private, "trust_remote_code": trust_remote_code}
    return run_export(ExportConfig.of({"checkpoint": checkpoint, "output_dir": output_dir, **keys}))


main = command("export")(export)

if __name__ == "__main__":
    main()
