"""What can be said of a name on the Hugging Face Hub without the network."""

import re
from pathlib import Path

_PART = re.compile(r"\w([\w.-]{0,94}\w)?", re.ASCII)


def is_hub_id(name: str, *, needs_owner: bool = False) -> bool:
    """Whether it has the form `owner/name` or `name`, by the rules of huggingface_hub's `validate_repo_id`."""
    parts = name.split("/")
    return (
        (2 if needs_owner else 1) <= len(parts) <= 2
        and all(map(_PART.fullmatch, parts))
        and not ("--" in name or ".." in name or name.endswith(".git"))
    )


def loaded_commit(name: str, revision: str | None) -> str | None:
    """The commit at which transformers has just loaded a model or tokenizer, from the Hub client's cache."""
    from huggingface_hub import try_to_load_from_cache

    for file in ("tokenizer_config.json", "tokenizer.json", "config.json"):
        if isinstance(found := try_to_load_from_cache(name, file, revision=revision), str):
            return Path(found).parent.name
    return None
