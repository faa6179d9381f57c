"""Cross-entropy over the vocabulary, with the head on scored positions only."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from babylm.masking.adaptive import Outcome
from babylm.objectives.base import NO_TARGET, Examples, Objective, Result, Scoring


class TokenObjective(Objective):
    """An objective whose targets are tokens. It only has to say what they are."""

    def loss(self, model: Any, examples: Examples, scoring: Scoring) -> Result:
        return predict(model, examples, scoring).result


class Prediction(NamedTuple):
    result: Result
    positions: Tensor  # [n], flat; with static shapes, some have no target
    log_probs: Tensor  # [n, vocabulary]


def predict(model: Any, examples: Examples, scoring: Scoring) -> Prediction:
    positions, fits = _scored_positions(examples, scoring.static_shapes)
    targets = examples.targets.flatten()[positions]
    scored = targets != NO_TARGET
    logits = model(examples.inputs, examples.attention_mask, examples.causal, positions).float()
    log_probs = logits.log_softmax(dim=1)
    losses = functional.nll_loss(log_probs, targets, ignore_index=NO_TARGET, reduction="none")
    # Should a masker far exceed its rate, the run stops rather than lose targets in silence.
    total = losses.sum() if fits is None else torch.where(fits, losses.sum(), torch.nan)
    penalty = scoring.z_loss * (logits.logsumexp(dim=1).square() * scored).sum() if scoring.z_loss else 0.0
    outcome = None
    if scoring.wants_outcome and examples.was_masked is not None and examples.showed_mask is not None:
        outcome = Outcome(
            tokens=targets.clamp(min=0),
            was_masked=examples.was_masked.flatten()[positions],
            showed_mask=examples.showed_mask.flatten()[positions],
            # amax is several times faster than argmax.
            correct=-losses.detach() >= log_probs.detach().amax(dim=1),
            loss=losses.detach(),
        )
    return Prediction(Result(total[None], penalty, outcome), positions, log_probs)


def _scored_positions(examples: Examples, static: bool) -> tuple[Tensor, Tensor | None]:
    """The positions for the head and, if their number was fixed beforehand, whether all targets are among them."""
    scored = (examples.targets != NO_TARGET).flatten()
    if not static:
        return scored.nonzero().flatten(), None
    rows, length = examples.targets.shape
    causal_rows = math.ceil(rows / examples.causal_every) if examples.causal_every else 0
    expected = (examples.density * rows + causal_rows) * length
    # Over eight standard deviations of independent draws, in steps that keep matrices well shaped.
    room = min(len(scored), 128 * math.ceil((1.1 * expected + 8 * math.sqrt(expected) + 1) / 128))
    return (~scored).to(torch.uint8).argsort(stable=True)[:room], scored.sum() <= room
