"""Cross-entropy over the vocabulary, with the head on scored positions only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from babylm.errors import UserError, require
from babylm.masking.adaptive import Outcome
from babylm.models.base import LanguageModel
from babylm.models.inputs import States
from babylm.objectives.base import NO_TARGET, Examples, Objective, Result, Scoring

# Two fast forms of cross-entropy: one for a compiler, and one for bfloat16 on a CPU without it.

_CACHED_LOGITS = 2**18


def head_and_loss(head: Callable[[States], Tensor], states: States, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each position's cross-entropy, its log-sum-exp, and whether no logit is above the target's.

    Compiled as one, these keep no float32 copy of the logits. A position without a target has a meaningless loss.
    """
    logits = head(states).float()
    largest = logits.detach().amax(dim=1)
    log_sums = (logits - largest[:, None]).exp().sum(dim=1).log() + largest
    # The gradient of a gather would be a pass of its own.
    is_target = torch.arange(logits.shape[1], device=logits.device, dtype=torch.int32) == targets[:, None].int()
    wanted = torch.where(is_target, logits, 0).sum(dim=1)
    return log_sums - wanted, log_sums, wanted.detach() >= largest


class SummedCrossEntropy(torch.autograd.Function):
    """Takes a few rows at a time, so that their float32 copies stay in the cache. All targets [n] are real."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        rows, ctx.gradient = max(1, _CACHED_LOGITS // logits.shape[1]), torch.empty_like(logits)
        losses = []
        for part, wanted, gradient in zip(
            *(x.split(rows) for x in (logits, targets[:, None], ctx.gradient)), strict=True
        ):
            part = part.float()
            shares = part.softmax(dim=1)
            # From the largest share, since the target's own may round to zero.
            losses.append(part.amax(dim=1) - shares.amax(dim=1).log() - part.gather(1, wanted)[:, 0])
            gradient.copy_(shares.scatter_(1, wanted, shares.gather(1, wanted) - 1))
        return torch.cat(losses).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.gradient.mul_(float(scale))
        del ctx.gradient
        return gradient, None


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
    _layers: Tensor | None
    _model: Any

    def at(self, values: Tensor) -> Tensor:
        """A tensor by row, [rows], or by token, [rows, length, ...], at these positions: [n, ...]."""
        length = self.examples.inputs.shape[1]
        return values[self.positions // length] if values.dim() == 1 else values.flatten(0, 1)[self.positions]

    @property
    def attached(self) -> dict[str, Tensor]:
        return {name: self.at(values) for name, values in self.examples.attached.items()}

    @property
    def embedding(self) -> nn.Module:
        """The model's table of token vectors."""
        table = self._model.pretrained.get_input_embeddings() if isinstance(self._model, LanguageModel) else None
        if table is None:
            raise UserError("the objective reads the embedding, and this model has no nn.Embedding of its vocabulary.")
        return table

    @property
    def layers(self) -> Sequence[Tensor]:
        """The input of the first layer and the output of each, in every loop. Each is [rows, length, width]."""
        if self._layers is None:
            raise UserError("the objective reads layers, which needs reads_layers = True and a model that shows them.")
        return self._layers.unflatten(0, self.examples.inputs.shape).unbind(dim=2)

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

    reads_layers: ClassVar[bool] = False

    def loss_terms(self, scored: Scored) -> dict[str, Tensor]:
        """Each term's loss at each position, [n]. Their sum is minimised, and each is logged as train/NAME."""
        return {"cross_entropy": scored.cross_entropy}

    def loss(self, model: Any, examples: Examples, scoring: Scoring) -> Result:
        if type(self).loss_terms is not TokenObjective.loss_terms:
            return predict(model, examples, scoring, self).result
        if scoring.compiled and not scoring.teachers and isinstance(model, LanguageModel):
            positions, targets = _scored_positions(examples)
            states = model.hidden(examples.for_model(positions))
            losses, log_sums, correct = scoring.compiled(model.head, states, targets)
            losses = torch.where(targets != NO_TARGET, losses, 0)
            outcome = _outcome(examples, positions, losses, correct) if scoring.wants_outcome else None
            return Result(losses.sum()[None], _z_loss(scoring, log_sums, targets) if scoring.z_loss else 0.0, outcome)
        in_pieces = isinstance(model, LanguageModel) and model.training and examples.inputs.is_cpu
        if in_pieces and scoring == Scoring() and examples.room is None and torch.is_autocast_enabled("cpu"):
            positions, targets = _scored_positions(examples)
            logits = model.head(model.hidden(examples.for_model(positions)))
            return Result(SummedCrossEntropy.apply(logits, targets)[None], 0.0, None)
        return predict(model, examples, scoring).result


class Prediction(NamedTuple):
    result: Result
    positions: Tensor  # [n], flat; with `examples.room`, some have no target
    log_probs: Tensor  # [n, vocabulary]


def predict(model: Any, examples: Examples, scoring: Scoring, objective: TokenObjective | None = None) -> Prediction:
    """The general way, which keeps the logits for whoever needs them. `objective` gives the terms of the loss."""
    positions, targets = _scored_positions(examples)
    scored = targets != NO_TARGET
    layers = None
    if isinstance(model, LanguageModel):
        if objective and objective.reads_layers:
            *whole, layers = model.hidden(examples.for_model(None)._replace(wants_layers=True))
            states = States(*(None if values is None else values[positions] for values in whole))
        else:
            states = model.hidden(examples.for_model(positions))
        logits, hidden = model.head(states).float(), states.vectors
    else:  # an objective's own `build` may have wrapped it
        logits, hidden = model(examples.inputs, examples.attention_mask, examples.causal, positions).float(), None
    log_probs = logits.log_softmax(dim=1)
    losses = functional.nll_loss(log_probs, targets, ignore_index=NO_TARGET, reduction="none")
    total, terms = losses.sum(), None
    if objective:
        found = Scored(logits, log_probs, targets.clamp(min=0), losses, positions, examples, hidden, layers, model)
        terms = _summed(objective.loss_terms(found), scored, f"{type(objective).__name__}.loss_terms")
        total = torch.stack(list(terms.values())).sum()
    if scoring.teachers:
        divergence = torch.where(scored, scoring.teachers.divergence(examples, positions, logits), 0).sum()
        terms = (terms or {"cross_entropy": total}) | {"teacher_kl": divergence}
        total = scoring.teachers.blend(total, divergence)
    penalty = _z_loss(scoring, logits.logsumexp(dim=1), targets) if scoring.z_loss else 0.0
    outcome = None
    if scoring.wants_outcome:
        # amax is several times faster than argmax.
        outcome = _outcome(examples, positions, losses, -losses.detach() >= log_probs.detach().amax(dim=1))
    return Prediction(Result(total[None], penalty, outcome, terms), positions, log_probs)


def _z_loss(scoring: Scoring, log_sums: Tensor, targets: Tensor) -> Tensor:
    return scoring.z_loss * (log_sums.square() * (targets != NO_TARGET)).sum()


def _outcome(examples: Examples, positions: Tensor, losses: Tensor, correct: Tensor) -> Outcome | None:
    if examples.was_masked is None or examples.showed_mask is None:
        return None
    targets, was_masked, showed_mask = (
        values.flatten()[positions] for values in (examples.targets, examples.was_masked, examples.showed_mask)
    )
    return Outcome(targets.clamp(min=0), was_masked, showed_mask, correct, losses.detach())


def _summed(terms: dict[str, Tensor], scored: Tensor, method: str) -> dict[str, Tensor]:
    require(isinstance(terms, dict) and terms, f'{method} should return losses by name, as in {{"mine": losses}}.')
    for name, losses in terms.items():
        require(name not in _TAKEN_NAMES, f"{method} names a term {name!r}, but train/{name} is another metric.")
        require(
            isinstance(losses, Tensor) and losses.shape == scored.shape,
            f"the term {name!r} of {method} should hold one loss for each position, [n], and not their mean or "
            "sum: the step divides by the positions of all devices and micro-batches.",
        )
    return {name: torch.where(scored, losses.float(), 0).sum() for name, losses in terms.items()}


def _scored_positions(examples: Examples) -> tuple[Tensor, Tensor]:
    """The flat positions for the head, and their targets. Positions without a target fill up a fixed room."""
    targets = examples.targets.flatten()
    if examples.room is None:
        positions = (targets != NO_TARGET).nonzero().flatten()
    elif examples.room == len(targets):
        positions = torch.arange(len(targets), device=targets.device)
    else:
        positions = (targets == NO_TARGET).to(torch.uint8).argsort(stable=True)[: examples.room]
    return positions, targets[positions]
