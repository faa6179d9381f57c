"""Small networks of a user's own, sound and with one planted fault each. An export carries this file."""

import torch
from torch import nn


class Sound(nn.Module):
    """Each position reads its own token and the mean of those up to it."""

    def __init__(self, vocab_size):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, 32)
        self.mix = nn.Linear(32, 32)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(32, vocab_size)

    def forward(self, input_ids):
        return self.head(self.dropout(self.states(self.embedding(input_ids))))

    def states(self, embedded):
        return embedded + self.mix(embedded.cumsum(1) / torch.arange(1, embedded.shape[1] + 1)[:, None])


class PeeksBehindAZeroGate(Sound):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.gate = nn.Parameter(torch.zeros(32))

    def states(self, embedded):
        return super().states(embedded) + self.gate * nn.functional.pad(embedded[:, 1:], (0, 0, 0, 1))


class PeeksAndRulesATokenOut(PeeksBehindAZeroGate):
    def forward(self, input_ids):
        return super().forward(input_ids).index_fill(2, torch.tensor([0]), -1e9)


class PeeksInTraining(Sound):
    def states(self, embedded):
        return super().states(embedded - embedded.mean(1, keepdim=True) if self.training else embedded)


class MixesRows(Sound):
    def states(self, embedded):
        return super().states(embedded.cumsum(0))


class ReadsPadding(Sound):
    attention_kind = "bidirectional"

    def forward(self, input_ids, attention_mask=None):
        embedded = self.embedding(input_ids)
        return self.head(self.states(embedded) + embedded.mean(1, keepdim=True))


class HasASpareLayer(Sound):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.spare = nn.Linear(2, 2)


class StartsAtZero(Sound):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        nn.init.zeros_(self.head.weight)


class KeepsUnsavedNoise(Sound):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.offset = torch.randn(32)

    def states(self, embedded):
        return super().states(embedded) + self.offset
