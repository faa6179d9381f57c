"""Fingerprints of what a run's settings only name: the user's code, other models, and small files."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ImportString

from babylm.cache import file_digest, fingerprint
from babylm.config.building import convert
from babylm.errors import UserError
from babylm.trees import flatten

OTHER_MODELS = ("init_from", "distill.teachers", "curriculum.model_path")
_FILES = ("filter.path", "model.config", "tokenizer.path", "tokenizer.morfessor_model_path", "tokenizer.table")


def contents_of(settings: dict[str, Any]) -> dict[str, str]:
    """By the key that names each. What cannot be found is left out, and is refused where it is needed."""
    found = {}
    for key, value in flatten(settings).items():
        identify: Callable[[str], object]
        if (key.endswith("._target_") or key == "curriculum.function") and not key.startswith(("logger.", "trainer.")):
            identify = _code
        elif key in OTHER_MODELS:
            identify = _model
        elif key in _FILES:
            identify = _tokenizer if key == "tokenizer.path" else _file
        else:
            continue
        with suppress(UserError):
            parts = [identify(str(each)) for each in (value if isinstance(value, list) else [value]) if each]
            if any(parts):
                found[key] = fingerprint(parts)
    return found


def _code(path: str) -> str | None:
    if path.startswith("babylm."):
        return None
    from babylm.hf.code_identity import code_fingerprint

    convert(path, ImportString, "_target_")
    return code_fingerprint(path)


def _model(path: str) -> str:
    from babylm.evaluation.loading import locate

    return locate(path).fingerprint()


def _tokenizer(path: str) -> object:
    from babylm.tokenization.pretrained import identify

    return identify(path) if Path(path).expanduser().is_dir() else None


def _file(path: str) -> str | None:
    file = Path(path).expanduser()
    file = file / "config.json" if file.is_dir() else file
    return file_digest(file) if file.is_file() else None
