"""A user's plain modules."""

import network_parts
import torch
from network_parts import Block
from torch import Tensor, nn


class Transformer(nn.Module):
    """Both attentions, absolute positions, tied weights, and a buffer of each kind."""

    attention_kind = "both"

    def __init__(self, vocab_size, outputs, max_seq_len, layers=2, width=32, heads=2, feed_forward=0, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.register_buffer("places", network_parts.sinusoids(max_seq_len, width), persistent=False)
        self.register_buffer("offset", torch.randn(width))
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.head = nn.Linear(width, outputs)
        if outputs == vocab_size:
            self.head.weight = self.embedding.weight

    def forward(self, input_ids, attention_mask, causal: Tensor):
        length = input_ids.shape[1]
        later = torch.ones(length, length, dtype=torch.bool, device=input_ids.device).triu(1)
        seen = attention_mask[:, None, None, :] & ~(later & causal[:, None, None, None])
        hidden = self.embedding(input_ids) + 0.1 * (self.places[:length] + self.offset)
        for block in self.blocks:
            hidden = block(hidden, seen)
        return self.head(hidden)


class OneKindAtATime(Transformer):
    def forward(self, input_ids, attention_mask, causal):
        assert isinstance(causal, bool)
        return super().forward(input_ids, attention_mask, torch.full(input_ids.shape[:1], causal))


class Bigram(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.table = nn.Embedding(vocab_size, vocab_size)

    def forward(self, input_ids):
        return self.table(input_ids)


class Echo(nn.Module):
    """Adds earlier logits after its head, by a share that starts at zero."""

    def __init__(self, vocab_size):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocab_size, 8), nn.Linear(8, vocab_size)
        self.share = nn.Parameter(torch.zeros(()))

    def forward(self, input_ids):
        logits = self.head(self.embedding(input_ids))
        return logits + self.share * logits.cumsum(1)


class Unsaved(Bigram):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.register_buffer("noise", torch.randn(vocab_size), persistent=False)
        self.share = nn.Parameter(torch.zeros(()))

    def forward(self, input_ids):
        return self.table(input_ids) + self.share * self.noise
