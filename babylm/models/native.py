"""The architectures of transformers, from random weights. They export as their own classes."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from babylm.errors import UserError, require
from babylm.models.adapter import Adapter
from babylm.models.base import (
    BIDIRECTIONAL,
    CAUSAL,
    REPLACED_LABELS,
    Head,
    LanguageModel,
    check_sizes,
    halved_sizes,
)
from babylm.models.loading import Kind, model_class
from babylm.models.native_config import make_config, refusal
from babylm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class Native:
    """`config` is a model type, a folder, a JSON file or a name on the Hub. `overrides` are its own keys."""

    config: str
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    feed_forward: int | None = None
    context: int | None = None
    dropout: float = 0.1
    overrides: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_sizes(self.dropout, **self._sizes)
        _ = self.attention

    @property
    def _sizes(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in ("layers", "width", "heads", "feed_forward", "context")}

    def _config(self, **vocabulary: int) -> Any:
        return make_config(self.config, self._sizes, self.dropout, self.overrides, vocabulary)

    @property
    def attention(self) -> frozenset[str]:
        config = self._config()
        kind = config.model_type
        require(not config.is_encoder_decoder, f"model.config={self.config} has an encoder and a decoder.")
        if model_class(kind, "masked") and not getattr(config, "is_decoder", False):
            return BIDIRECTIONAL
        require(
            model_class(kind, "causal"),
            f"model.config={self.config}: transformers has no language model of this kind for {kind}.",
        )
        return CAUSAL

    def build(
        self, vocabulary: Vocabulary, max_seq_len: int, *, attention: frozenset[str], head: Head = "tokens"
    ) -> LanguageModel:
        (given,) = self.attention
        require(
            attention == {given},
            f"model.config={self.config} gives only {given} attention. Choose another objective.",
        )
        config = self._config(
            vocab_size=vocabulary.size,
            bos_token_id=vocabulary.bos_id,
            eos_token_id=vocabulary.eos_id,
            pad_token_id=vocabulary.pad_id,
        )
        kind: Kind = "causal" if given == "causal" else "masked"
        if head == "replaced":
            kind = "replaced"
            config.id2label = dict(REPLACED_LABELS)
            config.label2id = {label: index for index, label in REPLACED_LABELS.items()}
        chosen = model_class(config.model_type, kind)
        require(chosen, f"transformers has no token classifier for {config.model_type}, which rtd needs.")
        try:
            model = Adapter(chosen(config).float(), causal=given == "causal")
            _check_context(model, max_seq_len)
            _probe(model, vocabulary)
        except UserError:
            raise
        except Exception as error:
            raise refusal(config.model_type, error) from error
        return model.train()

    def shrunk(self) -> "Native":
        layers, width, heads, feed_forward = self.layers, self.width, self.heads, self.feed_forward
        if layers and width and heads and feed_forward and "num_key_value_heads" not in self.overrides:
            halved: dict[str, Any] = halved_sizes(layers, width, heads, feed_forward)
            return replace(self, **halved)
        config = self._config()
        names = {"num_hidden_layers", config.attribute_map.get("num_hidden_layers"), "layer_types"}
        overrides = {key: value for key, value in self.overrides.items() if key not in names}
        return replace(self, layers=max(1, config.num_hidden_layers // 2), overrides=overrides)


def _check_context(model: Adapter, max_seq_len: int) -> None:
    config = model.pretrained.config
    context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    table = getattr(getattr(model.pretrained.base_model, "embeddings", None), "position_embeddings", None)
    # RoBERTa counts positions from after its padding id.
    needed = max_seq_len + (0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1)  # type: ignore[union-attr]
    require(
        not context or context < 0 or needed <= context,
        f"Rows of {max_seq_len} tokens do not fit model.context={context}. Raise it to at least {needed}.",
    )


@torch.no_grad()
def _probe(model: Adapter, vocabulary: Vocabulary) -> None:
    """Check that the model has the attention it is taken for, and see whether its head can be narrowed."""
    first, second = [index for index in range(vocabulary.size) if index not in vocabulary.special_ids][:2]
    ids = torch.tensor([[first, second, first], [first, second, second]])
    model.eval()
    with torch.random.fork_rng(devices=[]):
        full = model.pretrained(input_ids=ids).logits
        try:
            narrowed = model(ids, None, model.causal, torch.tensor([4, 1]))
            model.narrows = torch.allclose(narrowed, full[[1, 0], 1], atol=1e-4)
        except Exception:
            # An architecture may reject the shortcut in any way it likes.
            model.narrows = False
        # Each row has a pass of its own, so that equal inputs give equal bits.
        before, after = (model.pretrained(input_ids=row[None]).logits[0, :2] for row in ids)
    sees_later = not torch.allclose(before, after, rtol=0, atol=1e-6 if model.causal else 0)
    require(
        sees_later != model.causal,
        f"With these model.* settings, {model.pretrained.config.model_type} is "
        f"{'not ' if sees_later else ''}causal, although its class says otherwise. Check model.overrides.",
    )
