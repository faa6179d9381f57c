"""The folder of one run, and the rules for starting or continuing in it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from babylm.errors import UserError
from babylm.files import remove_drafts, write_json, write_text
from babylm.trees import flatten

_FORMAT_VERSION = 1
# These say where and how a run is computed or watched, not what it computes.
INCIDENTAL = (
    *("format_version", "run_dir", "cache_dir", "sweep", "choices", "logger", "checkpoint"),
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.log_every_n_steps"),
    *("trainer.compile", "data.micro_batch_size", "data.num_workers"),
    *("validation.every_steps", "validation.at_start", "evaluation.every_steps"),
)
# An unfinished run may be scored otherwise, and find its files elsewhere: the checkpoint knows their content.
_MOVABLE = (
    *("eval_data", "eval_encoding", "evaluation"),
    *("data.train", "data.valid", "data.audio_root", "data.parallel_text_data"),
    *("data.config_yaml", "data.src_dict", "data.tgt_dict", "data.src_sentencepiece", "data.tgt_sentencepiece"),
)


class FolderTakenError(UserError):
    """The folder belongs to another run or job, so nothing may be written to it."""


def _require_free(condition: object, message: str) -> None:
    if not condition:
        raise FolderTakenError(message)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.model = path / "model"
        self.milestones = path / "milestones"
        self.evaluation = path / "evaluation"
        self.error = path / "error.txt"

    @property
    def is_finished(self) -> bool:
        return self.summary.exists()

    def check(self, config: dict[str, Any]) -> None:
        """Refuse a folder that holds another run, or files that a run would overwrite."""
        _require_free(not self.path.is_file(), f"run_dir={self.path} is a file, not a folder.")
        if not self.config.exists():
            for path in (self.metrics, self.summary, self.checkpoint, self.model, self.milestones):
                _require_free(not path.exists(), f"{path} is in the way of a new run. Choose another run_dir.")
            return
        ignored = INCIDENTAL if self.is_finished else INCIDENTAL + _MOVABLE
        before, now = flatten(self._stored_config()), flatten(config)
        changes = [
            f"{key}: {before.get(key, 'unset')} -> {now.get(key, 'unset')}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key) and not any(f"{key}.".startswith(f"{k}.") for k in ignored)
        ]
        _require_free(
            not changes,
            f"{self.path} holds a run with other settings ({'; '.join(changes)}). "
            "Go back to them, or choose another run_dir.",
        )

    def _stored_config(self) -> dict[str, Any]:
        try:
            stored = yaml.safe_load(self.config.read_bytes())
            newer = stored["format_version"] > _FORMAT_VERSION
        except (yaml.YAMLError, KeyError, TypeError):
            raise FolderTakenError(f"{self.config} is not the config of a run. Choose another run_dir.") from None
        _require_free(not newer, f"{self.path} was made by a newer babylm. Please upgrade.")
        return stored

    @contextmanager
    def claimed(self, config: dict[str, Any]) -> Iterator[None]:
        """Hold the folder against other jobs, with `config` recorded in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            # The ranks of a killed job take a moment to follow it.
            lock.acquire(timeout=3)
        except Timeout:
            raise FolderTakenError(f"another job is running in {self.path}.") from None
        try:
            self.check(config)
            _require_free(not self.is_finished, f"another job has just finished {self.path}.")
            for folder in (self.path, self.checkpoint.parent, self.milestones):
                remove_drafts(folder)
            self.error.unlink(missing_ok=True)
            if not self.config.exists():
                self._write_config(config)
            yield
        finally:
            lock.release()

    def read_metrics(self) -> list[dict[str, Any]]:
        """The logged rows, without a last line that a kill cut short."""
        text = self.metrics.read_text(encoding="utf-8") if self.metrics.exists() else ""
        try:
            return [json.loads(line) for line in text.split("\n")[:-1]]
        except json.JSONDecodeError as error:
            raise UserError(f"{self.metrics} is damaged: remove the line {error.doc[:60]!r}.") from None

    def rewrite_metrics(self, rows: list[dict[str, Any]]) -> None:
        write_text(self.metrics, "".join(json.dumps(row) + "\n" for row in rows))

    def append_metrics(self, row: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def sync_metrics(self) -> None:
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())

    def _write_config(self, config: dict[str, Any]) -> None:
        stored = {**config, "format_version": _FORMAT_VERSION}
        write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))

    def finish(self, config: dict[str, Any], summary: dict[str, Any]) -> None:
        self._write_config(config)  # its files may have moved since it began
        write_json(self.summary, {"format_version": _FORMAT_VERSION, **summary})
