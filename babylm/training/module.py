"""The base of every LightningModule here: one Lightning batch is one optimizer step, and a run is one epoch."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import lightning
import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from babylm.errors import UserError
from babylm.models.cpu import fastest_attention
from babylm.seeds import derive_seed
from babylm.training.health import Guessing
from babylm.training.settings import Interval, Optimization
from babylm.training.step import Share, StepResult, TrainStep


class Stopwatch:
    """Measures the time of training alone."""

    def __init__(self) -> None:
        self.start(0.0)
        self._last = (-1.0, 0)

    def start(self, seconds: float) -> None:
        self._origin = time.perf_counter() - seconds

    @property
    def seconds(self) -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - self._origin

    @contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.seconds
        try:
            yield
        finally:
            self.start(seconds)

    def speed(self, count: int) -> float:
        """How fast `count` has grown since the last call, by the second."""
        (seconds, before), self._last = self._last, (self.seconds, count)
        return (count - before) / (self._last[0] - seconds)


class _HookedStep(TrainStep):
    """The step by way of Lightning, which calls the callbacks' hooks, scales float16 and reduces over ranks."""

    def __init__(self, module: "StepModule") -> None:
        super().__init__(module.share, module.optimizers())
        self._module = module

    def accumulating(self) -> AbstractContextManager:
        wrapper = self._module.trainer.strategy.model
        return wrapper.no_sync() if isinstance(wrapper, DistributedDataParallel) else nullcontext()

    def backward(self, loss: Tensor) -> None:
        # DDP takes the mean over ranks, and the sum is wanted.
        self._module.manual_backward(loss * self._module.trainer.world_size)

    def update(self) -> None:
        self.optimizer.step()  # which clips in `on_before_optimizer_step`, once float16 gradients are unscaled


class StepModule(lightning.LightningModule):
    """Accumulates the micro-batches of a step itself, because Lightning would average their means.

    A subclass gives `micro_batches`, `share`, `measure`, `validation_figures` and `facts`, and adds the tokens of
    each step to `counters["tokens"]`.
    """

    def __init__(self, model: nn.Module, optimization: Optimization, total_steps: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.optimization, self.total_steps = model, optimization, total_steps
        self.stopwatch = Stopwatch()
        self.counters = {"tokens": 0}
        # The metrics of the current step, until MetricsCallback hands them to the loggers.
        self.row: dict[str, float] = {}
        self._loss, self._loss_so_far = torch.tensor(torch.finfo().max), torch.zeros(())
        self._validating = ExitStack()
        # Tensors, so that a step need not wait for the device. A subclass sets the first.
        self.has_targets, self.steps_without_targets = torch.tensor(True), torch.tensor(0)

    def micro_batches(self, batch: Any) -> Sequence[Any]:
        """This rank's part of the step, as at least one argument for `share`."""
        raise NotImplementedError

    def share(self, micro_batch: Any) -> Share:
        """The forward pass. It reads tensors only, and changes nothing."""
        raise NotImplementedError

    def measure(self, batch: Any) -> Any:
        """What `validation_figures` needs to know of one validation batch."""
        raise NotImplementedError

    def validation_metrics(self, measured: list[Any]) -> dict[str, float]:
        """From the measurements of all ranks."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What a summary says of the run besides its metrics, with at least `data_fingerprint`."""
        raise NotImplementedError

    def guessing(self) -> dict[str, Guessing]:
        """What the losses would be without learning, the main one first."""
        return {}

    def step_metrics(self) -> dict[str, float]:
        """Called on every rank, at logged steps only: it may wait for the device."""
        return {"train/lr": self._learning_rate, "train/tokens_per_s": self.stopwatch.speed(self.counters["tokens"])}

    def trained(self) -> nn.Module:
        return self.model

    def record(self, metrics: dict[str, float]) -> None:
        """The one way to log a metric. All ranks call it, with the same values.

        `self.log` is told only for the sake of monitors such as EarlyStopping. On its way to the loggers it would skip
        the last step, repeat a metric that a step does not have, and round counts to float32.
        """
        self.row |= metrics
        if not self.trainer.state.finished:
            floats = {name: float(value) for name, value in metrics.items()}
            self.log_dict(floats, logger=False, sync_dist=not self.trainer.training)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = self.optimization.optimizer.build(self.trained())
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        clipping = (self.optimization.gradient_clip_val, self.optimization.gradient_clip_algorithm)
        self.bare_step = TrainStep(self.share, optimizer, *clipping)
        return optimizer

    def on_train_start(self) -> None:
        self._set_learning_rates()
        self.trainer.val_check_batch = math.inf
        self.stopwatch.speed(self.counters["tokens"])

    def _set_learning_rates(self) -> None:
        """Ahead of the step, where a LearningRateMonitor looks."""
        factor = self.optimization.schedule.factor(self.global_step, self.total_steps)
        for group, peak in zip(self.trainer.optimizers[0].param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        self._seed_dropout(self.global_step)
        self._learning_rate = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.last_step = self.take_step(self.micro_batches(batch))
        total = self.sum_over_ranks(self.last_step.loss)
        self._loss_so_far = total + self._loss_so_far
        self.steps_without_targets = self.steps_without_targets + ~self.has_targets
        # A monitor would take the zero of a step without targets for the best loss, so it sees the last real one.
        self._loss = torch.where(self.has_targets, total, self._loss)
        self.log("train/loss", self._loss, logger=False, prog_bar=self.trainer.progress_bar_callback is not None)
        return self._loss

    def take_step(self, micro_batches: Sequence[Any]) -> StepResult:
        return _HookedStep(self)(micro_batches)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.bare_step.clip()

    def on_train_batch_end(self, *_: Any) -> None:
        trainer: Any = self.trainer
        progress = (self.global_step, self.total_steps)
        validates = self.optimization.validation.is_due(*progress)
        # A fixed val_check_interval would miss the last step.
        trainer.val_check_batch = 1 if validates else math.inf
        if validates or self.row or trainer.should_stop or Interval(trainer.log_every_n_steps).is_due(*progress):
            self.check_health()
            self.row = ({"train/loss": float(self._loss)} if self.has_targets else {}) | self.row
            self.record({name: count for name, count in self.counters.items() if name != "tokens"})
            self.record(self.step_metrics())
        self._set_learning_rates()

    def on_validation_epoch_start(self) -> None:
        self._measured: list[Any] = []
        self._validating.enter_context(self.stopwatch.paused())

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        # Every rank is handed every batch: a sampler would pad with repeats, and an empty loader would hang.
        if batch_idx % self.trainer.world_size == self.global_rank:
            with fastest_attention(self.device):
                self._measured.append(self.measure(batch))

    def on_validation_epoch_end(self) -> None:
        self._validating.close()
        # Lightning's sanity check is the validation of the untrained model, if it reads every batch.
        if not self.trainer.sanity_checking or self.trainer.num_sanity_val_steps == math.inf:
            self.record(self.validation_metrics([part for rank in gather_from_ranks(self._measured) for part in rank]))

    def _seed_dropout(self, step: int) -> None:
        seed = derive_seed(self.optimization.seed, "dropout", step, self.global_rank)
        torch.default_generator.manual_seed(seed)  # torch.manual_seed also visits every other device
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        elif self.device.type != "cpu":
            torch.manual_seed(seed)

    def sum_over_ranks(self, values: Tensor) -> Tensor:
        total = values.clone()
        if self.trainer.world_size > 1:
            distributed.all_reduce(total)  # the strategy's own would add a barrier
        return total

    def check_health(self) -> None:
        """Stop every rank if a loss or a weight is not finite. It waits for the device, so not in each step."""
        largest = torch.stack(torch._foreach_norm([weight.detach() for weight in self.bare_step.weights], 1)).sum()
        if not math.isfinite(self._loss_so_far + 0 * largest):
            raise UserError(
                f"the loss is not finite by step {self.global_step}, so the run stops; its last good "
                "checkpoint, if any, is untouched. Try a lower optimizer.lr or a longer schedule.warmup."
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["counters"], checkpoint["should_stop"] = dict(self.counters), self.trainer.should_stop
        checkpoint["steps_without_targets"] = int(self.steps_without_targets)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.counters = dict(checkpoint["counters"])
        self.trainer.should_stop = checkpoint.get("should_stop", False)
        self.steps_without_targets = torch.tensor(checkpoint.get("steps_without_targets", 0))
        place_loop_at_step(checkpoint)


def place_loop_at_step(checkpoint: dict[str, Any]) -> None:
    """Make Lightning's loop continue after the checkpoint's step, whichever hook it was saved in.

    Lightning has no public way to do so, and this is the only code that writes its private loop state.
    """
    step, loop = checkpoint["global_step"], checkpoint["loops"]["fit_loop"]
    done = dict.fromkeys(("ready", "started", "processed", "completed"), step)
    loop["epoch_loop.batch_progress"] = {"total": done, "current": done, "is_last_batch": False}
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step


def gather_from_ranks(value: Any) -> list[Any]:
    """Every rank's `value`, on every rank."""
    if not distributed.is_initialized():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
