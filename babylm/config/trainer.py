"""Builds Lightning's side of a run: callbacks, loggers and the Trainer."""

import difflib
import inspect
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from pydantic import PositiveInt

from babylm.config.building import build, checked, convert, instantiated, target_of
from babylm.config.schema import RunConfig
from babylm.errors import UserError, require
from babylm.models.cpu import tune_cpu
from babylm.training.callbacks.metrics import MetricsCallback
from babylm.training.callbacks.progress import ForecastCallback, ProgressCallback
from babylm.training.callbacks.saving import SavingCallback
from babylm.training.checkpoint import SafeCheckpointIO
from babylm.training.placement import OwnRanksDDP, place
from babylm.training.quiet import quiet_lightning
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval, Optimization, Schedule
from babylm.training.tracking import Tracker
from babylm.training.wandb_tracker import WandbTracker

_OF_THE_MODULE = ("max_steps", "max_epochs", "gradient_clip_val", "gradient_clip_algorithm", "compile")
_OF_THE_DEVICES = tuple(inspect.signature(place).parameters)
_STEPS = "the rows of a step follow from its number"
# For each argument: the value that changes nothing, why others are refused, and what to use instead.
_REFUSED: dict[str, tuple[Any, str, str]] = {
    "accumulate_grad_batches": (1, "it averages means", "data.micro_batch_size, or for speech data.batches_per_update"),
    "val_check_interval": (None, "validation counts optimizer steps", "validation.every_steps"),
    "check_val_every_n_epoch": (None, "validation counts optimizer steps", "validation.every_steps"),
    "limit_val_batches": (None, "validation reads a fixed sample", "validation.max_tokens"),
    "limit_train_batches": (None, _STEPS, "trainer.max_steps or data.max_words"),
    "overfit_batches": (0, _STEPS, "check=true"),
    "use_distributed_sampler": (False, _STEPS, "data.batch_size, which the devices share"),
    "reload_dataloaders_every_n_epochs": (0, _STEPS, "data.seq_len_schedule for rows that change"),
    "min_epochs": (None, "to Lightning a run is one epoch", "+trainer.min_steps"),
    "enable_checkpointing": (True, "a run is always saved", "checkpoint.every_steps"),
    "default_root_dir": (None, "a run has one folder", "run_dir"),
    "barebones": (False, "a run is always logged and saved", "logger=none"),
    "logger": (None, "loggers are a group", "logger=NAME"),
    "callbacks": (None, "callbacks are a group", "callbacks=NAME or +callbacks.NAME._target_"),
}


def build_optimization(settings: dict[str, Any]) -> Optimization:
    config = RunConfig.of(settings)
    return checked(
        Optimization,
        {key: value for key, value in settings["trainer"].items() if key in _OF_THE_MODULE},
        "trainer",
        optimizer=build(settings["optimizer"], "optimizer"),
        schedule=checked(Schedule, settings["schedule"], "schedule"),
        seed=config.seed,
        validation=Interval(config.validation.every_steps),
    )


def build_callbacks(settings: dict[str, Any], given: Sequence[Callback], metrics: Sequence[str]) -> list[Callback]:
    """Those of the config, then those `given`. `metrics` are what the run will measure, its main one first."""
    callbacks = []
    for name, section in RunConfig.of(settings).callbacks.items():
        if section is not None:
            chosen = {"monitor": metrics[0]} if section.get("monitor") == "auto" and metrics else {}
            callbacks.append(instantiated(section | chosen, f"callbacks.{name}"))
    callbacks += _listed(given)
    for callback in callbacks:
        require(isinstance(callback, Callback), f"callbacks: {callback!r} is not a lightning.Callback.")
    # A callback of the user's may log any metric.
    if all(type(callback).__module__.startswith("lightning.") for callback in callbacks):
        _require_metric("optimized_metric", settings["optimized_metric"], metrics)
        for callback in callbacks:
            if getattr(callback, "strict", True):
                _require_metric(f"{type(callback).__name__}'s monitor", getattr(callback, "monitor", None), metrics)
    return callbacks


def _require_metric(key: str, name: object, metrics: Collection[str]) -> None:
    always = ("train", "mask/", "amlm/", "lr-", "step", "words_seen", "parameters")
    require(
        name is None or name in metrics or str(name).startswith(always),
        f"{key}={name} is not a metric of this run. Choose from: {', '.join([*metrics, 'train/loss'])}.",
    )


def build_loggers(settings: dict[str, Any], given: Sequence[Logger]) -> list[Logger]:
    """Those `given`, so that one of them is `trainer.logger`, then the config's."""
    section = settings["logger"]
    target, loggers = target_of(section, "logger"), _listed(given)
    if not (isinstance(target, type) and issubclass(target, Tracker | WandbTracker)):
        in_run = {"save_dir": settings["run_dir"]} if section.get("save_dir", "") is None else {}
        loggers.append(instantiated(section | in_run, "logger"))
    elif type(tracker := build(section, "logger")) is not Tracker:
        loggers.append(tracker)
    for logger in loggers:
        require(isinstance(logger, Logger), f"logger: {logger!r} is neither a Lightning logger nor a Tracker.")
    return loggers


def _listed(given: Any) -> list[Any]:
    return list(given or ()) if isinstance(given, Sequence | None) else [given]


def build_trainer(
    settings: dict[str, Any],
    folder: RunFolder,
    callbacks: list[Callback],
    loggers: list[Logger],
    has_unused_parameters: bool = False,
) -> Trainer:
    section = settings["trainer"]
    devices = checked(place, {key: section[key] for key in _OF_THE_DEVICES if key in section}, "trainer")
    asked = _passed_on(section)
    plugins = [*devices.pop("plugins"), SafeCheckpointIO(), *_listed(asked.pop("plugins", None))]
    strategy = _strategy(asked.pop("strategy", "auto"), devices, has_unused_parameters)
    tune_cpu()
    if devices["accelerator"] == "cuda":
        torch.set_float32_matmul_precision("high")

    metrics = MetricsCallback(folder)
    interval = checked(Interval, settings["checkpoint"], "checkpoint")
    first: list[Callback] = [metrics, SavingCallback(folder, interval, _seconds(asked.pop("max_time", None)))]
    first.append(ForecastCallback())
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    first += [] if has_bar or "enable_progress_bar" in asked else [ProgressCallback(metrics)]
    keepers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
    for keeper in keepers:
        keeper.dirpath = keeper.dirpath or str(folder.checkpoint.parent.resolve())
        if folder.checkpoint.parent.resolve().as_posix() == str(keeper.dirpath):
            keeper.CHECKPOINT_NAME_LAST = "latest"  # last.ckpt is the run's own
    defaults: dict[str, Any] = {
        "enable_progress_bar": has_bar,
        "enable_model_summary": False,
        "num_sanity_val_steps": -1 if RunConfig.of(settings).validation.at_start else 0,
    }
    try:
        with quiet_lightning():
            return Trainer(
                **devices | defaults | asked,
                strategy=strategy,
                plugins=plugins,
                callbacks=[*first, *callbacks],
                logger=[*loggers, metrics.file],
                default_root_dir=folder.path,
                enable_checkpointing=bool(keepers),
                min_epochs=0,
                max_epochs=1,
                check_val_every_n_epoch=None,
                use_distributed_sampler=False,
            )
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        given = ", ".join(f"trainer.{key}" for key in asked if key != "log_every_n_steps") or "the trainer's settings"
        raise UserError(f"Lightning refuses {given}: {' '.join(str(error).split())}") from None


def _passed_on(section: dict[str, Any]) -> dict[str, Any]:
    """The arguments that go to the Trainer as they are."""
    known, asked = inspect.signature(Trainer.__init__).parameters, {}
    for key, value in section.items():
        if key in _REFUSED:
            harmless, reason, instead = _REFUSED[key]
            require(value in (None, harmless), f"trainer.{key} is refused, because {reason}. Use {instead}.")
        elif key not in _OF_THE_MODULE + _OF_THE_DEVICES:
            close = "".join(f" Did you mean trainer.{name}?" for name in difflib.get_close_matches(key, known, 1))
            require(key in known, f"trainer.{key} is not an argument of Lightning's Trainer.{close}")
            asked[key] = _with_objects(value, f"trainer.{key}")
    asked["log_every_n_steps"] = convert(asked.get("log_every_n_steps", 10), PositiveInt, "trainer.log_every_n_steps")
    return asked


def _with_objects(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [_with_objects(item, key) for item in value]
    return instantiated(value, key) if isinstance(value, dict) and "_target_" in value else value


def _strategy(asked: Any, devices: dict[str, Any], has_unused_parameters: bool) -> Any:
    names = ("auto", "ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")
    require(
        asked in names or isinstance(asked, DDPStrategy),
        f"trainer.strategy={asked} is refused, because every rank holds the whole model and the run starts them "
        "itself, also in a notebook. Use trainer.devices, with ddp or ddp_find_unused_parameters_true if you like.",
    )
    chosen = devices["devices"]
    if devices["num_nodes"] * (len(chosen) if isinstance(chosen, list) else chosen) == 1:
        return "auto"
    if isinstance(asked, DDPStrategy):
        return asked
    # Ranks wait for each other's share of a full evaluation.
    unused = has_unused_parameters or asked.endswith("true")
    backend = None if torch.distributed.is_nccl_available() else "gloo"  # Windows has no NCCL
    return OwnRanksDDP(
        process_group_backend=backend,
        find_unused_parameters=unused,
        broadcast_buffers=False,
        timeout=timedelta(hours=6),
    )


def _seconds(max_time: Any) -> float | None:
    try:
        return Timer(max_time).time_remaining()
    except (MisconfigurationException, TypeError, AttributeError):
        raise UserError(f"trainer.max_time={max_time}: write DD:HH:MM:SS, or for example {{hours:2}}.") from None
