"""Trains a native transformers model, with its head on the scored positions only."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from babylm.models.base import LanguageModel, is_altered
from babylm.models.cpu import CheapDropout
from babylm.models.fast_ops import moved, padding_last, select
from babylm.models.inputs import Inputs, States, named_by

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def whole_pass(pretrained: "PreTrainedModel", body: nn.Module, inputs: Inputs, **arguments: Any) -> States:
    """Takes no shortcut: the head runs everywhere, and the vectors are what `body` is seen to return."""
    outputs: list[Any] = []
    arguments |= named_by(pretrained.forward, inputs.attached) | dict.fromkeys(
        ["output_hidden_states"] * inputs.wants_layers, True
    )
    with body.register_forward_hook(lambda _, __, output: outputs.append(output[0])):
        result = pretrained(**arguments)
    is_shown = (
        len(outputs) == 1 and isinstance(outputs[0], Tensor) and outputs[0].shape[:-1] == result.logits.shape[:-1]
    )
    vectors = select(outputs[0], inputs.positions).flatten(0, -2) if is_shown else None
    layers = stacked(result.hidden_states, inputs.positions) if inputs.wants_layers and result.hidden_states else None
    return States(vectors, select(result.logits, inputs.positions).flatten(0, -2), layers)


def stacked(layers: Sequence[Tensor], positions: Tensor | None) -> Tensor:
    """[n, layers, width]. Some architectures have another width at first, and those states are left out."""
    last = layers[-1]
    return torch.stack([select(x, positions).flatten(0, -2).to(last.dtype) for x in layers if x.shape == last.shape], 1)


class Adapter(LanguageModel):
    """`causal` is the one attention that the model gives."""

    def __init__(self, pretrained: "PreTrainedModel", causal: bool) -> None:
        super().__init__(pretrained)
        self.causal = causal
        self.narrows = True
        self._compiled: Callable[..., Any] | None = None
        takes_cache = "use_cache" in inspect.signature(pretrained.forward).parameters
        self._options = {"use_cache": False} if takes_cache else {}

    @property
    def width(self) -> int | None:
        config = self.pretrained.config.get_text_config()
        return getattr(config, "word_embed_proj_dim", None) or getattr(config, "hidden_size", None)

    def encode(self, inputs: Inputs) -> States:
        input_ids, attention_mask, causal, positions, *_ = inputs
        assert isinstance(causal, Tensor) or causal == self.causal, "this model has one kind of attention"
        if positions is None:
            positions = torch.arange(input_ids.numel(), device=input_ids.device)
        if attention_mask is not None:
            input_ids, attention_mask, moved_to = padding_last(input_ids, attention_mask)
            positions, inputs = moved_to[positions], inputs._replace(attached=moved(inputs.attached, moved_to))
            if self.causal:
                # transformers warns when it finds the padding id without a mask.
                input_ids = torch.where(attention_mask == 0, input_ids[:, :1], input_ids)
        # Causal attention never reaches padding that comes last, and is faster without a mask.
        arguments = {"input_ids": input_ids, "attention_mask": None if self.causal else attention_mask, **self._options}
        body = self._body()
        is_fed = inputs.wants_layers or named_by(self.pretrained.forward, inputs.attached)
        if not self.narrows or is_fed or is_altered(self.pretrained):
            states = whole_pass(self.pretrained, body, inputs._replace(positions=positions), **arguments)
            return (
                states
                if states.vectors is None or states.vectors.shape[1] == self.width
                else States(None, states.logits)
            )

        read: list[Tensor] = []
        run = self._compiled if self.training and self._compiled else type(body).forward
        eager = self.training and self._compiled is None

        def narrowed(*args: Any, **kwargs: Any) -> Any:
            with CheapDropout() if eager and input_ids.device.type == "cpu" else nullcontext():
                output = run(body, *args, **kwargs)
            read.append(select(output.last_hidden_state, positions))
            output.last_hidden_state = read[-1][None]
            return output

        # Architectures spell their heads differently, so the model runs its own, on what the body returns.
        body.forward = narrowed
        try:
            logits = self.pretrained(**arguments).logits[0]
        finally:
            del body.forward
        return States(read[0] if len(read) == 1 else None, logits)

    def compile_body(self) -> None:
        self._compiled = torch.compile(type(self._body()).forward, dynamic=False)

    def _body(self) -> Any:
        base = self.pretrained.base_model
        # OPT and its kin call the decoder inside their base model directly.
        return getattr(base, "decoder", base)
