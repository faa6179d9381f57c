"""Gives a plain nn.Module the interface of transformers 4.51 and 5.

Exports carry this file, so it imports nothing from babylm.
"""

import ast
import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import (
    BaseModelOutput,
    CausalLMOutputWithPast,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)

from .fast_ops import moved, padding_last
from .hf_ops import as_asked, cached, masked_output, pooled, seen_keys, sequence_loss, token_loss


class TokenTable(NamedTuple):
    """What a network's constructor gets as `vocabulary`. `pieces` and `counts` are by id."""

    size: int
    bos_id: int
    eos_id: int
    pad_id: int
    mask_id: int
    special_ids: list[int]
    pieces: list[str]
    counts: list[int]


class PlainConfig(PretrainedConfig):
    """`arguments` are the network's, as a Python literal: JSON would turn its tuples into lists.

    `hidden_size` is the width of what the network's `head` reads, and None without one. `narrows` tells that
    the head may run on some positions only. `is_decoder` makes the headless model and the classifiers causal.
    `shows_layers` tells that the network's `layer_by_layer` agrees with its `forward`, and `caches` that nothing but
    that attention looks at earlier tokens. `vocabulary` is a TokenTable as JSON, for a network that takes one.
    `overrides` replace some of the `arguments`, as in from_pretrained(path, overrides={"loops": 4}).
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
        shows_layers: bool = False,
        caches: bool = False,
        vocabulary: str | None = None,
        overrides: dict[str, Any] | None = None,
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
        self.shows_layers = shows_layers
        self.caches = caches
        self.vocabulary = vocabulary
        self.overrides = overrides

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
        arguments = ast.literal_eval(config.arguments) | (config.overrides or {})
        if config.vocabulary:
            arguments["vocabulary"] = TokenTable(**json.loads(config.vocabulary))
        # A cache has room for the layers of training.
        config.caches = config.caches and not config.overrides
        self.network = network_class(**arguments)
        declared = inspect.signature(network_class.forward).parameters
        self._own_inputs = set(list(declared)[2:]) - {"attention_mask", "causal", "documents"}
        self._takes_mask, self._takes_causal = "attention_mask" in declared, "causal" in declared
        self._needs_mask = self._takes_mask and declared["attention_mask"].default is not None
        annotation = str(declared["causal"].annotation) if self._takes_causal else ""
        self.takes_rows = "Tensor" in annotation
        self._needs_rows = self.takes_rows and "bool" not in annotation
        self.post_init()

    def call(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        documents: Tensor | None = None,
        **attached: Tensor,
    ) -> Any:
        """The network's own forward, with the arguments that it declares. Padding has to come last."""
        with _recomputing(self.network) if self.gradient_checkpointing and self.training else nullcontext():
            return self.network(input_ids, **self.options(input_ids, attention_mask, causal, documents), **attached)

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
        attached: Mapping[str, Tensor] | None = None,
        blocks: Sequence[nn.Module] | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Logits [n, outputs] and hidden states [n, width] at flat `positions`, or at all.

        With `documents`, padding has to come last. With `blocks`, the states are [n, layers, width]: the input of
        the first block and the output of each call of one, the last as the head reads it.
        """
        limit, attached = self.config.max_position_embeddings, attached or {}
        if limit and input_ids.shape[1] > limit:
            raise ValueError(f"This model takes {limit} tokens at most, and was given {input_ids.shape[1]}.")
        if isinstance(causal, Tensor) and self._takes_causal and not self.takes_rows:
            return self._run_each_kind(input_ids, attention_mask, causal, positions, documents, attached, blocks)
        if attention_mask is not None:
            input_ids, attention_mask, moved_to = padding_last(input_ids, attention_mask)
            positions, attached = moved_to if positions is None else moved_to[positions], moved(attached, moved_to)
        narrows, states = self.config.narrows and positions is not None, []

        def before_head(head: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            states.append(_at(inputs[0], positions))
            return (states[0][None], *inputs[1:]) if narrows else inputs

        watching: Any = nullcontext([]) if blocks is None else self._watching(blocks, input_ids)
        with (
            self.network.head.register_forward_pre_hook(before_head) if self.config.hidden_size else nullcontext(),
            watching as layers,
        ):
            logits = self.call(input_ids, attention_mask, causal, documents, **attached)
        if blocks is not None:
            earlier = (_at(layer, positions).to(states[0].dtype) for layer in layers[: max(1, len(layers) - 1)])
            states = [torch.stack([*earlier, states[0]], dim=1)]
        return logits.squeeze(0) if narrows else _at(logits, positions), states[0] if states else None

    @contextmanager
    def _watching(self, blocks: Sequence[nn.Module], input_ids: Tensor) -> Iterator[list[Tensor]]:
        """Collects the states that have the head's width. A network without blocks has only its embedding's."""
        layers: list[Tensor] = []

        def keep(_: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            for state in [*inputs[: not layers], output[0] if isinstance(output, tuple) else output]:
                if isinstance(state, Tensor) and state.shape == (*input_ids.shape, self.config.hidden_size):
                    layers.append(state)

        with ExitStack() as hooks:
            for block in blocks or filter(None, [self.get_input_embeddings()]):
                hooks.enter_context(block.register_forward_hook(keep))
            yield layers

    def _run_each_kind(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: Tensor,
        positions: Tensor | None,
        documents: Tensor | None,
        attached: Mapping[str, Tensor],
        blocks: Sequence[nn.Module] | None,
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
                others = {name: values[rows] for name, values in attached.items()}
                results.append(self.run(input_ids[rows], mask, kind, inside, own, others, blocks))
        order = torch.cat(places).argsort()
        states = [hidden for _, hidden in results if hidden is not None]
        return torch.cat([logits for logits, _ in results])[order], torch.cat(states)[order] if states else None

    def layer_by_layer(
        self, embedded: Tensor, attention_mask: Tensor | None, causal: bool, position_ids: Tensor | None, cache: Any
    ) -> tuple[list[Tensor], list[Tensor]]:
        """All hidden states and all attention weights."""
        past, length = 0 if cache is None else int(cache.get_seq_length()), embedded.shape[1]
        slots = torch.arange(past + length, device=embedded.device)
        distance, positions = slots[past:, None] - slots, slots[None, past:]
        seen = (distance >= 0 if causal else torch.ones_like(distance, dtype=torch.bool))[None, None]
        if attention_mask is not None:
            given = seen_keys(attention_mask, len(slots))
            # Padding takes no position, and still sees itself: a row with nothing to see would give NaN.
            positions = given[:, 0].any(dim=1).cumsum(dim=1)[:, past:] - 1
            seen = (seen & given) | (distance == 0)
        weights: list[Tensor] = []

        def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            query, key, value = (part.transpose(1, 2) for part in (query, key, value))
            if cache is not None:
                key, value = cached(cache, key, value, len(weights), past)
            scores = (query @ key.mT * query.shape[-1] ** -0.5).masked_fill(~seen, -torch.inf)
            weights.append(scores.softmax(dim=-1))
            return (weights[-1].to(value.dtype) @ value).transpose(1, 2)

        return self.network.layer_by_layer(
            embedded, positions if position_ids is None else position_ids, attention
        ), weights

    def answer(
        self, input_ids: Tensor | None, attention_mask: Tensor | None, causal: bool, options: dict[str, Any]
    ) -> tuple[Tensor, BaseModelOutput]:
        """The logits [rows, length, outputs], and the states and attentions that transformers' `options` ask for."""
        asked = {
            name: getattr(self.config, name) if options.get(name) is None else options[name]
            for name in ("output_hidden_states", "output_attentions")
        }
        embedded, cache = options.get("inputs_embeds"), options.get("past_key_values")
        asked |= {"inputs_embeds": embedded is not None, "past_key_values": cache is not None}
        asked["an attention_mask of pairs"] = attention_mask is not None and attention_mask.dim() > 2
        asked["position_ids"] = options.get("position_ids") is not None and self.config.shows_layers
        if not any(asked.values()):
            assert input_ids is not None, "give input_ids or inputs_embeds"
            attached = {name: options[name] for name in self._own_inputs if isinstance(options.get(name), Tensor)}
            logits, hidden = self.run(input_ids, attention_mask, causal, attached=attached)
            last = None if hidden is None else hidden.unflatten(0, input_ids.shape)
            return logits.unflatten(0, input_ids.shape), BaseModelOutput(last)
        if not self.config.shows_layers or (cache is not None and not self.config.caches):
            raise ValueError(
                f"{type(self.network).__name__} cannot give or take {' or '.join(k for k in asked if asked[k])}: it "
                "maps input_ids to logits, and its layers are its own. AutoModel has what its head reads, as "
                "last_hidden_state."
            )
        embedded = self.get_input_embeddings()(input_ids) if embedded is None else embedded  # type: ignore[misc]
        states, weights = self.layer_by_layer(embedded, attention_mask, causal, options.get("position_ids"), cache)
        shown = [tuple(parts) if asked[name] else None for name, parts in zip(asked, (states, weights), strict=False)]
        return self.network.head(states[-1]), BaseModelOutput(states[-1], *shown)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        return as_asked(self.answer(input_ids, attention_mask, self.config.is_decoder, options)[1], return_dict)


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
    def __init__(self, config: PlainConfig) -> None:
        super().__init__(config)
        self.model = PlainModel(config)
        self.post_init()

    def get_output_embeddings(self) -> nn.Module | None:
        layers = [module for module in self.modules() if isinstance(module, nn.Linear)]
        return next((layer for layer in reversed(layers) if layer.out_features == self.config.vocab_size), None)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        logits, body = self.model.answer(input_ids, attention_mask, False, options)
        loss = token_loss(logits, labels, options, shift=getattr(self.config, "babylm_backend", None) == "mntp")
        output = masked_output(self.config) if isinstance(self, PlainForMaskedLM) else TokenClassifierOutput
        return as_asked(output(loss, logits, body.hidden_states, body.attentions), return_dict)


class PlainForMaskedLM(_WithOwnHead):
    pass


class PlainForTokenClassification(_WithOwnHead):
    pass


class PlainForCausalLM(_WithOwnHead, GenerationMixin):
    _supports_cache_class = _supports_static_cache = True

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        inputs_embeds: Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,
        use_cache: bool | None = None,
        **options: Any,
    ) -> Any:
        # The cache has one name in older transformers, and another in newer.
        cache = past_key_values if cache is None else cache
        if cache is None and use_cache and self.config.caches:
            cache = DynamicCache()
        options |= {"inputs_embeds": inputs_embeds, "past_key_values": cache}
        logits, body = self.model.answer(input_ids, attention_mask, True, options)
        loss = token_loss(logits, labels, options, shift=True)
        return as_asked(CausalLMOutputWithPast(loss, logits, cache, body.hidden_states, body.attentions), return_dict)

    def _prepare_cache_for_generation(self, *args: Any, **kwargs: Any) -> None:
        if self.config.caches:
            super()._prepare_cache_for_generation(*args, **kwargs)

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Without a cache, each step reads the whole text, or as much of its end as fits."""
        cache = (past_key_values if cache is None else cache) if self.config.caches else None
        if inputs_embeds is not None:
            whole = torch.cat([inputs_embeds, self.get_input_embeddings()(input_ids)], dim=1)  # type: ignore[misc]
            name, inputs = "inputs_embeds", whole
        else:
            name, inputs = "input_ids", input_ids
        start = -(self.config.max_position_embeddings or 0)
        mask = None if attention_mask is None else attention_mask[:, start:]
        new = inputs[:, start if cache is None else int(cache.get_seq_length()) :]
        return {name: new, "attention_mask": mask, "past_key_values": cache}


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
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **options: Any,
    ) -> Any:
        body = self.model(input_ids, attention_mask, **options)
        logits = self.score(pooled(body.last_hidden_state, attention_mask, last=self.config.is_decoder))
        loss = sequence_loss(logits, labels, self.config, options)
        return as_asked(SequenceClassifierOutput(loss, logits, body.hidden_states, body.attentions), return_dict)
