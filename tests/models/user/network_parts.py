"""A file that a user's model imports."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def sinusoids(length, width):
    angles = torch.arange(length)[:, None] / 100 ** (torch.arange(width // 2) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.project, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        nn.init.constant_(self.output.bias, 0.25)

    def forward(self, hidden: Tensor, seen: Tensor) -> Tensor:
        parts = self.project(F.layer_norm(hidden, hidden.shape[-1:])).unflatten(-1, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT / 4).masked_fill(~seen, -torch.inf).softmax(-1)
        return hidden + self.dropout(self.output((weights @ value).transpose(1, 2).flatten(2)))
