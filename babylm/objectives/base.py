"""The interface of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from babylm.errors import require
from babylm.masking.adaptive import Outcome
from babylm.masking.base import Masker
from babylm.masking.corruption import Corruption, Masked
from babylm.masking.noise import Noise
from babylm.models.base import Architecture, LanguageModel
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

    def mask(self, spare_first: bool = False) -> Masked:
        masker = self.masker if self.word_starts is None else self.masker.for_rows(self.word_starts)
        return self.corruption.apply(masker, self.tokens, self.rate, self.noise, spare_first)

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
    # A compiled step sets these two for each micro-batch.
    causal_rows: int | None = None  # how many are causal, once they come first
    room: int | None = None  # the number of positions that the head runs on, if it is fixed beforehand

    def each(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: Any = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **changed)

    def rows(self, start: int, stop: int) -> Self:
        return self.each(lambda values: values[start:stop])

    def for_model(self, positions: Tensor | None) -> Inputs:
        return Inputs(self.inputs, self.attention_mask, self.causal, positions, causal_rows=self.causal_rows)

    def counts(self) -> Tensor:
        """The number of scored positions for each of the objective's losses."""
        return (self.targets != NO_TARGET).sum()[None]


@dataclass(frozen=True)
class Scoring:
    z_loss: float = 0.0
    wants_outcome: bool = False
    teachers: "Teaching | None" = None
    # `cross_entropy.head_and_loss`, in a run that compiles it.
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


class Objective(ABC):
    attention: ClassVar[frozenset[str]]  # "causal", "bidirectional" or both
    scorer: ClassVar[str]  # the evaluation backend that suits its models
    uses_masking: ClassVar[bool]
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
