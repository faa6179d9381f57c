"""Tells a name on the Hugging Face Hub from a mistyped path, without the network or the Hub's client."""

import re

_PART = re.compile(r"\w([\w.-]{0,94}\w)?", re.ASCII)


def is_hub_id(name: str, *, needs_owner: bool = False) -> bool:
    """Whether it has the form `owner/name` or `name`, by the rules of huggingface_hub's `validate_repo_id`."""
    parts = name.split("/")
    return (
        (2 if needs_owner else 1) <= len(parts) <= 2
        and all(map(_PART.fullmatch, parts))
        and not ("--" in name or ".." in name or name.endswith(".git"))
    )
