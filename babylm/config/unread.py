"""Names the keys that nothing reads. Sections that are built into an object refuse theirs."""

import difflib
import re
from typing import Any

from omegaconf import DictConfig, OmegaConf

from babylm.config import CONF
from babylm.console import caution
from babylm.files import read_yaml
from babylm.trees import flatten

_ADDED_BY_A_RUN = ("choices", "overridden", "contents", "sweep", "format_version", "hydra")
_READ_KEY_BY_KEY = ("validation", "tokenizer")


def name_unread_keys(config: DictConfig, command: str) -> None:
    """Only a warning: released programs may have such keys, and a user's own code may read them."""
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
            caution(f"{key} has no effect: nothing reads it.{''.join(f' Did you mean {name}?' for name in close)}")


def keys_of(file: str) -> set[str]:
    content = read_yaml(CONF / f"{file}.yaml")
    keys = {*content, *flatten(content)}
    for entry in content.get("defaults", ()):
        keys |= set(entry) if isinstance(entry, dict) else set() if entry == "_self_" else keys_of(entry)
    return keys
