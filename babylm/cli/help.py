"""`--help`: Hydra's template, with each key's comment from the YAML files, which Hydra drops."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import Template

from omegaconf import OmegaConf, open_dict

from babylm.config import CONF
from babylm.config.composing import chosen_options, compose_with_hydra
from babylm.files import read_yaml

_KEY = re.compile(r"( *)(\w+):(?:.*?(  # .*))?")


def help_text(config_name: str, overrides: list[str]) -> str:
    """Hydra's own spends a second on listing its plugins' groups."""
    config = compose_with_hydra(config_name, overrides)
    template, comments = Template(config.hydra.help.template), _comments(config_name)
    groups = [
        f"{group}: {', '.join(sorted(file.stem for file in (CONF / group).glob('*.yaml')))}\n"
        for group in config.hydra.runtime.choices
        if (CONF / group).is_dir()
    ]
    for group, option in chosen_options(config.hydra).items():
        if group != "experiment":
            comments = _of_file(CONF / group / f"{option}.yaml", f"{group}.") | comments
    with open_dict(config):
        del config["hydra"]
    lines = "".join(f"{line}{comments.get(key, '')}\n" for line, key, _ in _keyed(OmegaConf.to_yaml(config)))
    return template.substitute(CONFIG=lines, APP_CONFIG_GROUPS="".join(sorted(groups)))


def _comments(name: str, prefix: str = "") -> dict[str, str]:
    """Of a root file and of those that it includes."""
    found: dict[str, str] = {}
    for entry in read_yaml(CONF / f"{name}.yaml").get("defaults", ()):
        if isinstance(entry, str) and entry != "_self_":
            other, _, package = entry.partition("@")
            found |= _comments(other, package and f"{package}.")
    return found | _of_file(CONF / f"{name}.yaml", prefix)


def _of_file(file: Path, prefix: str) -> dict[str, str]:
    text = file.read_text("utf-8") if file.is_file() else ""
    return {prefix + key: comment for _, key, comment in _keyed(text) if comment}


def _keyed(text: str) -> Iterator[tuple[str, str, str | None]]:
    """Each line of YAML, with the dotted key that it sets, if any, and its comment."""
    path: list[str] = []
    for line in text.splitlines():
        if match := _KEY.match(line):
            path[len(match[1]) // 2 :] = [match[2]]
        yield line, ".".join(path) if match else "", match[3] if match else None
