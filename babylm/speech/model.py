"""A speech encoder and a text encoder that share their top layers, and one decoder for both."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from babylm.errors import require
from babylm.speech.features import MEL_BINS
from babylm.speech.vocabulary import PAD

_Layer = TypeVar("_Layer", nn.TransformerEncoderLayer, "_DecoderLayer")


@dataclass(frozen=True)
class ModelSettings:
    hidden_size: int = 128
    heads: int = 4
    feedforward_size: int = 384
    conv_channels: int = 32
    speech_layers: int = 3
    text_layers: int = 2
    shared_layers: int = 2
    decoder_layers: int = 2
    dropout: float = 0.1

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            least = 0 if key in ("shared_layers", "dropout") else 1
            require(value >= least, f"model.{key}={value}: it must be at least {least}.")
        require(self.dropout < 1, f"model.dropout={self.dropout}: it must be below 1.")
        require(
            self.hidden_size % 2 == 0 and self.hidden_size % self.heads == 0,
            f"model.hidden_size={self.hidden_size} must be even, and a multiple of model.heads={self.heads}.",
        )
        require(
            self.shared_layers <= min(self.speech_layers, self.text_layers),
            f"model.shared_layers={self.shared_layers} is more than an encoder has: model.speech_layers="
            f"{self.speech_layers} and model.text_layers={self.text_layers} include the shared ones.",
        )


class Encoded(NamedTuple):
    states: Tensor  # [rows, length, hidden]
    padding: Tensor  # bool [rows, length]


@dataclass
class LayerCache:
    """Keys and values [rows, heads, length, head size] of the source, and of the tokens decoded so far."""

    source: tuple[Tensor, Tensor]
    past: tuple[Tensor, Tensor] | None = None


class _DecoderLayer(nn.TransformerDecoderLayer):
    """Adds to torch's layer what it lacks: decoding one position against cached keys and values."""

    def _heads(self, attention: nn.MultiheadAttention, states: Tensor, part: int) -> Tensor:
        """The queries (part 0), keys (1) or values (2) of `states`."""
        projected = F.linear(states, attention.in_proj_weight.chunk(3)[part], attention.in_proj_bias.chunk(3)[part])
        return projected.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

    def _keys_and_values(self, attention: nn.MultiheadAttention, states: Tensor) -> tuple[Tensor, Tensor]:
        return self._heads(attention, states, 1), self._heads(attention, states, 2)

    def _attend(
        self, attention: nn.MultiheadAttention, states: Tensor, to: tuple[Tensor, Tensor], mask: Tensor | None
    ) -> Tensor:
        mixed = F.scaled_dot_product_attention(self._heads(attention, states, 0), *to, attn_mask=mask)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    def start(self, source: Tensor) -> LayerCache:
        return LayerCache(self._keys_and_values(self.multihead_attn, source))

    def step(self, states: Tensor, cache: LayerCache, padding: Tensor) -> Tensor:
        normed = self.norm1(states)
        keys, values = self._keys_and_values(self.self_attn, normed)
        if cache.past is not None:
            keys, values = torch.cat([cache.past[0], keys], 2), torch.cat([cache.past[1], values], 2)
        cache.past = keys, values
        states = states + self._attend(self.self_attn, normed, cache.past, None)
        # The beams of one source are queries side by side, so that its keys are not copied for each.
        beams = self.norm2(states).view(len(padding), -1, states.shape[-1])
        heard = self._attend(self.multihead_attn, beams, cache.source, ~padding[:, None, None, :])
        states = states + heard.view_as(states)
        return states + self.linear2(self.activation(self.linear1(self.norm3(states))))


def _stack(kind: type[_Layer], count: int, settings: ModelSettings) -> nn.ModuleList:
    sizes = settings.hidden_size, settings.heads, settings.feedforward_size
    layers = nn.ModuleList(
        kind(*sizes, dropout=settings.dropout, batch_first=True, norm_first=True) for _ in range(count)
    )
    # Dropout on the residual branches only: inside them it costs a CPU more than the products do.
    for module in list(layers.modules()):
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0.0
        elif isinstance(module, kind):
            module.dropout.p = 0.0
    return layers


def _embedding(size: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(size, width)
    nn.init.normal_(embedding.weight, std=width**-0.5)
    return embedding


def _padding(lengths: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=lengths.device) >= lengths[:, None]


class JointModel(nn.Module):
    def __init__(self, settings: ModelSettings, source_size: int, target_size: int) -> None:
        super().__init__()
        self.settings = settings
        width, channels, shared = settings.hidden_size, settings.conv_channels, settings.shared_layers
        # Over frequency as well as time, which on little speech makes far fewer errors than time alone.
        self.convolutions = nn.ModuleList(
            nn.Conv2d(inputs, channels, 3, stride=2, padding=1) for inputs in (1, channels)
        )
        self.speech_projection = nn.Linear(channels * MEL_BINS // 4, width)
        self.source_embedding = _embedding(source_size, width)
        self.target_embedding = _embedding(target_size, width)
        self.speech_layers = _stack(nn.TransformerEncoderLayer, settings.speech_layers - shared, settings)
        self.text_layers = _stack(nn.TransformerEncoderLayer, settings.text_layers - shared, settings)
        self.shared_layers = _stack(nn.TransformerEncoderLayer, shared, settings)
        self.decoder_layers = _stack(_DecoderLayer, settings.decoder_layers, settings)
        self.encoder_norm = nn.LayerNorm(width)
        self.decoder_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(settings.dropout)

    def _placed(self, states: Tensor, first: int = 0) -> Tensor:
        """Scale `states` and add sinusoidal positions, which set no limit on length."""
        length, width = states.shape[1:]
        rates = torch.exp(torch.arange(0, width, 2, device=states.device) * (-math.log(10_000) / width))
        angles = torch.arange(first, first + length, device=states.device)[:, None] * rates
        positions = torch.cat([angles.sin(), angles.cos()], dim=1).to(states.dtype)
        return self.dropout(states * math.sqrt(width) + positions)

    def _encode(self, states: Tensor, padding: Tensor, own_layers: nn.ModuleList) -> Encoded:
        states = self._placed(states)
        for layer in (*own_layers, *self.shared_layers):
            states = layer(states, src_key_padding_mask=padding)
        return Encoded(self.encoder_norm(states), padding)

    def encode_speech(self, features: Tensor, lengths: Tensor) -> Encoded:
        """features: [rows, frames, 80]. lengths: int64 [rows]."""
        states = features[:, None]
        for convolution in self.convolutions:
            # A row must see zeros past its end, as it would alone in its batch.
            states = states * ~_padding(lengths, states.shape[2])[:, None, :, None]
            states = F.relu(convolution(states.contiguous(memory_format=torch.channels_last)))
            lengths = (lengths + 1) // 2
        states = self.speech_projection(states.permute(0, 2, 3, 1).flatten(2))
        return self._encode(states, _padding(lengths, states.shape[1]), self.speech_layers)

    def encode_text(self, ids: Tensor) -> Encoded:
        return self._encode(self.source_embedding(ids), ids == PAD, self.text_layers)

    def decode(self, source: Encoded, previous: Tensor) -> Tensor:
        """States [rows, length, hidden] after each of `previous`, which starts with the language tag."""
        states = self._placed(self.target_embedding(previous))
        length = previous.shape[1]
        future = torch.ones(length, length, dtype=torch.bool, device=previous.device).triu(1)
        for layer in self.decoder_layers:
            states = layer(states, source.states, future, memory_key_padding_mask=source.padding, tgt_is_causal=True)
        return self.decoder_norm(states)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.target_embedding.weight)

    def _decoders(self) -> list[_DecoderLayer]:
        return [layer for layer in self.decoder_layers if isinstance(layer, _DecoderLayer)]

    def start_decoding(self, source: Encoded) -> list[LayerCache]:
        return [layer.start(source.states) for layer in self._decoders()]

    def decode_step(self, tokens: Tensor, position: int, caches: list[LayerCache], padding: Tensor) -> Tensor:
        """States [rows × beam, hidden] after `tokens` [rows × beam]. Extends the caches."""
        states = self._placed(self.target_embedding(tokens[:, None]), position)
        for layer, cache in zip(self._decoders(), caches, strict=True):
            states = layer.step(states, cache, padding)
        return self.decoder_norm(states[:, 0])
