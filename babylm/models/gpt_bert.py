"""GPT-BERT as an architecture to train. The network itself is in modeling_gpt_bert.py."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from babylm.errors import require
from babylm.models.adapter import stacked, whole_pass
from babylm.models.base import (
    BIDIRECTIONAL,
    CAUSAL,
    REPLACED_LABELS,
    Head,
    LanguageModel,
    check_sizes,
    halved_sizes,
    has_hooks,
    is_altered,
)
from babylm.models.fast_ops import select
from babylm.models.inputs import Inputs, States, pairs_within
from babylm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class GptBert:
    """A subclass replaces a block of the network by naming its own class for it."""

    attention_block: ClassVar[type[nn.Module] | None] = None
    feed_forward_block: ClassVar[type[nn.Module] | None] = None
    head_block: ClassVar[type[nn.Module] | None] = None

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

        config: Any = modeling.GptBertConfig(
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
        blocks = {"attention": self.attention_block, "feed_forward": self.feed_forward_block, "head": self.head_block}
        if any(blocks.values()):
            config.own_classes = {role: block for role, block in blocks.items() if block}
        if head == "replaced":
            config.id2label = dict(REPLACED_LABELS)
            config.label2id = {label: index for index, label in REPLACED_LABELS.items()}
            return GptBertLanguageModel(modeling.GptBertForTokenClassification(config))
        model_class = modeling.GptBertForCausalLM if attention == CAUSAL else modeling.GptBertForMaskedLM
        return GptBertLanguageModel(model_class(config))

    def shrunk(self) -> "GptBert":
        sizes = halved_sizes(self.layers, self.width, self.heads, self.feed_forward)
        return replace(self, **sizes)


def _body(model: Any, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor) -> Tensor:
    return model(input_ids, attention_mask, causal=causal).last_hidden_state


class GptBertLanguageModel(LanguageModel):
    _compiled: Callable[..., Tensor] | None = None

    @property
    def width(self) -> int | None:
        return self.pretrained.config.hidden_size

    @property
    def masks_documents(self) -> bool:
        # A user's block may look at its neighbours in ways that know no mask.
        return not is_altered(self)

    def encode(self, inputs: Inputs) -> States:
        input_ids, attention_mask, causal, positions, documents, *_ = inputs
        model, body = self.pretrained, self.pretrained.model
        if documents is not None:
            attention_mask = pairs_within(documents, attention_mask)[:, None]
        if not _is_stock(model.forward):
            return self._through_forward(inputs._replace(attention_mask=attention_mask))
        if inputs.wants_layers:
            output = body(input_ids, attention_mask, causal=causal, output_hidden_states=True)
            vectors = select(output.last_hidden_state, positions).flatten(0, -2)
            return States(vectors, None, stacked(output.hidden_states, positions))
        if self.training and self._compiled is not None:
            if not isinstance(causal, Tensor):
                # As a tensor, one graph serves both kinds of attention.
                causal = torch.full(input_ids.shape[:1], causal, device=input_ids.device)
            states = self._compiled(body, input_ids, attention_mask, causal)
        elif positions is not None and 2 * len(positions) < input_ids.numel() and not is_altered(body):
            # Not for a user's block, which may look at a position's neighbours.
            states = body.encode(body.embedding(input_ids), attention_mask, causal, only=positions)[-1]
            positions = None
        else:
            states = _body(body, input_ids, attention_mask, causal)
        return States(select(states, positions).flatten(0, -2))

    def predict(self, vectors: Tensor) -> Tensor:
        return self.pretrained.predict(vectors)

    def _through_forward(self, inputs: Inputs) -> States:
        from babylm.models.modeling_gpt_bert import GptBertForCausalLM

        causal, is_causal = inputs.causal, isinstance(self.pretrained, GptBertForCausalLM)
        require(
            (causal == is_causal).all() if isinstance(causal, Tensor) else causal == is_causal,
            f"{type(self.pretrained).__name__} has a forward of its own, which gives only "
            f"{'causal' if is_causal else 'bidirectional'} attention. Choose another objective, or override predict "
            "or a block instead.",
        )
        return whole_pass(
            self.pretrained, self.pretrained.model, inputs, input_ids=inputs.ids, attention_mask=inputs.attention_mask
        )

    def compile_body(self) -> None:
        from babylm.models import layerwise

        body, run_layer = self.pretrained.model, torch.compile(layerwise.layer, dynamic=False)
        if _is_stock(body.forward) and _is_stock(body.encode) and not (has_hooks(body) or body.gradient_checkpointing):
            self._compiled = lambda body, *inputs: layerwise.encode(body, run_layer, *inputs)
        else:
            # Going layer by layer would pass by what the user has changed.
            self._compiled = torch.compile(_body, dynamic=False)


def _is_stock(method: Any) -> bool:
    # By its globals, because functools.wraps gives an override the module of what it replaces.
    return getattr(method, "__globals__", {}).get("__name__") == "babylm.models.modeling_gpt_bert"
