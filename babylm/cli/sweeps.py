"""A run as a job of Hydra's: its folder in a sweep, its failure, and its metric for a sweeper."""

import functools
import json
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from babylm.cache import fingerprint
from babylm.config.errors import describe
from babylm.console import error_console, note, warn
from babylm.errors import Interrupted, UserError, require
from babylm.files import read_yaml, write_text
from babylm.output import OutputFolder
from babylm.process import import_for_good
from babylm.training.run_folder import Result

_OUTCOMES = ".outcomes.jsonl"
_MOST_REQUEUES = 100


class JobFailedError(UserError):
    """Its argument is the sweep's folder."""

    def __str__(self) -> str:
        return failed_jobs(self.args[0]) or "a job of the sweep failed."


def in_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def as_job(train: Callable[[DictConfig], Result]) -> Callable[[DictConfig], float | None]:
    """`train` with what only Hydra knows added to its config. Returns `optimized_metric`, if there is one."""

    @functools.wraps(train)
    def job(config: DictConfig) -> float | None:
        return _run_job(train, config)  # by name, so that a launcher pickles no more than `train`

    return job


def _run_job(train: Callable[[DictConfig], Result], config: DictConfig) -> float | None:
    hydra: Any = HydraConfig.get()
    with open_dict(config):
        config.sweep = _literal(Path(hydra.sweep.dir).resolve().name) if in_sweep() else None
        if in_sweep():
            config.run_dir = _literal(folder_in_sweep(config.run_dir))
        elif config.run_dir is None and any(text.startswith("hydra.run.dir=") for text in hydra.overrides.hydra):
            config.run_dir = _literal(hydra.run.dir)
    try:
        is_search = in_sweep() and "direction" in hydra.sweeper
        require(config.get("optimized_metric") or not is_search, "a search needs optimized_metric=METRIC.")
        import_for_good("lightning")
        metric = _optimized_metric(train(config), config.get("optimized_metric"))
    except Interrupted as interruption:
        # submitit answers a scheduler's notice by putting the job back into the queue.
        handler = signal.getsignal(interruption.signal)
        if signal.Signals(interruption.signal).name.startswith("SIGUSR") and callable(handler):
            handler(interruption.signal, None)
        raise
    except Exception as error:
        if not in_sweep():
            raise
        # Hydra would show only the first failure, and only at the end.
        error_console.print(f"Job {config.run_dir} failed: {describe(error)}", soft_wrap=True)
        _record_outcome(Path(hydra.sweep.dir), config.run_dir, failed=True)
        raise JobFailedError(hydra.sweep.dir) from error
    if in_sweep():
        _record_outcome(Path(hydra.sweep.dir), config.run_dir, failed=False)
    return metric


def _record_outcome(sweep: Path, run_dir: str, failed: bool) -> None:
    """In a file, because a launcher runs jobs in other processes, and Hydra hands on only the first failure."""
    with (sweep / _OUTCOMES).open("a", encoding="utf-8") as file:
        file.write(json.dumps([run_dir, failed]) + "\n")


def failed_jobs(sweep: str) -> str | None:
    outcomes = [json.loads(line) for line in Path(sweep, _OUTCOMES).read_bytes().splitlines()]
    failed = [run_dir for run_dir, has_failed in outcomes if has_failed]
    listed = f"not every job of the sweep finished; {len(failed)} of {len(outcomes)} failed: {', '.join(failed)}"
    return listed if failed else None


def _literal(text: object) -> str:
    return str(text).replace("${", "\\${")


def _optimized_metric(result: Result, name: str | None) -> float | None:
    if name is None or not (result.finished or in_sweep()):
        return None
    require(result.finished, f"{result.run_dir} is not finished, so it has no optimized_metric={name}.")
    metrics = [key for key, value in result.summary.items() if isinstance(value, int | float)]
    require(name in metrics, f"optimized_metric={name} is not a metric of this run, which has {', '.join(metrics)}.")
    return result.summary[name]


def folder_in_sweep(run_dir: object, key: str = "run_dir") -> Path:
    """Named after the swept values, not numbered, so that a sweep can be repeated and extended."""
    hydra = HydraConfig.get()
    parser = OverridesParser.create()
    own = {override.key_or_group: override for override in parser.parse_overrides(list(hydra.overrides.task))}
    asked = parser.parse_overrides(asked_of_sweep(Path(hydra.sweep.dir)))
    fixed = {override.key_or_group: not override.is_sweep_override() for override in asked}
    swept = sorted(key for key in own if not fixed.get(key))
    if key in swept or (key in own and "${" in str(own[key].input_line)):
        return Path(str(run_dir))
    root = Path(str(run_dir or hydra.sweep.dir))
    if str(hydra.sweep.subdir) != ".":
        return root / str(hydra.sweep.subdir)
    name = "_".join(f"{key}-{own[key].get_value_element_as_str()}" for key in swept) or "run"
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", name)
    return root / (name if safe == name and len(name) <= 120 else f"{safe[:100]}-{fingerprint(name)[:8]}")


def asked_of_sweep(folder: Path) -> list[str]:
    """The overrides that started the sweep in `folder`, its sweeper's own first."""
    recorded = read_yaml(folder / "multirun.yaml")["hydra"]
    params = recorded.get("sweeper", {}).get("params") or {}
    return [*(f"{key}={values}" for key, values in params.items()), *recorded["overrides"]["task"]]


def start_sweep(config: DictConfig, folder: OutputFolder, *files: str) -> None:
    """Record the sweep's command, unless that or the globs `files` would replace a file of the user's."""
    record = folder.path / "multirun.yaml"
    try:
        folder.require_free(*files)
        if not (record.is_file() and re.search(rb"^hydra:", record.read_bytes(), re.MULTILINE)):
            folder.require_free(record.name, "optimization_results.yaml")
    except UserError as error:
        sys.exit(f"Error: {error}")  # Hydra would turn an exception into a warning, and go on
    write_text(record, OmegaConf.to_yaml(config))


class SweepRecord(Callback):
    """Starts the records of a sweep, its command among them, which a search would leave out. Says how it ended."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        start_sweep(config, OutputFolder(Path(config.hydra.sweep.dir), "train", "run_dir"))
        launcher, asked = config.hydra.launcher, " ".join(config.hydra.overrides.hydra)
        # At 0, which is Hydra's default, submitit refuses to queue a job again at its time limit.
        if launcher.get("max_num_timeout") == 0 and "max_num_timeout" not in asked:
            with read_write(launcher):
                launcher.max_num_timeout = _MOST_REQUEUES
        write_text(Path(config.hydra.sweep.dir, _OUTCOMES), "")

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        if failures := failed_jobs(config.hydra.sweep.dir):  # which a search may put up with
            warn(failures)
        file = Path(config.hydra.sweep.dir, "optimization_results.yaml")
        if config.get("optimized_metric") and file.is_file() and "best_params" in (found := read_yaml(file)):
            best = " ".join(f"{key}={value}" for key, value in found["best_params"].items())
            note(f"Best: {best}, with {config.optimized_metric} {found['best_value']:.4f}. It is in {file}")
