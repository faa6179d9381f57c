"""Keeps what was measured of a model, so that nothing is computed twice and a kill loses one task at most."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from babylm.cache import cached, fingerprint, is_intact
from babylm.console import caution, listening
from babylm.evaluation.loading import Location
from babylm.evaluation.milestones import run_of
from babylm.files import read_json

# Raise it when a correction changes what a task gives.
_METHOD = 1
_RESULT = "result.json"


@dataclass(frozen=True)
class ScoreCache:
    """Entries are keyed by the model's content, and hold numbers only, never an item's text."""

    folder: Path
    _identities: dict[Location, str] = field(default_factory=dict)

    @classmethod
    def of(cls, location: Location, otherwise: Path) -> "ScoreCache":
        """A run keeps its own, which all commands share."""
        run = run_of(location)
        return cls(run.scores if run and os.access(run.path, os.W_OK) else otherwise)

    def identity(self, location: Location) -> str:
        if location not in self._identities:
            self._identities[location] = location.fingerprint()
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
