"""GPT-BERT as an architecture to train. The network itself is in modeling_gpt_bert.py."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from babylm.models.base import (
    BIDIRECTIONAL,
    CAUSAL,
    REPLACED_LABELS,
    Head,
    LanguageModel,
    check_sizes,
    halved_sizes,
)
from babylm.models.fast_ops import select
from babylm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class GptBert:
    layers: int = 4
    width: int = 128
    heads: int = 2
    feed_forward: int = 384
    dropout: float = 0.1

    def __post_init__(self) -> None:
        check_sizes(
            self.dropout,
            layers=self.layers,
            width=self.width,
            heads=self.heads,
            feed_forward=self.feed_forward,
        )

    @property
    def attention(self) -> frozenset[str]:
        return CAUSAL | BIDIRECTIONAL

    def build(
        self, vocabulary: Vocabulary, max_seq_len: int, *, attention: frozenset[str], head: Head = "tokens"
    ) -> LanguageModel:
        # Importing transformers takes seconds, and a mistake in the settings should be reported sooner.
        from babylm.models import modeling_gpt_bert as modeling

        config = modeling.GptBertConfig(
            vocab_size=vocabulary.size,
            hidden_size=self.width,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            intermediate_size=self.feed_forward,
            dropout=self.dropout,
            is_decoder=attention == CAUSAL,
            bos_token_id=vocabulary.bos_id,
            eos_token_id=vocabulary.eos_id,
            pad_token_id=vocabulary.pad_id,
        )
        if head == "replaced":
            config.id2label = dict(REPLACED_LABELS)
            config.label2id = {label: index for index, label in REPLACED_LABELS.items()}
            return _GptBertLanguageModel(modeling.GptBertForTokenClassification(config))
        model_class = modeling.GptBertForCausalLM if attention == CAUSAL else modeling.GptBertForMaskedLM
        return _GptBertLanguageModel(model_class(config))

    def shrunk(self) -> "GptBert":
        sizes = halved_sizes(self.layers, self.width, self.heads, self.feed_forward)
        return GptBert(**sizes, dropout=self.dropout)


def _body(model: Any, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor) -> Tensor:
    return model.encode(model.embedding(input_ids), attention_mask, causal)[-1]


class _GptBertLanguageModel(LanguageModel):
    _compiled: Callable[..., Tensor] | None = None

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        positions: Tensor | None,
    ) -> Tensor:
        body = self.pretrained.model
        if self.training and self._compiled is not None:
            if not isinstance(causal, Tensor):
                # As a tensor, one graph serves both kinds of attention.
                causal = torch.full(input_ids.shape[:1], causal, device=input_ids.device)
            hidden = select(self._compiled(body, input_ids, attention_mask, causal), positions)
        elif positions is not None and 2 * len(positions) < input_ids.numel():
            hidden = body.encode(body.embedding(input_ids), attention_mask, causal, only=positions)[-1]
        else:
            hidden = select(_body(body, input_ids, attention_mask, causal), positions)
        return self.pretrained.predict(hidden.flatten(0, -2))

    def compile_body(self) -> None:
        self._compiled = torch.compile(_body, dynamic=False)
