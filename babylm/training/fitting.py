"""Fits a module in its run folder, from the start or from the last checkpoint."""

import json
import platform
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import lightning
import torch.distributed as distributed
from lightning.pytorch.utilities.exceptions import SIGTERMException

import babylm
from babylm.console import caution, muted, note
from babylm.errors import Interrupted
from babylm.models.cpu import sharing_cores
from babylm.training.callbacks.metrics import MetricsCallback
from babylm.training.callbacks.saving import Pause
from babylm.training.health import doubts
from babylm.training.module import StepModule
from babylm.training.quiet import quiet_lightning
from babylm.training.run_folder import RunFolder
from babylm.training.tracking import Tracker
from babylm.training.wandb_tracker import WandbTracker


@contextmanager
def opened(folder: RunFolder, config: dict[str, Any], trainer: lightning.Trainer) -> Iterator[None]:
    """Hold the folder, with the loggers started. Afterwards no W&B run or process group is left for the next job."""
    muted.set(False)
    with ExitStack() as stack:
        stack.callback(
            lambda: distributed.is_initialized() and trainer.world_size > 1 and distributed.destroy_process_group()
        )
        stack.enter_context(sharing_cores())
        if trainer.is_global_zero:
            stack.enter_context(folder.claimed(config))
            for logger in trainer.loggers:
                if isinstance(logger, Tracker | WandbTracker):
                    stack.callback(_finish, logger, folder)
                    logger.start(folder.path, config)
                else:
                    logger.log_hyperparams(config)
        yield
        trainer.strategy.barrier()


def _finish(logger: Tracker | WandbTracker, folder: RunFolder) -> None:
    logger.finish(folder.read_summary() if folder.is_finished else None)


def fit(
    trainer: lightning.Trainer, module: StepModule, data: lightning.LightningDataModule, folder: RunFolder
) -> dict[str, Any] | None:
    """Return the summary so far, or None if the run was only tried out or has paused at its time limit."""
    if not trainer.fast_dev_run:  # type: ignore[attr-defined]
        # Known only now that the data is prepared, whereas the Trainer's settings were checked before that.
        trainer.fit_loop.epoch_loop.max_steps = module.total_steps
    checkpoint = folder.checkpoint if folder.checkpoint.exists() else None
    if checkpoint:
        note(f"Continuing from {checkpoint}")
    try:
        with quiet_lightning():
            trainer.fit(module.train(), datamodule=data, ckpt_path=checkpoint)
    except Pause as pause:
        if pause.signal:
            raise Interrupted(pause.signal) from None
        return None
    except SIGTERMException:  # in the moment before our handler is set
        raise Interrupted(signal.SIGTERM) from None
    except SystemExit as exit:
        # Lightning's answer to an interrupt would end a notebook.
        raise exit.__context__ if isinstance(exit.__context__, KeyboardInterrupt) else exit from None
    if trainer.fast_dev_run:  # type: ignore[attr-defined]
        note("trainer.fast_dev_run: training and validation ran. Nothing was kept.")
        return None
    module.to(trainer.strategy.root_device)
    if empty := int(module.steps_without_targets):
        caution(f"{empty:,} of {trainer.global_step:,} steps had no target to predict, and have no train/loss.")
    if trainer.is_global_zero and (rows := folder.read_metrics()):
        for sentence in doubts(rows, module.guessing()):
            caution(sentence)
    metrics = MetricsCallback.of(trainer)
    return {
        "steps": trainer.global_step,
        **{name: value for name, value in metrics.latest.items() if name != "step"},
        **({"stopped_early": True} if trainer.global_step < module.total_steps else {}),
        "steps_without_targets": empty,
        "train_seconds": metrics.seconds,
        "precision": trainer.precision,
        **module.facts(),
        **provenance(),
    }


_LIBRARIES = ("torch", "lightning", "transformers", "tokenizers", "morfessor", "hydra-core", "numpy")


def provenance() -> dict[str, Any]:
    """Which code made a run."""
    versions = {"babylm": babylm.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
        "git_commit": _commit(),
    }


def _commit() -> str | None:
    """The commit of babylm's checkout, marked if it has changes, or the one that pip installed from."""
    root = Path(babylm.__file__).parents[1]
    try:
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("babylm").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
