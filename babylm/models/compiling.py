"""Compiles a model, and goes on without if that fails."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import torch
from torch import nn

from babylm.console import warn
from babylm.errors import UserError
from babylm.models.base import LanguageModel

T = TypeVar("T")


class Compiler:
    def __init__(self) -> None:
        self._is_on = self._has_failed = False

    def start(self, model: nn.Module) -> None:
        # The jobs of a sweep would use up Dynamo's limit of variants, and later ones would run uncompiled.
        torch.compiler.reset()
        self._is_on = True
        try:
            for part in model.modules():
                if isinstance(part, LanguageModel):
                    part.compile_body()
        except Exception as error:
            self._give_up(error)

    def run(self, forward: Callable[[], T]) -> T:
        """Compiling happens in the first pass of each shape, so that is where it fails."""
        if self._is_on and not self._has_failed:
            from torch._functorch import config

            # A failure in the middle of a backward pass could not be retried.
            option = "force_non_lazy_backward_lowering"
            try:
                with config.patch({option: True}) if hasattr(config, option) else nullcontext():
                    return forward()
            except (UserError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                self._give_up(error)
        with torch.compiler.set_stance("force_eager") if self._has_failed else nullcontext():
            return forward()

    def _give_up(self, error: Exception) -> None:
        self._has_failed = True
        reason = " ".join(str(error).split())[:200]
        warn(f"compiling failed, so the run goes on uncompiled and slower ({type(error).__name__}: {reason}).")
