"""The folder of one run: reading and writing it, and the rules for starting or continuing in it."""

import json
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from babylm.console import as_argument, warn
from babylm.errors import UserError, require
from babylm.files import read_json, read_yaml, remove_drafts, write_json, write_text
from babylm.output import FolderTakenError, OutputFolder
from babylm.trees import flatten

_FORMAT_VERSION = 1
# From a stored config to today's. It lies in config/, above these packages, so the commands hand it down.
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
# These say where and how a run is computed or watched, not what it computes.
INCIDENTAL = (
    *(
        "format_version",
        "run_dir",
        "cache_dir",
        "sweep",
        "choices",
        "logger",
        "checkpoint",
        "check",
        "optimized_metric",
        "trust_remote_code",
    ),
    *("trainer.max_time", "trainer.profiler", "trainer.strategy", "trainer.fast_dev_run", "trainer.detect_anomaly"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.num_sanity_val_steps"),
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.log_every_n_steps"),
    *("trainer.compile", "data.micro_batch_size", "data.num_workers", "data.rules"),
    *("validation.every_steps", "validation.at_start", "evaluation.every_steps"),
)
# An unfinished run may be scored and watched otherwise, and find its files elsewhere: it knows their content.
_MOVABLE = (
    *("eval_data", "eval_encoding", "eval_tsv_quotes", "eval_revision", "eval_max_tokens", "eval_columns"),
    *("evaluation", "callbacks"),
    *("data.train", "data.valid", "data.audio_root", "data.parallel_text_data"),
    *("data.config_yaml", "data.src_dict", "data.tgt_dict", "data.src_sentencepiece", "data.tgt_sentencepiece"),
)
# What a run writes, and what scoring it later adds.
_FILES = (
    *("metrics.jsonl", "summary.json", "checkpoints/last.ckpt", "model", "milestones", "report.html", "error.txt"),
    *("evaluation/scores.json", "evaluation/details.json", "evaluation/items.jsonl", "evaluation/results"),
    *("evaluation/aoa.csv", "evaluation/*.surprisal.csv", "scores/figures.json", "scores/items", "scores/work"),
    "removed.txt",
)


def decisive(config: dict[str, Any]) -> dict[str, str]:
    """The settings that decide the weights, given the data. They stay the same from one attempt to the next."""
    others = tuple(f"{key}." for key in INCIDENTAL + _MOVABLE)
    values = {key: str(value) for key, value in flatten(config).items() if value is not None}
    return {key: x for key, x in values.items() if not f"{key.removeprefix('contents.')}.".startswith(others)}


@dataclass(frozen=True)
class Result:
    """What `train` returns. The summary is summary.json, or of an unfinished run its latest metrics."""

    run_dir: Path
    summary: dict[str, Any]
    finished: bool


class NewerFormatError(FolderTakenError):
    pass


def _require_free(condition: object, message: str) -> None:
    if not condition:
        raise FolderTakenError(message)


class RunFolder:
    """Without `upgrade` its config is read as it was stored, which does for showing it but not for comparing."""

    def __init__(self, path: Path, upgrade: Upgrade = dict) -> None:
        self.path = path
        self._upgrade = upgrade
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.model = path / "model"
        self.milestones = path / "milestones"
        self.evaluation = path / "evaluation"
        self.scores = path / "scores"
        self.report = path / "report.html"
        self.error = path / "error.txt"
        self.output = OutputFolder(path, "train", "run_dir", self._recognises)

    def _recognises(self, file: Path) -> bool:
        # A job of an earlier release's sweep that failed before it began has only its error.
        return self.config.exists() or (file == self.error and (self.path.parent / "multirun.yaml").exists())

    @property
    def is_finished(self) -> bool:
        return self.summary.exists()

    def check(self, config: dict[str, Any]) -> None:
        """Refuse a folder that holds another run, or files that a run would overwrite."""
        _require_free(not self.path.is_file(), f"run_dir={self.path} is a file, not a folder.")
        if not self.config.exists():
            self.output.require_free(*_FILES)
            return
        ignored = INCIDENTAL if self.is_finished else INCIDENTAL + _MOVABLE
        before, now = (flatten(each | {"contents": None}) for each in (self.own_config(), config))
        was, present = self.own_config().get("contents") or {}, config.get("contents") or {}
        edited = [key for key in present if was.get(key, present[key]) != present[key] and before.get(key) == now[key]]
        changes = [
            f"{key}: {before.get(key, 'unset')} -> {now.get(key, 'unset')}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key) and not any(f"{key}.".startswith(f"{k}.") for k in ignored)
        ]
        advice = "Go back to them, or choose another run_dir."
        if not self.is_finished:
            # An experiment may have changed under the same command.
            stored = f"--config-dir {shlex.quote(str(self.path))} --config-name config"
            advice += f" To continue it as it began, give only: {stored} {as_argument('run_dir', self.path)}"
        _require_free(not changes, f"{self.path} holds a run with other settings ({'; '.join(changes)}). {advice}")
        edited = [f"{key}={now[key]}" for key in edited if not key.startswith(tuple(f"{k}." for k in ignored))]
        _require_free(
            not edited,
            f"{self.path} holds a run with other code or weights: what {' and '.join(edited)} names has changed "
            "since it began. Restore that, or choose another run_dir.",
        )

    def own_config(self) -> dict[str, Any]:
        """As `read_config`, but refuses a file that no run wrote."""
        try:
            stored = self.read_config()
        except NewerFormatError:
            raise
        except UserError:
            stored = {}
        _require_free("format_version" in stored, f"{self.config} is not the config of a run. Choose another run_dir.")
        return stored

    @contextmanager
    def claimed(self, config: dict[str, Any]) -> Iterator[None]:
        """Hold the folder against other jobs, with `config` recorded in it."""
        # The ranks of a killed job take a moment to follow it.
        with self.output.claimed(wait=3):
            self.check(config)
            _require_free(not self.is_finished, f"another job has just finished {self.path}.")
            for folder in (self.path, self.checkpoint.parent, self.milestones):
                remove_drafts(folder)
            if self.error.exists() and self.output.owns(self.error):
                self.error.unlink()
            if not self.config.exists():
                self._write_config(config)
            yield

    def record_failure(self, reason: str) -> None:
        with self.output.claimed(), self.output.writing() as draft:
            write_text(draft / self.error.name, reason + "\n")

    def read_config(self) -> dict[str, Any]:
        return self._upgrade(of_known_format(read_yaml(self.config), self.config))

    def read_summary(self) -> dict[str, Any]:
        summary = read_json(self.summary)
        require(isinstance(summary, dict), f"{self.summary} is not the summary of a run.")
        return of_known_format(summary, self.summary)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The logged rows. Lines that a kill cut short, or that are damaged, are named and left out."""
        rows, unreadable = [], []
        for number, line in enumerate(self.metrics.read_bytes().splitlines() if self.metrics.exists() else (), 1):
            try:
                row = json.loads(line)
                rows.append(row | {"step": int(row["step"])})
            except (ValueError, KeyError, TypeError, OverflowError):
                unreadable += [number] if line.strip() else []
        if unreadable:
            count = f"{len(unreadable):,} unreadable line{'s' * (len(unreadable) > 1)}"
            warn(f"{self.metrics}: the curves leave out {count}, from line {unreadable[0]}.")
        return rows

    def result(self) -> Result:
        if self.is_finished:
            return Result(self.path, self.read_summary(), finished=True)
        latest = {name: value for row in self.read_metrics() for name, value in row.items()}
        return Result(self.path, latest, finished=False)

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


def of_known_format(content: dict[str, Any], path: Path, newest: int = _FORMAT_VERSION) -> dict[str, Any]:
    version = content.get("format_version")
    if isinstance(version, int | float) and version > newest:
        raise NewerFormatError(f"{path} has format {version}, from a newer babylm. Upgrade babylm to read it.")
    return content
