"""Gives a plain nn.Module the interface of transformers 4.51 and 5.

Exports carry this file, so it imports nothing from babylm.
"""

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import (
    BaseModelOutput,
    CausalLMOutput,
    MaskedLMOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)

from .shared_ops import as_asked, padding_last, pooled, sequence_loss, token_loss


class PlainConfig(PretrainedConfig):
    """`arguments` are the network's, as a Python literal: JSON would turn its tuples into lists.

    `hidden_size` is the width of what the network's `head` reads, and None without one. `narrows` tells that
    the head may run on some positions only. `is_decoder` makes the headless model and the classifiers causal.
    """

    model_type = "babylm_plain"
    own_classes: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        arguments: str = "{}",
        vocab_size: int = 4096,
        hidden_size: int | None = None,
        max_position_embeddings: int | None = None,
        narrows: bool = False,
        is_decoder: bool = True,
        **kwargs: Any,
    ) -> None:
        # The network ties its own weights.
        kwargs["tie_word_embeddings"] = False
        super().__init__(**kwargs)
        self.arguments = arguments
        self.vocab_size = vocab_size
        self.hidden_size = hidden_size
        self.max_position_embeddings = max_position_embeddings
        self.narrows = narrows
        self.is_decoder = is_decoder

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_dict().items() if key != "own_classes"}


class PlainPreTrainedModel(PreTrainedModel):
    config_class = PlainConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True

    def _init_weights(self, module: nn.Module) -> None:
        """Every module keeps the values that its constructor gave it."""

    def get_input_embeddings(self) -> nn.Module | None:
        tables = (module for module in self.modules() if isinstance(module, nn.Embedding))
        return next((table for table in tables if table.num_embeddings == self.config.vocab_size), None)


class PlainModel(PlainPreTrainedModel):
    gradient_checkpointing = False

    def __init__(self, config: PlainConfig) -> None:
        super().__init__(config)
        network_class = config.own_classes["network"]
        if not issubclass(network_class, nn.Module):
            raise TypeError(f"{network_class} is not an nn.Module.")
        self.network = network_class(**ast.literal_eval(config.arguments))
        declared = inspect.signature(network_class.forward).parameters
        self._takes_mask, self._takes_causal = "attention_mask" in declared, "causal" in declared
        self._needs_mask = self._takes_mask and declared["attention_mask"].default is not None
        annotation = str(declared["causal"].annotation) if self._takes_causal else ""
        self.takes_rows = "Tensor" in annotation
        self._needs_rows = self.takes_rows and "bool" not in annotation
        self.post_init()

    def call(
        self, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor, documents: Tensor | None = None
    ) -> Any:
        """The network's own forward, with the arguments that it declares. Padding has to come last."""
        with _recomputing(self.network) if self.gradient_checkpointing and self.training else nullcontext():
            return self.network(input_ids, **self.options(input_ids, attention_mask, causal, documents))

    def options(
        self, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor, documents: Tensor | None
    ) -> dict[str, Any]:
        options: dict[str, Any] = {} if documents is None else {"documents": documents}
        if self._takes_mask and attention_mask is not None:
            options["attention_mask"] = attention_mask != 0
            # A row with nothing to see would give NaN.
            options["attention_mask"][:, 0] = True
        elif self._needs_mask:
            options["attention_mask"] = torch.ones_like(input_ids, dtype=torch.bool)
        if self._needs_rows and not isinstance(causal, Tensor):
            causal = torch.full(input_ids.shape[:1], causal, device=input_ids.device)
        if self._takes_causal:
            options["causal"] = causal
        return options

    def run(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        positions: Tensor | None = None,
        documents: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Logits [n, outputs] and hidden states [n, width] at flat `positions`, or at all.

        With `documents`, padding has to come last.
        """
        limit = self.config.max_position_embeddings
        if limit and input_ids.shape[1] > limit:
            raise ValueError(f"This model takes {limit} tokens at most, and was given {input_ids.shape[1]}.")
        if isinstance(causal, Tensor) and self._takes_causal and not self.takes_rows:
            return self._run_each_kind(input_ids, attention_mask, causal, positions, documents)
        if attention_mask is not None:
            input_ids, attention_mask, moved_to = padding_last(input_ids, attention_mask)
            positions = moved_to if positions is None else moved_to[positions]
        narrows, states = self.config.narrows and positions is not None, []

        def before_head(head: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            states.append(_at(inputs[0], positions))
            return (states[0][None], *inputs[1:]) if narrows else inputs

        with self.network.head.register_forward_pre_hook(before_head) if self.config.hidden_size else nullcontext():
            logits = self.call(input_ids, attention_mask, causal, documents)
        return logits.squeeze(0) if narrows else _at(logits, positions), states[0] if states else None

    def _run_each_kind(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: Tensor,
        positions: Tensor | None,
        documents: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """For a network that takes one kind of attention at a time: a pass for the rows of each."""
        length = input_ids.shape[1]
        if positions is None:
            positions = torch.arange(input_ids.numel(), device=input_ids.device)
        row, results, places = positions // length, [], []
        for kind in (True, False):
            if (rows := causal == kind).any():
                places.append(rows[row].nonzero()[:, 0])
                inside = ((rows.cumsum(0) - 1)[row] * length + positions % length)[places[-1]]
                mask, own = (None if values is None else values[rows] for values in (attention_mask, documents))
                results.append(self.run(input_ids[rows], mask, kind, inside, own))
        order = torch.cat(places).argsort()
        states = [hidden for _, hidden in results if hidden is not None]
        return torch.cat([logits for logits, _ in results])[order], torch.cat(states)[order] if states else None

    def everywhere(
        self, input_ids: Tensor, attention_mask: Tensor | None, causal: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Logits and hidden states as [rows, length, ...]."""
        logits, hidden = self.run(input_ids, attention_mask, causal)
        return logits.unflatten(0, input_ids.shape), None if hidden is None else hidden.unflatten(0, input_ids.shape)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **unused: Any,
    ) -> Any:
        hidden = self.everywhere(input_ids, attention_mask, self.config.is_decoder)[1]
        return as_asked(BaseModelOutput(hidden, (hidden,) if output_hidden_states else None), return_dict)


@contextmanager
def _recomputing(network: nn.Module) -> Iterator[None]:
    """Gradient checkpointing for a network that knows nothing of it."""
    blocks = [block for block in dict.fromkeys(_layers(network)) if "forward" not in vars(block)]
    for block in blocks:
        # The reentrant kind would lose the gradients of a block that takes ids, or tensors by keyword.
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """The items of the outermost lists of modules, and the parts beside such lists. Each has weights."""
    lists = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
    for child in module.children():
        is_item = isinstance(module, lists) and not isinstance(child, nn.ModuleList | nn.ModuleDict)
        if not is_item and any(isinstance(part, lists) for part in child.modules()):
            yield from _layers(child)
        elif next(child.parameters(), None) is not None:
            yield child


def _at(values: Tensor, positions: Tensor | None) -> Tensor:
    return values.flatten(0, 1) if positions is None else values.flatten(0, 1).index_select(0, positions)


class _WithOwnHead(PlainPreTrainedModel):
    causal: ClassVar[bool]
    output_class: ClassVar[Any]

    def __init__(self, config: PlainConfig) -> None:
        super().__init__(config)
        self.model = PlainModel(config)
        self.post_init()

    def get_output_embeddings(self) -> nn.Module | None:
        layers = [module for module in self.modules() if isinstance(module, nn.Linear)]
        return next((layer for layer in reversed(layers) if layer.out_features == self.config.vocab_size), None)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **unused: Any,
    ) -> Any:
        logits, hidden = self.model.everywhere(input_ids, attention_mask, self.causal)
        loss = token_loss(logits, labels, shift=self.causal or getattr(self.config, "babylm_backend", None) == "mntp")
        states = (hidden,) if output_hidden_states and hidden is not None else None
        return as_asked(self.output_class(loss, logits, states), return_dict)


class PlainForMaskedLM(_WithOwnHead):
    causal, output_class = False, MaskedLMOutput


class PlainForTokenClassification(_WithOwnHead):
    causal, output_class = False, TokenClassifierOutput


class PlainForCausalLM(_WithOwnHead, GenerationMixin):
    causal, output_class = True, CausalLMOutput

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **unused: Any
    ) -> dict[str, Any]:
        """The network has no cache, so each step reads the whole text, or as much of its end as fits."""
        start = -(self.config.max_position_embeddings or 0)
        mask = None if attention_mask is None else attention_mask[:, start:]
        return {"input_ids": input_ids[:, start:], "attention_mask": mask}


class PlainForSequenceClassification(PlainPreTrainedModel):
    """Classifies from the first real token, or from the last if the model is causal."""

    def __init__(self, config: PlainConfig) -> None:
        super().__init__(config)
        self.model = PlainModel(config)
        assert config.hidden_size, "a network without a head has no hidden states"
        self.score = nn.Linear(config.hidden_size, config.num_labels)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **unused: Any,
    ) -> Any:
        hidden = self.model(input_ids, attention_mask).last_hidden_state
        logits = self.score(pooled(hidden, attention_mask, last=self.config.is_decoder))
        return as_asked(SequenceClassifierOutput(sequence_loss(logits, labels, self.config), logits), return_dict)
