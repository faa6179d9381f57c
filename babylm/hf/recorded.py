"""A transform or a scoring rule as an export records it: by its class, its arguments and a fingerprint of its code."""

import importlib
import json
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar

from babylm.cache import fingerprint
from babylm.errors import UserError, require
from babylm.hf.code_identity import code_fingerprint

T = TypeVar("T")


def record_of(rule: object) -> dict[str, Any]:
    kind = type(rule)
    try:
        arguments = json.loads(json.dumps(vars(rule)))
    except TypeError:
        arguments = None
    require(
        arguments == {} or (is_dataclass(rule) and arguments is not None),
        f"an export cannot record {kind.__name__}. Make it a dataclass whose fields are numbers, text or lists.",
    )
    require(kind.__qualname__.isidentifier(), f"an export cannot record {kind.__name__}. Move it to the top level.")
    path = f"{kind.__module__}.{kind.__name__}"
    return {"class": path, "arguments": arguments, "code": _code(path)}


def rebuilt(record: Mapping[str, Any], base: type[T], role: str, trust_remote_code: bool = False) -> T:
    """A module that is not loaded yet is imported only on trust. `role` begins a sentence about the class."""
    module, _, name = str(record["class"]).rpartition(".")
    about = f"{role} {record['class']}"
    require(
        module in sys.modules or module.startswith("babylm.objectives.") or trust_remote_code,
        f"{about}, which has to be imported. If that code is yours or you trust it, add trust_remote_code=true.",
    )
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"{about}, which cannot be imported ({error}). Add its folder to PYTHONPATH.") from None
    require(isinstance(found, type) and issubclass(found, base), f"{about}, which is no {base.__name__}.")
    require(
        module == "__main__" or _code(record["class"]) == record["code"],
        f"{about}, whose code has changed since. Restore it.",
    )
    return found(**record["arguments"])


def _code(path: str) -> str | None:
    # Another process gets a notebook's class without its source.
    code = None if path.startswith("__main__.") else code_fingerprint(path)
    return code and fingerprint([code])
