"""One rank's part in a run: sets up Lightning, fits, and gathers the summary."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import lightning
import torch
import torch.distributed as distributed
from lightning.pytorch.strategies import DDPStrategy

from babylm.console import note
from babylm.models.cpu import fastest_attention
from babylm.training.callbacks.measuring import MeasuringCallback
from babylm.training.callbacks.metrics import MetricsCallback
from babylm.training.callbacks.progress import ProgressCallback
from babylm.training.callbacks.saving import SavingCallback
from babylm.training.checkpoint import SafeCheckpointIO
from babylm.training.module import Optimization, StepModule
from babylm.training.optimizers.recipe import OptimizerRecipe
from babylm.training.placement import Placement
from babylm.training.provenance import provenance
from babylm.training.run_folder import RunFolder
from babylm.training.schedule import Schedule
from babylm.training.settings import Interval, TrainerSettings
from babylm.training.tracking import Tracker


@dataclass
class Run:
    folder: RunFolder
    placement: Placement
    trainer: TrainerSettings
    optimizer: OptimizerRecipe
    schedule: Schedule = field(default_factory=Schedule)
    seed: int = 0
    checkpoint: Interval = field(default_factory=Interval)
    validation: Interval = field(default_factory=Interval)
    validate_at_start: bool = False
    tracker: Tracker = field(default_factory=Tracker)

    @property
    def is_first_rank(self) -> bool:
        return self.placement.rank == 0

    def optimization(self, total_steps: int) -> Optimization:
        return Optimization(self.optimizer, self.schedule, total_steps, self.seed, self.trainer.gradient_clip_val)

    def fit(
        self,
        module: StepModule,
        data: lightning.LightningDataModule,
        data_fingerprint: str,
        callbacks: Sequence[lightning.Callback] = (),
    ) -> dict[str, Any]:
        """Train or continue to the last step, and return the summary. `callbacks` run first after each step."""

        def validate() -> dict[str, float]:
            with trainer.precision_plugin.forward_context(), fastest_attention(module.device):
                return module.validate()

        def is_validation_due(steps_done: int) -> bool:
            return self.validation.is_due(steps_done, module.total_steps) if steps_done else self.validate_at_start

        metrics = MetricsCallback(self.folder, self.tracker, Interval(self.trainer.log_every_n_steps))
        shared = [
            MeasuringCallback(validate, is_validation_due),
            metrics,
            ProgressCallback(metrics),
            SavingCallback(self.folder, self.checkpoint, data_fingerprint),
        ]
        checkpoint = self.folder.checkpoint if self.folder.checkpoint.exists() else None
        if checkpoint:
            note(f"Continuing from {checkpoint}")
        with _quiet_lightning():
            trainer = self._lightning_trainer(module, [*callbacks, *shared])
            trainer.fit(module.train(), datamodule=data, ckpt_path=checkpoint)
        module.to(trainer.strategy.root_device)
        latest = {name: value for name, value in metrics.latest.items() if name != "step"}
        return {
            "steps": trainer.global_step,
            "parameters": sum(parameter.numel() for parameter in module.model.parameters()),
            **latest,
            "train_seconds": metrics.seconds,
            "precision": trainer.precision,
            "data_fingerprint": data_fingerprint,
            **provenance(),
        }

    def log_final(self, metrics: dict[str, float]) -> None:
        """Add figures that were measured after `fit` to the row of the last step."""
        if self.is_first_rank and metrics:
            *earlier, last = self.folder.read_metrics()
            self.folder.rewrite_metrics([*earlier, last | metrics])
            self.tracker.log({axis: last[axis] for axis in ("step", "words_seen") if axis in last} | metrics)

    def _lightning_trainer(self, module: StepModule, callbacks: list[lightning.Callback]) -> lightning.Trainer:
        placement, precision = self.placement, self.trainer.precision
        if placement.accelerator == "cuda":
            torch.set_float32_matmul_precision("high")
        if precision == "auto":
            has_bf16 = placement.accelerator == "cuda" and torch.cuda.get_device_capability()[0] >= 8
            precision = "bf16-mixed" if has_bf16 else "32-true"
        strategy = DDPStrategy(
            find_unused_parameters=module.has_unused_parameters,
            broadcast_buffers=False,
            # Ranks wait for each other's share of a full evaluation.
            timeout=timedelta(hours=6),
        )
        return lightning.Trainer(
            accelerator=placement.accelerator,
            devices=placement.devices,
            num_nodes=placement.num_nodes,
            strategy=strategy if placement.world_size > 1 else "auto",
            plugins=[placement.environment, SafeCheckpointIO()],
            precision=precision,
            max_steps=module.total_steps,
            callbacks=callbacks,
            default_root_dir=self.folder.path,
            # The callbacks above do these, and each rank takes its own rows of a step.
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            limit_val_batches=0,
            use_distributed_sampler=False,
        )


def gather_from_ranks(value: Any) -> list[Any]:
    """Every rank's `value`, on every rank."""
    if not distributed.is_initialized():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Silence tips and advice on settings that are ours to choose, not the user's."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        warnings.filterwarnings("ignore", message=".*broadcast_buffers.*")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
