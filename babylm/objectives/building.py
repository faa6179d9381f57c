"""Builds everything that an objective trains."""

from torch import nn

from babylm.errors import require
from babylm.models.base import Architecture
from babylm.objectives.base import Objective
from babylm.tokenization.vocabulary import Vocabulary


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
