"""Refuses the keys that nothing reads. Sections that are built into an object refuse their own."""

import difflib
import re
from typing import Any

from omegaconf import DictConfig, OmegaConf

from babylm.config import CONF
from babylm.errors import UserError
from babylm.files import read_yaml
from babylm.trees import flatten

_ADDED_BY_A_RUN = ("choices", "overridden", "contents", "sweep", "format_version", "hydra")
_READ_KEY_BY_KEY = ("validation", "tokenizer")


def refuse_unread_keys(config: DictConfig, command: str) -> None:
    """A key that another refers to, as in `${rate}`, is read."""
    known = {*keys_of(command), *_ADDED_BY_A_RUN}
    raw: Any = OmegaConf.to_container(config)
    present = list(raw)
    for name in _READ_KEY_BY_KEY:
        if isinstance(section := raw.get(name), dict) and "_target_" not in section:
            present += [f"{name}.{key}" for key in section]
    texts = " ".join(map(str, flatten(raw).values()))
    for key in present:
        if key not in known and not re.search(rf"\$\{{[^}}]*\b{re.escape(str(key))}\b", texts):
            leaves = [name for name in flatten(raw) if name != key and name.endswith(f".{key}")]
            close = (leaves or difflib.get_close_matches(str(key), known, n=1))[:1]
            advice = f"Did you mean {close[0]}?" if close else "Remove it."
            raise UserError(f"{key} is not a setting: nothing reads it. {advice}")


def keys_of(file: str) -> set[str]:
    content = read_yaml(CONF / f"{file}.yaml")
    keys = {*content, *flatten(content)}
    for entry in content.get("defaults", ()):
        keys |= set(entry) if isinstance(entry, dict) else set() if entry == "_self_" else keys_of(entry)
    return keys
