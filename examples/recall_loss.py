"""A loss: besides predicting the next token, each position's state has to recall the token that it read."""

from torch import Tensor, nn
from torch.nn import functional as F

from babylm.objectives.clm import Clm
from babylm.objectives.prediction import Scored
from babylm.tokenization.vocabulary import Vocabulary


class Recall(Clm):
    def __init__(self, weight: float) -> None:
        self.weight = weight

    def make_parameters(self, width: int, vocabulary: Vocabulary) -> None:
        self.reader = nn.Linear(width, vocabulary.size)

    def loss_terms(self, scored: Scored) -> dict[str, Tensor]:
        read = scored.examples.inputs.flatten()[scored.positions]
        recall = F.cross_entropy(self.reader(scored.hidden), read, reduction="none")
        return {"cross_entropy": scored.cross_entropy, "recall": self.weight * recall}
