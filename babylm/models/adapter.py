"""Trains a native transformers model, with its head on the scored positions only."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from babylm.models.base import LanguageModel, is_altered
from babylm.models.cheap_dropout import CheapDropout
from babylm.models.shared_ops import padding_last

if TYPE_CHECKING:
    from transformers import PreTrainedModel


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

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        positions: Tensor | None,
    ) -> Tensor:
        assert isinstance(causal, Tensor) or causal == self.causal, "this model has one kind of attention"
        if positions is None:
            positions = torch.arange(input_ids.numel(), device=input_ids.device)
        if attention_mask is not None:
            input_ids, attention_mask, moved_to = padding_last(input_ids, attention_mask)
            positions = moved_to[positions]
            if self.causal:
                # transformers warns when it finds the padding id without a mask.
                input_ids = torch.where(attention_mask == 0, input_ids[:, :1], input_ids)
        # Causal attention never reaches padding that comes last, and is faster without a mask.
        inputs = {"input_ids": input_ids, "attention_mask": None if self.causal else attention_mask}
        body = self._body()
        if not self.narrows or is_altered(self.pretrained):

            def offer(module: Any, arguments: Any, output: Any) -> None:
                if isinstance(output[0], Tensor) and output[0].shape == (*input_ids.shape, self.width):
                    self.offer_hidden(output[0].flatten(0, 1)[positions])

            with body.register_forward_hook(offer):
                return self.pretrained(**inputs, **self._options).logits.flatten(0, 1)[positions]

        run = self._compiled if self.training and self._compiled else type(body).forward
        eager = self.training and self._compiled is None

        def narrowed(*args: Any, **kwargs: Any) -> Any:
            with CheapDropout() if eager and input_ids.device.type == "cpu" else nullcontext():
                output = run(body, *args, **kwargs)
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1).index_select(0, positions)[None]
            self.offer_hidden(output.last_hidden_state[0])
            return output

        # Architectures spell their heads differently, so the model runs its own, on what the body returns.
        body.forward = narrowed
        try:
            return self.pretrained(**inputs, **self._options).logits[0]
        finally:
            del body.forward

    def compile_body(self) -> None:
        self._compiled = torch.compile(type(self._body()).forward, dynamic=False)

    def _body(self) -> Any:
        base = self.pretrained.base_model
        # OPT and its kin call the decoder inside their base model directly.
        return getattr(base, "decoder", base)
