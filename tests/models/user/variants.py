"""A user's subclasses of built-in networks, in one file with code that an export has no use for."""

import torch
from torch.nn import functional as F
from transformers import GPT2LMHeadModel

from babylm.errors import require
from babylm.models import modeling_gpt_bert
from babylm.models.gpt_bert import GptBert
from babylm.models.modeling_gpt_bert import FeedForward, GptBertForCausalLM
from babylm.models.native import Native

FACTORS = {}
FACTORS["sharp"] = 4


class SharpLM(GptBertForCausalLM):
    def predict(self, hidden):
        return FACTORS["sharp"] * super().predict(hidden)


class SummingLM(GptBertForCausalLM):
    def predict(self, hidden):
        return super().predict(hidden.cumsum(-2))


class LateLM(GptBertForCausalLM):
    """Differs from GPT-BERT only further into a row than the scorer's probe reaches."""

    def forward(self, input_ids=None, attention_mask=None, position_ids=None, **kwargs):
        output = super().forward(input_ids, attention_mask, position_ids=position_ids, **kwargs)
        if input_ids.shape[1] > 14:
            output.logits = output.logits * (1 + (torch.arange(output.logits.shape[1]) >= 14))[:, None]
        return output


class Widened(FeedForward):
    def __init__(self, config):
        super().__init__(config)
        require(config.hidden_size > 1, "too narrow")
        self.register_buffer("ramp", torch.linspace(0.5, 2, config.hidden_size), persistent=False)

    def forward(self, hidden):
        return super().forward(hidden * self.ramp)


class ShiftedLM(modeling_gpt_bert.GptBertForMaskedLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.layers[-1].feed_forward = Widened(config)

    def predict(self, hidden):
        return super().predict(hidden) + 1


class Neighbourly(FeedForward):
    def forward(self, hidden):
        return super().forward(hidden + F.pad(hidden, (0, 0, 1, -1)))


class WarmLM(GPT2LMHeadModel):
    def forward(self, input_ids=None, attention_mask=None, **kwargs):
        output = super().forward(input_ids, attention_mask=attention_mask, **kwargs)
        output.logits = output.logits / 2
        return output


def swapping(base, network):
    class Swapping(base):
        def build(self, *args, **kwargs):
            model = super().build(*args, **kwargs)
            model.pretrained = network(model.pretrained.config)
            return model

    return Swapping


Sharp, Late, Shifted = (swapping(GptBert, network) for network in (SharpLM, LateLM, ShiftedLM))
Summing, WarmGpt2 = swapping(GptBert, SummingLM), swapping(Native, WarmLM)


class TokenShift(GptBert):
    feed_forward_block = Neighbourly
