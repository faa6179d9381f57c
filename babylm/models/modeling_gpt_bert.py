"""GPT-BERT (Charpentier and Samuel 2024) for transformers 4.51 and 5.

Every export carries this file, so it imports nothing from babylm.
"""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import DynamicCache, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import (
    BaseModelOutput,
    CausalLMOutputWithPast,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)

from .fast_ops import BucketLookup, Dropout, WeightedSums, eager_on_cpu, select
from .hf_ops import as_asked, cached, masked_output, pooled, seen_keys, sequence_loss, token_loss

_EPSILON = 1e-5
_EXACT, _FARTHEST, _BUCKETS = 16, 511, 63


class GptBertConfig(PretrainedConfig):
    """`is_decoder` makes the headless model and the classifiers causal. The language heads ignore it."""

    model_type = "babylm_gpt_bert"
    # Replacements for the blocks "attention", "feed_forward" and "head".
    own_classes: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        vocab_size: int = 4096,
        hidden_size: int = 128,
        num_hidden_layers: int = 4,
        num_attention_heads: int = 2,
        intermediate_size: int = 384,
        dropout: float = 0.1,
        is_decoder: bool = False,
        **kwargs: Any,
    ) -> None:
        # The head reads the embedding matrix itself, so transformers has nothing to tie.
        kwargs["tie_word_embeddings"] = False
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.num_hidden_layers = num_hidden_layers
        self.num_attention_heads = num_attention_heads
        self.intermediate_size = intermediate_size
        self.dropout = dropout
        self.is_decoder = is_decoder

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "own_classes"}


def _norm(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:], eps=_EPSILON)


def _call(block: nn.Module, *inputs: Any) -> Tensor:
    return block(*inputs)


def relative_buckets(distance: Tensor) -> Tensor:
    """The row of the position table for each distance, query minus key."""
    size = distance.abs().clamp(max=_FARTHEST)
    steps = _BUCKETS // 2 - _EXACT
    growth = torch.log(size.clamp(min=_EXACT) / _EXACT) / math.log(_FARTHEST / _EXACT)
    far = _EXACT + torch.ceil(steps * growth).long().clamp(max=steps)
    return _BUCKETS // 2 + distance.sign() * torch.where(size <= _EXACT, size, far)


class Pairs:
    """What all layers need to know about each pair of a query and a key: its bucket, and its mask."""

    def __init__(
        self,
        embedded: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        position_ids: Tensor | None,
        past: int,
    ) -> None:
        self.past = past
        # If it is a list, each attention adds its weights.
        self.attentions: list[Tensor] | None = None
        device = embedded.device
        autocast = torch.is_autocast_enabled(device.type)
        self.dtype = dtype = torch.get_autocast_dtype(device.type) if autocast else embedded.dtype
        slots = torch.arange(past + embedded.shape[1], device=device)
        distance = slots[past:, None] - slots
        apart = distance
        if position_ids is not None and not past:
            apart = position_ids[:, None, :, None] - position_ids[:, None, None, :]
        by_distance = relative_buckets(torch.arange(-_FARTHEST, _FARTHEST + 1, device=device))
        buckets = by_distance[apart.clamp(-_FARTHEST, _FARTHEST) + _FARTHEST]
        self.from_queries, self.from_keys = (
            BucketLookup(side, _BUCKETS + 1, dtype, by_product=embedded.requires_grad) for side in (buckets, buckets.mT)
        )
        blocked = _blocked(distance, attention_mask, causal)
        self.mask = None if blocked is None else torch.where(blocked, -math.inf, 0.0).to(dtype)


def _blocked(distance: Tensor, attention_mask: Tensor | None, causal: bool | Tensor) -> Tensor | None:
    """Which keys each query must not see: bool [rows or 1, 1, queries, keys], or None if it sees all."""
    blocked = None
    if isinstance(causal, Tensor):
        blocked = (distance < 0) & causal[:, None, None, None]
    elif causal:
        blocked = (distance < 0)[None, None]
    if attention_mask is None:
        return blocked
    # Padding still sees itself: a row with nothing to see would give NaN.
    masked = ~seen_keys(attention_mask, distance.shape[1]) & (distance != 0)
    return masked if blocked is None else blocked | masked


class Attention(nn.Module):
    """Maps [rows, length, width] to what is added to it. `only` is None whenever a block is replaced."""

    def __init__(self, config: GptBertConfig, index: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.index, self.heads = index, config.num_attention_heads
        self.query, self.key, self.value, self.gate, self.output = (nn.Linear(width, width) for _ in range(5))
        self.dropout = Dropout(config.dropout)

    def _split(self, hidden: Tensor) -> Tensor:
        return hidden.unflatten(-1, (self.heads, -1)).transpose(-2, -3).contiguous()

    def forward(self, hidden: Tensor, table: Tensor, pairs: Pairs, cache: Any, only: Tensor | None) -> Tensor:
        # An unused 64th bucket makes the products a size that suits the hardware.
        table = F.pad(self.dropout(table), (0, 0, 0, 1))
        hidden = _norm(hidden).to(pairs.dtype)
        query, key, value = (self._split(part(hidden)) for part in (self.query, self.key, self.value))
        if cache is not None:
            key, value = cached(cache, key, value, self.index, pairs.past)
        scale = (3 * query.shape[-1]) ** -0.5
        query = query * scale

        # Each token is scored against each bucket once, and each pair then looks up its two scores.
        from_queries = pairs.from_queries(query @ self._split(self.key(table)).mT)
        from_keys = pairs.from_keys(key @ (self._split(self.query(table)) * scale).mT).mT
        if pairs.attentions is not None or (self.training and eager_on_cpu(hidden)):
            # The CPU's fused attention has neither dropout nor a gradient for its bias.
            scores = (query @ key.mT + from_queries).add_(from_keys)
            scores = scores if pairs.mask is None else scores.add_(pairs.mask)
            weights = self.dropout(scores.softmax(-1))
            if pairs.attentions is not None:
                pairs.attentions.append(weights)
            mixed = weights @ value
        else:
            bias = (from_queries + from_keys).contiguous()
            bias = bias if pairs.mask is None else bias + pairs.mask
            rate = self.dropout.p if self.training else 0.0
            mixed = F.scaled_dot_product_attention(query, key, value, bias, dropout_p=rate, scale=1.0)
        gated = select(mixed.transpose(1, 2).flatten(2), only) * F.gelu(self.gate(select(hidden, only)))
        return self.dropout(self.output(_norm(gated)))


class FeedForward(nn.Module):
    """Maps [rows, length, width] to what is added to it."""

    def __init__(self, config: GptBertConfig) -> None:
        super().__init__()
        self.up = nn.Linear(config.hidden_size, 2 * config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)
        self.dropout = Dropout(config.dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = _norm(hidden)
        # Splitting the matrix is cheaper than splitting its result.
        value, gate = (F.linear(hidden, half) for half in self.up.weight.chunk(2))
        return self.dropout(self.down(_norm(value * F.gelu(gate, approximate="tanh"))))


class _Blend(nn.Module):
    """DenseFormer's weights for the embedding and of every residual sum so far."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(count))


class _Layer(nn.Module):
    def __init__(self, config: GptBertConfig, index: int) -> None:
        super().__init__()
        self.attention = config.own_classes.get("attention", Attention)(config, index)
        self.attention_blend = _Blend(2 * index + 2)
        self.feed_forward = config.own_classes.get("feed_forward", FeedForward)(config)
        self.feed_forward_blend = _Blend(2 * index + 3)


class Head(nn.Module):
    """The part of a head before its output matrix."""

    def __init__(self, config: GptBertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = Dropout(config.dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.dropout(_norm(F.gelu(self.dense(_norm(hidden)))))


class GptBertPreTrainedModel(PreTrainedModel):
    config_class = GptBertConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True

    def _init_weights(self, module: nn.Module) -> None:
        # Only torch.nn.init is used: transformers 5 stops it from touching weights that it has loaded.
        if isinstance(module, nn.Linear | nn.Embedding):
            std = math.sqrt(2 / (5 * self.config.hidden_size)) * getattr(module, "initial_scale", 1.0)
            nn.init.trunc_normal_(module.weight, std=std, a=-2 * std, b=2 * std)
        elif isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
        elif isinstance(module, _Blend) and not getattr(module.weight, "_is_hf_initialized", False):
            nn.init.zeros_(module.weight)
            nn.init.ones_(module.weight.data[-1:])
        if isinstance(bias := getattr(module, "bias", None), nn.Parameter):
            nn.init.zeros_(bias)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.embedding

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.base_model.embedding = value


class GptBertModel(GptBertPreTrainedModel):
    gradient_checkpointing = False

    def __init__(self, config: GptBertConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(_BUCKETS, config.hidden_size)
        self.position_norm = nn.LayerNorm(config.hidden_size, eps=_EPSILON)
        self.dropout = Dropout(config.dropout)
        self.layers: Any = nn.ModuleList(_Layer(config, index) for index in range(config.num_hidden_layers))
        layer: Any
        for depth, layer in enumerate(self.layers, start=1):
            for part in layer.feed_forward.modules():
                if isinstance(part, nn.Linear) and not hasattr(part, "initial_scale"):
                    part.initial_scale = (2 * depth) ** -0.5  # type: ignore[assignment]
        self.post_init()

    def encode(
        self,
        embedded: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        position_ids: Tensor | None = None,
        cache: Any = None,
        only: Tensor | None = None,
        attentions: list[Tensor] | None = None,
    ) -> list[Tensor]:
        """The input of the first layer and the output of each. `causal` may be bool [rows].

        With `only`, flat positions [n], the last layer skips the others and its output is [n, width].
        Each layer adds its weights to `attentions`.
        """
        past = 0 if cache is None else int(cache.get_seq_length())
        pairs = Pairs(embedded, attention_mask, causal, position_ids, past)
        pairs.attentions = attentions
        table = self.position_norm(self.positions.weight)
        hidden = self.dropout(_norm(embedded))
        sums, outputs = WeightedSums(hidden, 2 * len(self.layers) + 1), [hidden]
        # Block by block, because the sums between them fill one tensor. A cache would get each key twice.
        recomputes = self.gradient_checkpointing and self.training and cache is None
        run: Any = self._gradient_checkpointing_func if recomputes else _call
        for layer in self.layers:
            wanted = only if layer is self.layers[-1] else None
            if wanted is not None:
                sums.keep(wanted)
            attended = run(layer.attention, hidden, table, pairs, cache, wanted)
            hidden = sums.add(select(hidden, wanted) + attended, layer.attention_blend.weight)
            hidden = sums.add(hidden + run(layer.feed_forward, hidden), layer.feed_forward_blend.weight)
            outputs.append(hidden)
        return outputs

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        causal: bool | None = None,
        cache: Any = None,
        output_attentions: bool | None = None,
        **unused: Any,
    ) -> Any:
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        embedded = self.embedding(input_ids) if inputs_embeds is None else inputs_embeds
        causal = self.config.is_decoder if causal is None else causal
        if not (self.config.output_attentions if output_attentions is None else output_attentions):
            states, weights = self.encode(embedded, attention_mask, causal, position_ids, cache), None
        else:
            found: list[Tensor] = []
            states = self.encode(embedded, attention_mask, causal, position_ids, cache, attentions=found)
            if len(weights := tuple(found)) != len(self.layers):
                raise ValueError("This model's own attention block does not show its attentions.")
        return as_asked(
            BaseModelOutput(states[-1], tuple(states) if output_hidden_states else None, weights), return_dict
        )


class _WithLanguageHead(GptBertPreTrainedModel):
    def __init__(self, config: GptBertConfig) -> None:
        super().__init__(config)
        self.model = GptBertModel(config)
        self.head = config.own_classes.get("head", Head)(config)
        self.bias = nn.Parameter(torch.empty(config.vocab_size))
        self.post_init()

    def predict(self, hidden: Tensor) -> Tensor:
        return F.linear(self.head(hidden), self.model.embedding.weight, self.bias)

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        embedding = super().resize_token_embeddings(*args, **kwargs)
        if added := embedding.num_embeddings - len(self.bias):
            self.bias = nn.Parameter(F.pad(self.bias.detach(), (0, added)))
        return embedding


class GptBertForMaskedLM(_WithLanguageHead):
    """Sees both ways. After masked next-token training, the logits at i - 1 predict a mask at i."""

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        body = self.model(input_ids, attention_mask, causal=False, **kwargs)
        logits = self.predict(body.last_hidden_state)
        loss = token_loss(logits, labels, kwargs, shift=getattr(self.config, "babylm_backend", None) == "mntp")
        return as_asked(masked_output(self.config)(loss, logits, body.hidden_states, body.attentions), return_dict)


class GptBertForCausalLM(_WithLanguageHead, GenerationMixin):
    _supports_cache_class = _supports_static_cache = True

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,
        use_cache: bool | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        # The cache has one name in older transformers, and another in newer.
        cache = past_key_values if cache is None else cache
        if cache is None and use_cache:
            cache = DynamicCache()
        body = self.model(input_ids, attention_mask, position_ids, inputs_embeds, causal=True, cache=cache, **kwargs)
        logits = self.predict(body.last_hidden_state)
        loss = token_loss(logits, labels, kwargs, shift=True)
        return as_asked(CausalLMOutputWithPast(loss, logits, cache, body.hidden_states, body.attentions), return_dict)


class GptBertForTokenClassification(GptBertPreTrainedModel):
    def __init__(self, config: GptBertConfig) -> None:
        super().__init__(config)
        self.model = GptBertModel(config)
        self.head = config.own_classes.get("head", Head)(config)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def predict(self, hidden: Tensor) -> Tensor:
        return self.classifier(self.head(hidden))

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        body = self.model(input_ids, attention_mask, **kwargs)
        logits = self.predict(body.last_hidden_state)
        output = TokenClassifierOutput(token_loss(logits, labels, kwargs), logits, body.hidden_states, body.attentions)
        return as_asked(output, return_dict)


class GptBertForSequenceClassification(GptBertPreTrainedModel):
    """Classifies from the first real token, or from the last if the model is causal."""

    def __init__(self, config: GptBertConfig) -> None:
        super().__init__(config)
        self.model = GptBertModel(config)
        # Names of their own, so that no pretraining head is loaded into them.
        self.pooler = Head(config)
        self.score = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        body = self.model(input_ids, attention_mask, **kwargs)
        logits = self.score(self.pooler(pooled(body.last_hidden_state, attention_mask, last=self.config.is_decoder)))
        loss = sequence_loss(logits, labels, self.config, kwargs)
        return as_asked(SequenceClassifierOutput(loss, logits, body.hidden_states, body.attentions), return_dict)
