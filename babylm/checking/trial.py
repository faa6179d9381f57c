"""The configured parts, set up on a few rows of random tokens."""

import copy
from functools import cached_property

import torch
from torch import Tensor, nn

from babylm.checking.findings import Fault
from babylm.masking.base import Masker
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.models.base import Architecture, LanguageModel
from babylm.objectives.base import NO_TARGET, Examples, Objective, Scoring, Step
from babylm.objectives.building import build_model
from babylm.seeds import derive_seed, generator
from babylm.tokenization.vocabulary import Vocabulary

ROWS = 4
_LENGTH = 16
# The length of the imagined run in which an objective shows its kinds of step.
_STEPS = 256
_MOST_KINDS = 6


class Trial:
    def __init__(
        self,
        objective: Objective,
        masker: Masker,
        rate: float,
        architecture: Architecture,
        vocabulary: Vocabulary,
        max_seq_len: int,
        seed: int,
    ) -> None:
        # Copies, because the checks change weights and set the masker up for another vocabulary.
        self.objective, self._masker = copy.deepcopy((objective, masker))
        self.vocabulary, self.length = vocabulary, min(_LENGTH, max_seq_len)
        self._rate, self._seed, self._corruption = rate, seed, Corruption(vocabulary)
        self._ordinary = torch.tensor([id_ for id_ in range(vocabulary.size) if id_ not in vocabulary.special_ids])
        self._masker.setup(torch.full((vocabulary.size,), 100), rate)
        self.reseed("weights")
        self.model, own = build_model(self.objective, architecture, vocabulary, max_seq_len)
        self.trained = nn.ModuleDict({"model": self.model, "objective": own})
        self._initial = copy.deepcopy(self.trained.state_dict())

    def reseed(self, *purpose: int | str) -> None:
        torch.default_generator.manual_seed(derive_seed(self._seed, "check", *purpose))

    def reset(self) -> None:
        """Give the weights with which a run starts, in eval mode."""
        self.trained.load_state_dict(self._initial)
        self.trained.eval().zero_grad()
        self.reseed("reset")

    @torch.no_grad()
    def disturb(self) -> None:
        """Weights that start at zero would hide leaks, and hold back the gradients of others."""
        for weight in self.trained.parameters():
            if weight.requires_grad and weight.numel():
                inputs = weight[0].numel() if weight.ndim >= 2 else 1
                weight.add_(torch.randn_like(weight), alpha=min(0.1, 0.5 * inputs**-0.5))

    def tokens(self, rows: int = ROWS) -> Tensor:
        """No token repeats until the vocabulary is used up, so that a small batch has one right answer everywhere."""
        order = torch.from_numpy(generator(self._seed, "check", "tokens").permutation(len(self._ordinary)))
        tokens = self._ordinary[order[torch.arange(rows * self.length) % len(order)]].view(rows, -1)
        tokens[0, 0] = self.vocabulary.bos_id
        return tokens

    def changed(self, tokens: Tensor, where: Tensor) -> Tensor:
        """With another ordinary token wherever `where` is true."""
        following = self._ordinary[torch.searchsorted(self._ordinary, tokens, right=True) % len(self._ordinary)]
        return torch.where(where, following, tokens)

    def examples(self, tokens: Tensor, number: int) -> Examples:
        # A part that draws from torch's generator then repeats itself too.
        self.reseed("step", number)
        noise = Noise(tokens, self._seed, number)
        step = Step(tokens, None, number, _STEPS, self._rate, noise, self._masker, self._corruption)
        return self.objective.examples(step)

    def loss(self, examples: Examples) -> Tensor:
        """What a training step minimises."""
        result, counts = self.objective.loss(self.model, examples, Scoring()), examples.counts().clamp(min=1)
        return (result.losses * torch.tensor(self.objective.weights) / counts).sum() + result.penalty / counts[0]

    @cached_property
    def steps(self) -> list[int]:
        """For each kind of step, the number of the one with most targets."""
        tokens, best = self.tokens(), dict[tuple, tuple[int, int]]()
        for number in range(_STEPS):
            examples = self.examples(tokens, number)
            if count := int((examples.targets != NO_TARGET).sum()):
                kind = _kind(tokens, examples)
                best[kind] = max(best.get(kind, (0, 0)), (count, number))
        if not best:
            raise Fault(f"none of {_STEPS} steps with rows of {self.length} tokens has a target")
        return [number for _, number in best.values()][:_MOST_KINDS]

    @cached_property
    def networks(self) -> list[LanguageModel]:
        """The exported one first."""
        exported = self.objective.exported(self.model)
        others = (part for part in self.model.modules() if isinstance(part, LanguageModel) and part is not exported)
        return [exported, *others]

    @cached_property
    def predictor(self) -> LanguageModel:
        """The network that predicts the targets. In replaced token detection it is not the exported one."""
        examples = self.examples(self.tokens(), self.steps[0])
        for network in self.networks:
            if predictions(network, examples, examples.targets != NO_TARGET).shape[1] >= self.vocabulary.size:
                return network
        return self.networks[0]


@torch.no_grad()
def predictions(network: LanguageModel, examples: Examples, where: Tensor) -> Tensor:
    """The logits [n, classes] at the positions where `where` is true."""
    return network(examples.inputs, examples.attention_mask, examples.causal, where.flatten().nonzero().flatten())


def attention_arguments(objective: Objective, rows: int) -> list[bool | Tensor]:
    """Each form of `causal` that the objective's networks must take."""
    if len(objective.attention) == 1:
        return ["causal" in objective.attention]
    return [True, False, torch.arange(rows) % 2 == 1]


def causal_rows(causal: bool | Tensor, rows: int) -> Tensor:
    return torch.as_tensor(causal).expand(rows)


def _kind(tokens: Tensor, examples: Examples) -> tuple:
    """Steps are of one kind if they agree in attention, in masking, in how far targets lie and in their losses."""
    scored = examples.targets != NO_TARGET
    _, predicting, predicted = (examples.targets[:, :, None] == tokens[:, None, :]).nonzero().unbind(dim=1)
    return (
        frozenset(causal_rows(examples.causal, len(scored)).tolist()),
        None if examples.was_masked is None else frozenset(examples.was_masked[scored].tolist()),
        frozenset((predicted - predicting).tolist()),
        tuple((examples.counts() > 0).tolist()),
    )
