"""Cross-entropy over the vocabulary, with the head on scored positions only."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from babylm.errors import UserError, require
from babylm.masking.adaptive import Outcome
from babylm.objectives.base import NO_TARGET, Examples, Objective, Result, Scoring
from babylm.objectives.cross_entropy import SummedCrossEntropy

_TAKEN_NAMES = {"loss", "lr", "tokens_per_s"}


@dataclass(frozen=True)
class Scored:
    """The model's output at the n positions that have a target."""

    logits: Tensor  # float32 [n, vocabulary]
    log_probs: Tensor  # float32 [n, vocabulary]
    targets: Tensor  # int64 [n]
    cross_entropy: Tensor  # [n]
    positions: Tensor  # int64 [n], into the flattened rows of `examples`
    examples: Examples
    _hidden: Tensor | None

    @property
    def hidden(self) -> Tensor:
        """[n, width]: what the model's head reads."""
        if self._hidden is None:
            raise UserError(
                "the objective reads hidden states, which this model does not give. Name its last layer `head`."
            )
        return self._hidden


class TokenObjective(Objective):
    """An objective whose targets are tokens. It only has to say what they are."""

    def loss_terms(self, scored: Scored) -> dict[str, Tensor]:
        """Each term's loss at each position, [n]. Their sum is minimised, and each is logged as train/NAME."""
        return {"cross_entropy": scored.cross_entropy}

    def loss(self, model: Any, examples: Examples, scoring: Scoring) -> Result:
        is_plain = type(self).loss_terms is TokenObjective.loss_terms
        in_pieces = getattr(model, "takes_loss_in_pieces", False) and model.training and examples.inputs.is_cpu
        if in_pieces and is_plain and scoring == Scoring() and torch.is_autocast_enabled("cpu"):
            positions, _ = _scored_positions(examples, static=False)
            logits = model(examples.inputs, examples.attention_mask, examples.causal, positions)
            return Result(SummedCrossEntropy.apply(logits, examples.targets.flatten()[positions])[None], 0.0, None)
        return predict(model, examples, scoring, None if is_plain else self.loss_terms).result


class Prediction(NamedTuple):
    result: Result
    positions: Tensor  # [n], flat; with static shapes, some have no target
    log_probs: Tensor  # [n, vocabulary]


def predict(
    model: Any, examples: Examples, scoring: Scoring, loss_terms: Callable[[Scored], dict[str, Tensor]] | None = None
) -> Prediction:
    positions, fits = _scored_positions(examples, scoring.static_shapes)
    targets = examples.targets.flatten()[positions]
    scored = targets != NO_TARGET
    inputs = (examples.inputs, examples.attention_mask, examples.causal, positions)
    logits, hidden = model.with_hidden(*inputs) if loss_terms else (model(*inputs), None)
    logits = logits.float()
    log_probs = logits.log_softmax(dim=1)
    losses = functional.nll_loss(log_probs, targets, ignore_index=NO_TARGET, reduction="none")
    total, terms = losses.sum(), None
    if loss_terms:
        given = loss_terms(Scored(logits, log_probs, targets.clamp(min=0), losses, positions, examples, hidden))
        terms = _summed(given, scored)
        total = torch.stack(list(terms.values())).sum()
    if scoring.teachers:
        divergence = torch.where(scored, scoring.teachers.divergence(examples, positions, logits), 0).sum()
        terms = (terms or {"cross_entropy": total}) | {"teacher_kl": divergence}
        total = scoring.teachers.blend(total, divergence)
    # Should a masker far exceed its rate, the run stops rather than lose targets in silence.
    total = total if fits is None else torch.where(fits, total, torch.nan)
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
    return Prediction(Result(total[None], penalty, outcome, terms), positions, log_probs)


def _summed(terms: dict[str, Tensor], scored: Tensor) -> dict[str, Tensor]:
    require(isinstance(terms, dict) and terms, 'loss_terms should return losses by name, as in {"mine": losses}.')
    for name, losses in terms.items():
        require(name not in _TAKEN_NAMES, f"loss_terms names a term {name!r}, but train/{name} is another figure.")
        require(
            isinstance(losses, Tensor) and losses.shape == scored.shape,
            f"the term {name!r} of loss_terms should hold one loss for each position, [n], and not their mean or "
            "sum: the step divides by the positions of all devices and micro-batches.",
        )
    return {name: torch.where(scored, losses.float(), 0).sum() for name, losses in terms.items()}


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
