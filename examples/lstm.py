"""An LSTM language model in plain PyTorch.

PYTHONPATH=examples python -m babylm.train --config-dir examples/conf model=lstm objective=clm
"""

from torch import Tensor, nn


class Lstm(nn.Module):
    def __init__(self, vocab_size: int, width: int = 256, layers: int = 2, dropout: float = 0.1) -> None:
        """`vocab_size` comes from the tokenizer, and the others from the config."""
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0)
        self.dropout = nn.Dropout(dropout)
        # Under this name, its input counts as the hidden state, and it runs on the scored positions only.
        self.head = nn.Linear(width, vocab_size)
        self.head.weight = self.embedding.weight
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, input_ids: Tensor) -> Tensor:
        """Token ids [rows, length] to logits [rows, length, vocab_size]."""
        states, _ = self.lstm(self.dropout(self.embedding(input_ids)))
        return self.head(self.dropout(states))
