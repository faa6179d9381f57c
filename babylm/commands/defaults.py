"""What a run's keys are unless the user sets them, as the report writes values."""

import functools

from omegaconf import OmegaConf

from babylm.config import CONF
from babylm.files import read_yaml
from babylm.reporting.settings import as_text
from babylm.trees import flatten


def default_options() -> dict[str, list[str]]:
    """Where no sweep gave an order, the baseline is what training does unless told otherwise."""
    entries = [entry for entry in read_yaml(CONF / "train.yaml")["defaults"] if isinstance(entry, dict)]
    options = {group: [as_text(option)] for entry in entries for group, option in entry.items()}
    return options | {key: ["null"] for key in ("init_from", "distill.teachers", "tail_average")}


@functools.cache
def default_values(group: str, option: str) -> dict[str, str]:
    values: dict[str, object] = {}
    files = {"text.yaml": (), "train.yaml": (), f"{group}/{option}.yaml": (group,)}
    for name, prefix in files.items():
        if (CONF / name).is_file():
            values |= flatten(OmegaConf.to_container(OmegaConf.load(CONF / name)), prefix)
    texts = {key: as_text(value) for key, value in values.items()}
    return {key: text for key, text in texts.items() if "${" not in text and text != "???"}
