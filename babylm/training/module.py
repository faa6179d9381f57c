"""The base of every LightningModule here: one Lightning batch is one optimizer step."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from babylm.errors import UserError
from babylm.seeds import derive_seed
from babylm.training.optimizers.recipe import OptimizerRecipe
from babylm.training.schedule import Schedule
from babylm.training.stopwatch import Stopwatch


@dataclass(frozen=True)
class Optimization:
    optimizer: OptimizerRecipe
    schedule: Schedule
    total_steps: int
    seed: int
    gradient_clip: float | None = None


class StepModule(lightning.LightningModule):
    """Accumulates the micro-batches of a step itself, because Lightning would average their means.

    A subclass gives `micro_losses` and `validate`, and adds the tokens of each step to `counters["tokens"]`.
    """

    # True makes DDP look for parameters that a step did not use, which costs time.
    has_unused_parameters = False

    def __init__(self, model: nn.Module, optimization: Optimization) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = model
        self.optimization = optimization
        self.total_steps = optimization.total_steps
        self.stopwatch = Stopwatch()
        self.counters = {"tokens": 0}
        # Figures that callbacks hand to the metrics log for the current step.
        self.pending_metrics: dict[str, float] = {}
        self._loss = self._loss_so_far = torch.zeros(())
        self._learning_rate = 0.0

    def micro_losses(self, batch: Any) -> Sequence[Callable[[], Tensor | tuple[Tensor, Tensor]]]:
        """One function for each of this rank's micro-batches, at least one.

        Each gives its summed loss over the count of the whole step, so that they add up to the step's loss
        over all ranks. It may add a second term, which is optimised but not reported.
        """
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        """Figures over all ranks. Called on every rank, in eval mode and without gradients."""
        raise NotImplementedError

    def step_metrics(self) -> dict[str, float]:
        """Figures of the last step. Called on every rank, at logged steps only: it may wait for the device."""
        loss = self.sum_over_ranks(self._loss)
        return {"train/loss": float(loss), "train/lr": self._learning_rate}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = self.optimization.optimizer.build(self.model)
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        self._trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        return optimizer

    def training_step(self, batch: Any, batch_idx: int) -> None:
        step, world_size = self.global_step, self.trainer.world_size
        self._seed_dropout(step)
        optimizer: Any = self.optimizers()
        factor = self.optimization.schedule.factor(step, self.total_steps)
        for group, peak in zip(optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor
        self._learning_rate = self._peak_rates[0] * factor

        wrapper = self.trainer.strategy.model
        parts = self.micro_losses(batch)
        self._loss = torch.zeros((), device=self.device)
        for number, part in enumerate(parts, 1):
            hold_gradients = isinstance(wrapper, DistributedDataParallel) and number < len(parts)
            with wrapper.no_sync() if hold_gradients else nullcontext():  # type: ignore[union-attr, operator]
                result = part()
                loss, penalty = result if isinstance(result, tuple) else (result, 0.0)
                with torch.autocast(self.device.type, enabled=False):
                    # DDP takes the mean over ranks, and the sum is wanted.
                    self.manual_backward((loss + penalty) * world_size)
            self._loss += loss.detach()
        self._loss_so_far = self._loss + self._loss_so_far
        with torch.autocast(self.device.type, enabled=False):
            optimizer.step()
        optimizer.zero_grad()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.optimization.gradient_clip:
            nn.utils.clip_grad_norm_(self._trained, self.optimization.gradient_clip, foreach=self._foreach)

    @property
    def _foreach(self) -> bool:
        return self.device.type in ("cpu", "cuda")

    def _seed_dropout(self, step: int) -> None:
        seed = derive_seed(self.optimization.seed, "dropout", step, self.global_rank)
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # torch.manual_seed also visits every other backend
        else:
            torch.manual_seed(seed)

    def sum_over_ranks(self, values: Tensor) -> Tensor:
        return self.trainer.strategy.reduce(values.clone(), reduce_op="sum")

    def check_health(self) -> None:
        """Stop every rank if a loss or a weight is not finite. It waits for the device, so not in each step."""
        largest = torch.stack(torch._foreach_norm([weight.detach() for weight in self._trained], 1)).sum()
        if not math.isfinite(self.sum_over_ranks(self._loss_so_far + 0 * largest)):
            raise UserError(
                f"the loss is not finite by step {self.global_step}, so the run stops; its last good "
                "checkpoint, if any, is untouched. Try a lower optimizer.lr or a longer schedule.warmup."
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["counters"] = dict(self.counters)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.counters = dict(checkpoint["counters"])
