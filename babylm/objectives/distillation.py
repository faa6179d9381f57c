"""Learning from the mean of frozen teachers' logits, as BabyLlama does, but with both losses per token."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from babylm.models.base import LanguageModel, isolating
from babylm.models.inputs import window_columns, window_of
from babylm.objectives.base import Examples


@dataclass(frozen=True)
class Teacher:
    """`lag` is how far before a mask the position that predicts it lies. The model knows the first `size` ids."""

    model: LanguageModel
    attention: frozenset[str]
    lag: int
    size: int
    window: int | None = None  # the longest rows that it was trained on

    def logits(self, ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor, places: Tensor) -> Tensor:
        length = ids.shape[1]
        if self.window is None or length <= self.window:
            return self.model(ids, attention_mask, causal, places)
        columns = torch.from_numpy(window_columns(length, self.window)).to(ids.device)
        row = places // length
        is_causal = causal[row] if isinstance(causal, Tensor) else causal
        number, inside = window_of(places % length, length, self.window, is_causal)
        return self.model(
            ids[:, columns].flatten(0, 1),
            None if attention_mask is None else attention_mask[:, columns].flatten(0, 1),
            causal.repeat_interleave(len(columns)) if isinstance(causal, Tensor) else causal,
            (row * len(columns) + number) * self.window + inside,
        )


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
                logits = teacher.logits(inputs, examples.attention_mask, own, places)
            total += torch.where(suits[:, None], logits[:, :size].float(), 0)
            heard += suits
        return total / heard[:, None]
