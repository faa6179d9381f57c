"""GPT-BERT with another feed-forward block.

PYTHONPATH=examples python -m babylm.train model._target_=squared_relu.SquaredReluGptBert
"""

from torch import Tensor
from torch.nn import functional as F

from babylm.models.gpt_bert import GptBert
from babylm.models.modeling_gpt_bert import FeedForward


class SquaredRelu(FeedForward):
    def forward(self, hidden: Tensor) -> Tensor:
        value, gate = self.up(F.layer_norm(hidden, hidden.shape[-1:])).chunk(2, dim=-1)
        return self.dropout(self.down(value * F.relu(gate).square()))


class SquaredReluGptBert(GptBert):
    feed_forward_block = SquaredRelu
