"""Compiles a model, with CUDA graphs where they are safe, and goes on without whichever fails."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from babylm.console import warn
from babylm.errors import UserError
from babylm.models.base import LanguageModel

T = TypeVar("T", bound=Sequence[Any])

# Dynamo's own 8 are too few for three row lengths, two kinds of attention and two kinds of block.
_VARIANTS = 64
# Atomic sums in bfloat16 differ a little from pass to pass. A stale tensor differs altogether.
_TOLERANCE = 0.1
_chosen_caches: set[str] = set()


class Compiler:
    def __init__(self) -> None:
        self._is_on = self._has_failed = self._has_few_shapes = self.uses_graphs = False
        self._rehearsed: set[Hashable] = set()

    def start(self, model: nn.Module, cache_root: Path, few_shapes: bool, graphs: bool) -> None:
        """`graphs` needs one pass a step: a replay overwrites the gradients that a second would add to."""
        self._model, self._is_on = model, True
        self._has_few_shapes, self.uses_graphs = few_shapes, graphs and few_shapes
        try:
            keep_cache_in(cache_root / "compiled")
            # The jobs of a sweep would use up Dynamo's limit of variants, and later ones would run uncompiled.
            with self._settings():
                torch.compiler.reset()
            for part in model.modules():
                if isinstance(part, LanguageModel):
                    part.compile_body()
        except Exception as error:
            self._give_up(error)

    def run(self, forward: Callable[[], T], shape: Hashable) -> T:
        """`forward` returns its losses first. Compiling happens in the first pass of each `shape`, and fails there."""
        while self._is_on and not self._has_failed:
            try:
                with self._settings():
                    if self.uses_graphs:
                        if shape not in self._rehearsed:
                            _rehearse(self._model, forward)
                            self._rehearsed.add(shape)
                        torch.compiler.cudagraph_mark_step_begin()
                    return forward()
            except UserError:
                raise
            except Exception as error:
                if self.uses_graphs:  # which may also be what memory ran out for
                    self._give_up_graphs(error)
                elif isinstance(error, torch.OutOfMemoryError):
                    raise
                else:
                    self._give_up(error)
        with torch.compiler.set_stance("force_eager") if self._has_failed else nullcontext():
            return forward()

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """As settings and not as arguments, so that they reach any model's `compile_body`."""
        from torch._dynamo import config as dynamo
        from torch._functorch import config as autograd
        from torch._inductor import config as inductor

        with ExitStack() as stack:
            # A failure in the middle of a backward pass could not be retried.
            if hasattr(autograd, "force_non_lazy_backward_lowering"):
                stack.enter_context(autograd.patch(force_non_lazy_backward_lowering=True))
            if self._has_few_shapes:
                stack.enter_context(dynamo.patch(recompile_limit=max(_VARIANTS, dynamo.recompile_limit)))
            if self.uses_graphs:
                # Inductor would otherwise leave out a graph that it cannot record, and carry on.
                strict = {"triton.cudagraph_or_error": True} if hasattr(inductor.triton, "cudagraph_or_error") else {}
                stack.enter_context(inductor.patch({"triton.cudagraphs": True, **strict}))
            yield

    def _give_up_graphs(self, error: Exception) -> None:
        warn(f"CUDA graphs failed, so the run goes on without them and slower ({_reason(error)}).")
        # Under the settings, a reset also frees the graphs' memory. A broken recording may refuse that.
        with suppress(Exception), self._settings():
            torch.compiler.reset()
        self.uses_graphs = False
        torch.compiler.reset()

    def _give_up(self, error: Exception) -> None:
        self._has_failed, self.uses_graphs = True, False
        warn(f"compiling failed, so the run goes on uncompiled and slower ({_reason(error)}).")


def keep_cache_in(folder: Path) -> None:
    """Unless the user has chosen a place. torch writes its own default into the variable, which is no choice."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    found = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if not found or os.path.abspath(found) in {os.path.abspath(default_cache_dir()), *_chosen_caches}:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = chosen = os.path.abspath(folder)
        _chosen_caches.add(chosen)


def _rehearse(model: nn.Module, forward: Callable[[], Sequence[Any]]) -> None:
    """Warm up, record and replay a pass, and refuse a replay that differs. It leaves no trace in the run.

    Left to itself, torch would record the backward pass inside a real step, where a failure cannot be retried.
    """
    expected, _, found = (_gradient(model, forward) for _ in range(3))
    # Gradients that overflow are the loss scaler's business, or the health check's.
    if expected.isfinite().all() and not (found - expected).norm() <= _TOLERANCE * expected.norm():
        raise RuntimeError("a replay gives other gradients than the same pass without a graph")


def _gradient(model: nn.Module, forward: Callable[[], Sequence[Any]]) -> Tensor:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    device, buffers = weights[0].device, [buffer.clone() for buffer in model.buffers()]
    torch.compiler.cudagraph_mark_step_begin()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            loss = forward()[0].sum()
            with torch.autocast(device.type, enabled=False):
                gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
                return torch.cat([gradient.flatten() for gradient in gradients])
    finally:
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.data.copy_(before)


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
