"""N-hot embeddings, after Edman and Fraser (2025): a token's vector also holds one for each token inside it."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.models.modeling_plain import TokenTable
from babylm.models.rotary import Rotary


class NHotEmbedding(nn.Embedding):
    def __init__(self, vocabulary: TokenTable, weight: nn.Parameter) -> None:
        super().__init__(*weight.shape)
        self.weight = weight
        # From zero, so that training starts as it would without them.
        self.parts = nn.Embedding.from_pretrained(torch.zeros_like(weight), freeze=False)
        ids = {piece: n for n, piece in enumerate(vocabulary.pieces) if n not in vocabulary.special_ids}
        lists = []
        for n, piece in enumerate(vocabulary.pieces):
            inside = {piece[start:end] for end in range(len(piece) + 1) for start in range(end)}
            lists.append([n] if n in vocabulary.special_ids else sorted({n, *(ids[x] for x in inside & ids.keys())}))
        self.register_buffer("members", torch.tensor([n for own in lists for n in own]), persistent=False)
        self.register_buffer("starts", torch.tensor([0, *accumulate(map(len, lists[:-1]))]), persistent=False)

    def forward(self, input_ids: Tensor) -> Tensor:
        sums = F.embedding_bag(self.members, self.parts.weight, self.starts, mode="sum")
        return F.embedding(input_ids, self.weight + sums)


class NHot(Rotary):
    def __init__(self, vocabulary: TokenTable, outputs: int, max_seq_len: int, **settings: Any) -> None:
        super().__init__(vocabulary.size, outputs, max_seq_len, **settings)
        self.embedding = NHotEmbedding(vocabulary, self.embedding.weight)
