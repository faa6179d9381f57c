"""python -m babylm.curate: filters, tokenizes and samples instruction data."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from babylm.cli.command import command, library_call

if TYPE_CHECKING:
    from babylm.curation.settings import CurationSettings


def read_settings(config: DictConfig) -> "CurationSettings":
    from babylm.config.building import build, checked, convert, plain
    from babylm.config.upgrade import upgrade
    from babylm.curation.settings import CurationSettings, Templates

    values = upgrade(plain(config))
    convert(values.pop("seqlen_limit"), int, "seqlen_limit")
    for key in ("dataset_pq_path", "export_dir"):
        values[key] = Path(convert(values[key], str, key)).expanduser()
    templates = checked(Templates, convert(values.pop("templates"), dict, "templates"), "templates")
    sections = convert(values.pop("filters") or {}, dict[str, dict | None], "filters")
    filters = {name: build(section, f"filters.{name}") for name, section in sections.items() if section}
    return checked(CurationSettings, values, "", templates=templates, filters=filters)


@library_call
def curate(config: DictConfig) -> Path:
    """Write every file into `export_dir`, and return the one with the sample's text, for `data.train`."""
    from babylm.console import note
    from babylm.curation import pipeline

    texts = pipeline.curate(read_settings(config))
    quoted = str(texts).replace("'", "\\'")
    argument = f"data.train={texts}" if _is_plain(str(texts)) else shlex.quote(f"data.train='{quoted}'")
    note(f"Train on the sample with: python -m babylm.train {argument}")
    return texts


def _is_plain(path: str) -> bool:
    return path.isascii() and all(character.isalnum() or character in "/._-" for character in path)


main = command("curate")(curate)

if __name__ == "__main__":
    main()
