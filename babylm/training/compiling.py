"""Compiles the parts of a step, and goes on without compiling if that fails."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from babylm.console import warn
from babylm.errors import UserError
from babylm.models.base import LanguageModel
from babylm.models.probing import one_line

T = TypeVar("T")

# Dynamo's own 8 are too few for three row lengths, two kinds of attention and two kinds of block.
_VARIANTS = 64
# Operations in a run. A CPU takes five minutes or more for them, and compiling about one.
_LONG_RUN = 1e14
_chosen_caches: set[str] = set()


def gains_on_cpu(model: nn.Module, tokens: int) -> bool:
    """Whether training on so many tokens is faster compiled, and there is a C++ compiler to do it."""
    networks = [part for part in model.modules() if isinstance(part, LanguageModel)]
    is_long = 6 * tokens * sum(weight.numel() for weight in model.parameters()) >= _LONG_RUN
    has_compiler = any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]))
    return is_long and has_compiler and all(network.gains_from_compiling_on_cpu for network in networks)


class Compiler:
    def __init__(self) -> None:
        self._is_on = self._has_failed = self._has_few_shapes = False

    @property
    def works(self) -> bool:
        return self._is_on and not self._has_failed

    def start(self, model: nn.Module, cache_root: Path, few_shapes: bool) -> None:
        self._is_on, self._has_few_shapes = True, few_shapes
        try:
            keep_cache_in(cache_root / "compiled")
            # The jobs of a sweep would use up Dynamo's limit of variants, and later ones would run uncompiled.
            torch.compiler.reset()
            for part in model.modules():
                if isinstance(part, LanguageModel):
                    part.compile_body()
        except Exception as error:
            self._give_up(error)

    def compiled(self, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, compiled for each shape that it meets."""
        return partial(self.run, torch.compile(function, dynamic=False)) if self.works else function

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that has compiled parts. They are compiled in the first pass of each shape, and fail there."""
        if self.works:
            try:
                with self._settings():
                    return function(*arguments)
            except (UserError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                failure: Exception | None = error
        else:
            failure = None
        with torch.compiler.set_stance("force_eager") if self._is_on else nullcontext():
            result = function(*arguments)
        # Only now is it known that the compiler was at fault.
        if failure and not self._has_failed:
            self._give_up(failure)
        return result

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """As settings and not as arguments, so that they reach any model's `compile_body`."""
        from torch._dynamo import config as dynamo
        from torch._functorch import config as autograd
        from torch._inductor import config as inductor

        with (
            # A failure in the middle of a backward pass could not be retried.
            _where_known(autograd, force_non_lazy_backward_lowering=True),
            # Kernels that are chosen by timing would add up in another order after resuming.
            _where_known(inductor, deterministic=True),
            dynamo.patch(recompile_limit=max(_VARIANTS * self._has_few_shapes, dynamo.recompile_limit)),
        ):
            yield

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        warn(f"compiling failed, so the run goes on uncompiled and slower ({one_line(error)}).")


def _where_known(config: Any, **settings: bool) -> Any:
    """An older torch lacks some."""
    return config.patch({name: value for name, value in settings.items() if hasattr(config, name)})


def keep_cache_in(folder: Path) -> None:
    """Unless the user has chosen a place. torch writes its own default into the variable, which is no choice."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    found = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if not found or os.path.abspath(found) in {os.path.abspath(default_cache_dir()), *_chosen_caches}:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = chosen = os.path.abspath(folder)
        _chosen_caches.add(chosen)
