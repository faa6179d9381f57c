"""The interface of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from babylm.errors import require
from babylm.masking.adaptive import Outcome
from babylm.masking.base import Masker, Rate
from babylm.masking.corruption import BERT_SHARES, Corruption, Masked, check_attached
from babylm.masking.noise import Noise
from babylm.models.base import Architecture, LanguageModel
from babylm.models.heads import KIND_OF_BACKEND
from babylm.models.inputs import Inputs
from babylm.tokenization.vocabulary import Vocabulary

NO_TARGET = -100


@dataclass(frozen=True)
class Step:
    """The rows of one optimizer step over all ranks, and the means to mask them."""

    tokens: Tensor  # int64 [rows, length]
    attention_mask: Tensor | None  # bool [rows, length]; None without padding
    number: int  # from 0
    total: int
    rate: float
    noise: Noise
    masker: Masker
    corruption: Corruption
    documents: Tensor | None = None  # int64 [rows, length], rising at each start token; None if none are marked
    word_starts: Tensor | None = None  # bool [rows, length]
    highest_rate: float = 0.0  # of the whole run
    shares: tuple[float, float] = BERT_SHARES  # the objective's `corruption`
    # The rate of each call of `mask`, so that the logs and the card tell what was really done.
    rates_used: list[Rate] = field(default_factory=list)

    def mask(self, spare_first: bool = False, rates: Tensor | None = None) -> Masked:
        """Let the masker choose, at the run's rate or at each row's own, and corrupt what it chose."""
        masker = self.masker if self.word_starts is None else self.masker.for_rows(self.word_starts)
        self.rates_used.append(rate := self.rate if rates is None else rates.view(-1, 1))
        return self.corruption.apply(masker, self.tokens, rate, self.noise, spare_first, self.shares)

    def tokens_or_no_target(self) -> Tensor:
        tokens = self.tokens
        if self.documents is not None:
            tokens = tokens.masked_fill(self.documents.diff(dim=1, prepend=self.documents[:, :1] - 1) > 0, NO_TARGET)
        return tokens if self.attention_mask is None else tokens.masked_fill(~self.attention_mask, NO_TARGET)


@dataclass(frozen=True)
class Examples:
    """A step as the model gets it. Every tensor has one entry a row along its first dimension."""

    inputs: Tensor  # int64 [rows, length]
    attention_mask: Tensor | None
    causal: bool | Tensor  # for all rows, or bool [rows]
    targets: Tensor  # int64 [rows, length], at the positions that predict them; NO_TARGET elsewhere
    # About what share of the positions has a target, at most. A compiled step reserves room for so many.
    density: float = 1.0
    dense_when_causal: bool = False  # a causal row has a target at every position, whatever `density` says
    # These are None if nothing is masked. The first two are aligned with the targets.
    was_masked: Tensor | None = None
    showed_mask: Tensor | None = None
    maskable: Tensor | None = None
    # By row, [rows], or by token, [rows, length, ...]. They reach the loss, and a network that names them.
    attached: Mapping[str, Tensor] = field(default_factory=dict, kw_only=True)
    # The positions by whose number the loss is divided, if those are not the targets'.
    counted: Tensor | None = field(default=None, kw_only=True)
    # A compiled step sets these two for each micro-batch.
    causal_rows: int | None = None  # how many are causal, once they come first
    room: int | None = None  # the number of positions that the head runs on, if it is fixed beforehand

    def attach(self, **tensors: Tensor) -> Self:
        return replace(self, attached={**self.attached, **tensors})

    def each(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        changed: Any = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **changed, attached={name: change(value) for name, value in self.attached.items()})

    def rows(self, start: int, stop: int) -> Self:
        return self.each(lambda values: values[start:stop])

    def for_model(self, positions: Tensor | None) -> Inputs:
        return Inputs(self.inputs, self.attention_mask, self.causal, positions, None, self.causal_rows, self.attached)

    def counts(self) -> Tensor:
        """What each of the objective's losses is divided by."""
        return (self.targets != NO_TARGET if self.counted is None else self.counted).sum()[None]


@dataclass(frozen=True)
class Scoring:
    z_loss: float = 0.0
    wants_outcome: bool = False
    teachers: "Teaching | None" = None
    # `prediction.head_and_loss`, in a run that compiles it.
    compiled: Callable[..., Any] | None = None


class Teaching(Protocol):
    def blend(self, own: Tensor, divergence: Tensor) -> Tensor:
        """The loss to minimise, from the objective's own and the divergence from the teachers."""

    def divergence(self, examples: Examples, positions: Tensor, logits: Tensor) -> Tensor:
        """[n], for the student's `logits` at the flat `positions`."""


class Result(NamedTuple):
    losses: Tensor  # [terms], each summed over its scored positions
    penalty: Tensor | float  # summed over the first term's positions; optimised but not reported
    outcome: Outcome | None
    # Parts of the first loss, summed like it, that are logged by name.
    terms: Mapping[str, Tensor] | None = None


class ScoringRule(ABC):
    """An objective's own way of scoring text. A subclass is a dataclass, so that an export can record its fields."""

    # The built-in scorer whose head and special tokens it uses.
    backend: ClassVar[str] = "mlm"

    @abstractmethod
    def log_probs(self, model: Any, input_ids: Tensor, scored: Tensor, mask_id: int) -> Tensor:
        """[rows, length]: a score for each token at which `scored` is true. `model` is the export. No row is padded."""

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value}' for key, value in vars(self).items())})"


class Objective(ABC):
    attention: ClassVar[frozenset[str]]  # "causal", "bidirectional" or both
    scorer: str | ScoringRule  # the evaluation backend that suits its models, or its own rule
    uses_masking: ClassVar[bool]
    # The shares of the chosen tokens that become the mask, and a random token. The rest stay.
    corruption: tuple[float, float] = BERT_SHARES
    # The loss is a mean over the "targets", the "maskable" positions, or all "tokens" that are not padding.
    denominator: str = "targets"
    draws_rates: ClassVar[bool] = False  # whether it masks at rates of its own, and not at masking.mask_ratio
    # The names of its losses in validation. The built-in names keep their meaning: see validation.py.
    metrics: ClassVar[tuple[str, ...]] = ("valid/masked_loss",)
    # Their weights in training.
    weights: tuple[float, ...] = (1.0,)

    @abstractmethod
    def examples(self, step: Step) -> Examples: ...

    @abstractmethod
    def loss(self, model: Any, examples: Examples, scoring: Scoring) -> Result:
        """`model` is what `build` returned, and `examples` are some rows of a step."""

    def validators(self) -> Sequence["Objective"]:
        """The objectives whose `metrics` are further validation metrics."""
        return [self]

    def build(self, architecture: Architecture, vocabulary: Vocabulary, max_seq_len: int) -> nn.Module:
        """Everything that is trained."""
        return architecture.build(vocabulary, max_seq_len, attention=self.attention)

    def make_parameters(self, width: int, vocabulary: Vocabulary) -> None:  # noqa: B027
        """Set the modules that the loss needs as attributes. They are trained and saved, but not exported."""

    def exported(self, model: Any) -> LanguageModel:
        """The part of `build`'s result that users get."""
        return model

    def idle_settings(self, batch_size: int, total_steps: int) -> list[str]:
        """Sentences about settings that cannot take their full effect in such a run."""
        return []


def backend_of(objective: Objective) -> str:
    scorer = objective.scorer
    backend = scorer.backend if isinstance(scorer, ScoringRule) else scorer
    require(
        isinstance(backend, str) and backend in KIND_OF_BACKEND,
        f"{type(objective).__name__} has the scorer {backend!r}, which does not exist. Choose from "
        f"{', '.join(KIND_OF_BACKEND)}, or give an instance of a ScoringRule.",
    )
    return backend


def examples_of(objective: Objective, step: Step) -> Examples:
    """With the objective's own corruption and denominator. Training, validation and the checks all come here."""
    name, shares = type(objective).__name__, objective.corruption
    require(
        len(shares) == 2 and min(shares) >= 0 and sum(shares) <= 1,
        f"{name}.corruption is {shares}. Give two shares that sum to 1 at most: of masks, and of random tokens.",
    )
    examples = objective.examples(replace(step, shares=shares))
    check_attached(examples.attached, examples.inputs, objective)
    if objective.denominator == "targets":
        return examples
    real = (
        torch.ones_like(examples.inputs, dtype=torch.bool)
        if examples.attention_mask is None
        else examples.attention_mask
    )
    counted = {"tokens": real, "maskable": examples.maskable}.get(objective.denominator)
    require(
        counted is not None,
        f'{name}.denominator is {objective.denominator!r}. Choose "targets", "tokens" or, with masks, "maskable".',
    )
    return replace(examples, counted=counted)


def shift_left(values: Tensor, steps: int, fill: int | bool) -> Tensor:
    """Put what is at position i + `steps` at position i."""
    kept = values[:, steps:]
    return torch.cat([kept, values.new_full((len(values), values.shape[1] - kept.shape[1]), fill)], dim=1)


# Builds everything that an objective trains.


def build_model(
    objective: Objective, architecture: Architecture, vocabulary: Vocabulary, max_seq_len: int
) -> tuple[nn.Module, nn.Module]:
    """The model, and a module that holds the objective's own trainable attributes."""
    model = objective.build(architecture, vocabulary, max_seq_len)
    if type(objective).make_parameters is not Objective.make_parameters:
        width = objective.exported(model).width
        require(width, "the objective needs the width of hidden states, which this model does not give.")
        objective.make_parameters(width or 0, vocabulary)
    own = nn.Module()
    for name, value in vars(objective).items():
        weights = value.parameters() if isinstance(value, nn.Module) else [value]
        if any(isinstance(weight, nn.Parameter) and weight.requires_grad for weight in weights):
            setattr(own, name, value)
    return model, own
