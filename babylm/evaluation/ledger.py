"""Keeps what was measured of a model, so that nothing is computed twice and a kill loses one task at most."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from babylm.cache import cached, file_digest, fingerprint, is_intact
from babylm.console import caution, listening
from babylm.evaluation.milestones import run_of
from babylm.evaluation.subject import Location, explained
from babylm.files import read_json

# Raise it when a correction changes what a task gives.
_METHOD = 1
_RESULT = "result.json"
_OF_THE_MODEL = (".json", ".safetensors", ".bin", ".py", ".txt", ".model")


@dataclass(frozen=True)
class Ledger:
    """Entries are keyed by the model's content, and hold numbers only, never an item's text."""

    folder: Path
    _identities: dict[Location, str] = field(default_factory=dict)

    @classmethod
    def of(cls, location: Location, otherwise: Path) -> "Ledger":
        """A run keeps its own, which all commands share."""
        run = run_of(location)
        return cls(run.scores if run and os.access(run.path, os.W_OK) else otherwise)

    def identity(self, location: Location) -> str:
        if location not in self._identities:
            self._identities[location] = _identity(location)
        return self._identities[location]

    def has(self, location: Location, key: object) -> bool:
        return is_intact(self.folder / "work" / self._name(location, key))

    def once(self, location: Location, key: object, compute: Callable[[], Any]) -> Any:
        """The stored result, computed first if there is none. Its cautions are given again."""

        def build(draft: Path) -> None:
            with listening() as heard:
                result = compute()
            (draft / _RESULT).write_text(json.dumps({"result": result, "cautions": heard}), encoding="utf-8")

        stored = read_json(cached(self.folder, "work", self._name(location, key), build) / _RESULT)
        for message in stored["cautions"]:
            caution(message)
        return stored["result"]

    def _name(self, location: Location, key: object) -> str:
        return fingerprint(_METHOD, self.identity(location), key)


def _identity(location: Location) -> str:
    if isinstance(location.source, Path):
        files = [file for file in location.source.iterdir() if file.is_file() and file.suffix in _OF_THE_MODEL]
        return fingerprint({file.name: file_digest(file) for file in files})
    from huggingface_hub import hf_hub_download

    with explained(location.source, f"is no folder, and the Hub does not give its revision {location.revision}"):
        commit = Path(hf_hub_download(location.source, "config.json", revision=location.revision)).parent.name
    return fingerprint(location.source, commit)
