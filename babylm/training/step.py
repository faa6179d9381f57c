"""One optimizer step as one function of tensors: forward, loss, backward, clipping and update."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from babylm.masking.adaptive import Outcome


class Share(NamedTuple):
    """What a micro-batch adds to its step. Each sum is divided by the count of the whole step, over all ranks."""

    loss: Tensor
    penalty: Tensor | float = 0.0  # optimised, but not reported
    terms: Mapping[str, Tensor] | None = None  # parts of the loss, logged by name
    outcome: Outcome | None = None


class StepResult(NamedTuple):
    """Of this rank's micro-batches."""

    loss: Tensor
    terms: dict[str, Tensor]
    outcomes: list[Outcome]


@dataclass(eq=False)
class TrainStep:
    """It changes no Python state, so the same call can run eagerly or be recorded as a graph."""

    share: Callable[[Any], Share]
    optimizer: Any
    clip_at: float | None = None
    clip_by: Literal["norm", "value"] | None = None

    def __call__(self, micro_batches: Sequence[Any]) -> StepResult:
        losses, outcomes, terms = [], [], dict[str, Any]()
        for number, micro_batch in enumerate(micro_batches, 1):
            with self.accumulating() if number < len(micro_batches) else nullcontext():
                share = self.share(micro_batch)
                with torch.autocast(share.loss.device.type, enabled=False):
                    self.backward(share.loss + share.penalty)
            losses.append(share.loss.detach())
            outcomes += [share.outcome] if share.outcome else []
            terms |= {name: terms.get(name, 0) + term.detach() for name, term in (share.terms or {}).items()}
        with torch.autocast(losses[0].device.type, enabled=False):
            self.update()
        self.optimizer.zero_grad()
        return StepResult(sum(losses[1:], losses[0]), terms, outcomes)

    @property
    def weights(self) -> list[Tensor]:
        return [weight for group in self.optimizer.param_groups for weight in group["params"]]

    def accumulating(self) -> AbstractContextManager:
        """Around each pass but the last."""
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def update(self) -> None:
        self.clip()
        self.optimizer.update()

    def clip(self) -> None:
        if self.clip_at and (weights := [weight for weight in self.weights if weight.grad is not None]):
            clip: Any = nn.utils.clip_grad_value_ if self.clip_by == "value" else nn.utils.clip_grad_norm_
            clip(weights, self.clip_at, foreach=weights[0].device.type in ("cpu", "cuda"))
