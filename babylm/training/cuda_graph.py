"""Records a whole step as one CUDA graph, so that the host launches it at once and not kernel by kernel."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import lightning
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from babylm.console import note
from babylm.errors import UserError
from babylm.models.base import has_hooks, is_stock
from babylm.models.probing import one_line
from babylm.training.optimizers.adamw import FusedAdamW
from babylm.training.step import StepResult, TrainStep

# Three row lengths, two kinds of attention and a room that overflows make twelve.
_MOST_GRAPHS = 32
# Atomic sums in bfloat16 differ a little from pass to pass. A stale tensor differs altogether.
_LOSS_TOLERANCE, _UPDATE_TOLERANCE = 1e-3, 0.1
_BACKWARD_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")


def obstacle(trainer: lightning.Trainer, networks: Iterable[nn.Module], objective: object) -> str | None:
    """Why the steps of this run cannot be recorded, or None."""
    if trainer.world_size > 1:
        return "the run has several devices"
    if trainer.precision == "16-mixed":
        return "float16 has to check each step for overflow"
    if torch.is_anomaly_enabled():
        return "trainer.detect_anomaly watches each operation"
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        for hook in _BACKWARD_HOOKS:
            if hook in vars(callback) if type(callback) is LambdaCallback else is_overridden(hook, callback):
                return f"{type(callback).__name__} has the hook {hook}"
    if not isinstance(optimizer := trainer.optimizers[0], FusedAdamW):
        return f"{type(optimizer).__name__} is not one of babylm's optimizers"
    for part in (objective, optimizer, *networks):
        if name := _undeclared(part):
            return f"{name} does not declare `recordable = True`"
    return None


def _undeclared(part: object) -> str | None:
    """The user's outermost class that has not vouched for itself. A module vouches for those inside it."""
    if vars(type(part)).get("recordable") is True:
        return None
    if not is_stock(part) or "forward" in vars(part):
        return type(part).__name__
    return next(filter(None, map(_undeclared, part.children())), None) if isinstance(part, nn.Module) else None


def say_eager(reason: str) -> None:
    note(f"Steps run eagerly and not as a CUDA graph, because {reason}.")


class CudaRecorder:
    """All that is particular to CUDA."""

    def __init__(self) -> None:
        # One step runs at a time, and its result is used before the next, so the graphs can share their memory.
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def rehearse(self, step: Callable[[], StepResult], strict: bool) -> StepResult:
        """Run on the stream of the recording, for which cuBLAS needs a workspace. `strict` refuses waiting for it.

        A wait would break the recording off, and leave the random generator unusable.
        """
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self._stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Synchronization debug mode")
                torch.cuda.set_sync_debug_mode("error" if strict else mode)
                return step()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            torch.cuda.synchronize()

    def record(self, step: Callable[[], StepResult]) -> tuple[Callable[[], None], StepResult]:
        """What replays `step`, and the tensors that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        # Other threads pin memory and write milestones meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = step()
        return graph.replay, result


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    result: StepResult


class RecordedStep:
    """Keeps a graph of `step` for each shape of its micro-batches. `model` holds all that the step runs."""

    def __init__(self, step: TrainStep, model: nn.Module, recorder: Any) -> None:
        self._step, self._model, self._recorder = step, model, recorder
        self._modules, self._weights = list(model.modules()), list(model.parameters())
        self._graphs: dict[Hashable, _Graph] = {}
        self._settings: Hashable = None
        self.works = True

    def look_around(self) -> None:
        """Note what a callback may have changed since the last step, and a graph would not follow."""
        optimizer = self._step.optimizer
        hooked = any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in self._weights)
        hooked = hooked or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
        if self.works and (hooked or any(map(has_hooks, self._modules))):
            self._give_up("the model or the optimizer has a hook")
        self._settings = (
            tuple((weight.data_ptr(), weight.requires_grad) for weight in self._weights),
            tuple((module.training, vars(module).get("p")) for module in self._modules),
            str([{k: v for k, v in group.items() if k not in ("params", "lr")} for group in optimizer.param_groups]),
        )

    def prepare(self, micro_batches: Sequence[Any]) -> _Graph | None:
        """The graph for these, with its inputs filled; None if they have to run eagerly."""
        leaves: list[Any] = []
        _rebuilt(micro_batches, leaves.append)
        key = (self._settings, *((x.shape, x.dtype) if isinstance(x, Tensor) else repr(x) for x in leaves))
        if self.works and key not in self._graphs:
            try:
                self._graphs[key] = self._record(micro_batches)
            except UserError:
                raise
            except Exception as error:
                self._give_up(f"recording failed ({one_line(error)})")
        if not self.works:
            return None
        graph = self._graphs[key]
        for static, new in zip(graph.inputs, (x for x in leaves if isinstance(x, Tensor)), strict=True):
            static.copy_(new)
        return graph

    def _record(self, micro_batches: Sequence[Any]) -> _Graph:
        if len(self._graphs) == _MOST_GRAPHS:
            raise RuntimeError(f"shapes or settings have changed {_MOST_GRAPHS} times")
        inputs: list[Tensor] = []

        def static(value: Any) -> Any:
            if isinstance(value, Tensor):
                inputs.append(value := value.clone(memory_format=torch.contiguous_format))
            return value

        step = partial(self._step, _rebuilt(micro_batches, static))
        self._step.optimizer.load_rates()
        # The first pass compiles, and gives the optimizer its state.
        with self._without_a_trace():
            self._recorder.rehearse(step, strict=False)
        before = self._flat_weights()
        with self._without_a_trace():
            loss, update = self._recorder.rehearse(step, strict=True).loss, self._flat_weights() - before
        with self._without_a_trace():
            replay, result = self._recorder.record(step)
        with self._without_a_trace():
            replay()
            apart = (self._flat_weights() - before - update).norm()
        # A step that is not finite is the health check's business.
        if (result.loss - loss).abs() > _LOSS_TOLERANCE * loss.abs() or apart > _UPDATE_TOLERANCE * update.norm():
            raise RuntimeError("a replay differs from the same step without a graph")
        if (loss + update.norm()).isfinite() and not (result.loss + apart).isfinite():
            raise RuntimeError("a replay is not finite")
        return _Graph(inputs, replay, result)

    def _flat_weights(self) -> Tensor:
        return torch.cat([weight.detach().flatten() for weight in self._step.weights])

    @contextmanager
    def _without_a_trace(self) -> Iterator[None]:
        """Put weights, buffers, the optimizer's state and the random state back, each in its place in memory."""
        optimizer, device = self._step.optimizer, self._weights[0].device

        def tensors() -> list[Tensor]:
            states = (value for state in optimizer.state.values() for value in state.values())
            return [*self._weights, *self._model.buffers(), *(value for value in states if isinstance(value, Tensor))]

        saved = {tensor: tensor.detach().clone() for tensor in tensors()}
        try:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                yield
        finally:
            optimizer.zero_grad()
            for tensor in tensors():
                # What the optimizer has only just made, it starts at zero.
                tensor.data.copy_(saved[tensor]) if tensor in saved else tensor.data.zero_()

    def release(self) -> None:
        self._graphs.clear()

    def _give_up(self, reason: str) -> None:
        self.works = False
        self.release()
        say_eager(reason)


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to all that its sequences and dataclasses hold."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: _rebuilt(getattr(value, field.name), change) for field in fields(value)})
    if isinstance(value, dict):
        return {key: _rebuilt(item, change) for key, item in value.items()}
    return type(value)(_rebuilt(item, change) for item in value) if type(value) in (list, tuple) else change(value)
