"""Learning from the mean of frozen teachers' logits, as BabyLlama does, but with both losses per token."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from babylm.models.base import LanguageModel, isolating
from babylm.objectives.base import Examples


@dataclass(frozen=True)
class Teacher:
    """`lag` is how far before a mask the position that predicts it lies. The model knows the first `size` ids."""

    model: LanguageModel
    attention: frozenset[str]
    lag: int
    size: int


@dataclass(eq=False)
class Teachers:
    """No nn.Module, so that they stay out of the checkpoint and of DDP. A row hears those that have its attention."""

    members: Sequence[Teacher]
    student_lag: int
    alpha: float
    temperature: float
    _marker: int | None = None

    def setup(self, device: torch.device, isolating_marker: int | None) -> None:
        self._marker = isolating_marker
        for teacher in self.members:
            teacher.model.to(device).eval().requires_grad_(False)

    def blend(self, own: Tensor, divergence: Tensor) -> Tensor:
        return self.alpha * own + (1 - self.alpha) * self.temperature**2 * divergence

    def divergence(self, examples: Examples, positions: Tensor, logits: Tensor) -> Tensor:
        wanted = (self._mean_logits(examples, positions) / self.temperature).log_softmax(dim=1)
        found = (logits / self.temperature).log_softmax(dim=1)[:, : wanted.shape[1]]
        # A network may rule a token out with minus infinity.
        return functional.kl_div(found.clamp(min=-1e4), wanted.clamp(min=-1e4), reduction="none", log_target=True).sum(
            1
        )

    @torch.no_grad()
    def _mean_logits(self, examples: Examples, positions: Tensor) -> Tensor:
        (rows, length), size = examples.inputs.shape, min(teacher.size for teacher in self.members)
        causal, device = examples.causal, positions.device
        is_causal = (
            causal[positions // length] if isinstance(causal, Tensor) else torch.full_like(positions, causal) > 0
        )
        total, heard = torch.zeros(len(positions), size, device=device), torch.zeros(len(positions), device=device)
        for teacher in self.members:
            own, suits = causal, torch.ones_like(is_causal)
            if len(teacher.attention) == 1:
                own = "causal" in teacher.attention
                if not isinstance(causal, Tensor) and causal != own:
                    continue
                suits = is_causal == own
            places = (positions + ~is_causal * (self.student_lag - teacher.lag)).clamp(0, rows * length - 1)
            # Ids that were added to the teacher's tokenizer stand only where it does not look, or is not heard.
            inputs = examples.inputs.masked_fill(examples.inputs >= teacher.size, 0)
            with isolating(teacher.model, self._marker):
                logits = teacher.model(inputs, examples.attention_mask, own, places)
            total += torch.where(suits[:, None], logits[:, :size].float(), 0)
            heard += suits
        return total / heard[:, None]
