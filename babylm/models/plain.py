"""A plain nn.Module as an architecture to train. docs/models.md has the contract."""

import ast
import inspect
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from babylm.errors import UserError, require
from babylm.models.base import (
    BIDIRECTIONAL,
    CAUSAL,
    REPLACED_LABELS,
    Head,
    LanguageModel,
    check_sizes,
    halved_sizes,
    has_hooks,
)
from babylm.models.fast_ops import moved, padding_last, select
from babylm.models.inputs import Inputs, States, named_by
from babylm.models.probing import agree, disturbed, one_line, probe_mode
from babylm.models.rotary import Rotary
from babylm.tokenization.vocabulary import Vocabulary

# The constructor gets those of these that it declares. `outputs` is vocab_size, or 2 for replaced token detection.
SUPPLIED = ("vocab_size", "outputs", "max_seq_len", "pad_id", "bos_id", "eos_id", "mask_id", "vocabulary")
_KINDS = {"causal": CAUSAL, "bidirectional": BIDIRECTIONAL, "both": CAUSAL | BIDIRECTIONAL}


@dataclass(frozen=True)
class Plain:
    """`settings` are the other arguments of `network`'s constructor."""

    network: type[nn.Module]
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        name, declared = self.network.__name__, inspect.signature(self.network.forward).parameters
        require(
            "bidirectional" not in self.attention or "attention_mask" in declared,
            f"{name} sees later tokens, and so would see padding. Give its forward the argument attention_mask.",
        )
        require(
            len(self.attention) == 1 or "causal" in declared,
            f"{name} gives both kinds of attention. Give its forward the argument causal, which says which is wanted.",
        )
        for key, value in self.settings.items():
            require(key not in SUPPLIED, f"model.{key} comes from the tokenizer or the data: remove it.")
            require(
                _is_literal(value),
                f"model.{key} is a {type(value).__name__}, which an export cannot store. "
                "Use numbers, text, lists and dictionaries.",
            )
        # Another network may mean something else by these names, such as feed_forward=0 for none.
        if issubclass(self.network, Rotary) and (sizes := self._usual_sizes()):
            check_sizes(self.settings.get("dropout") or 0, **sizes)

    def _setting(self, key: str) -> Any:
        declared = inspect.signature(self.network).parameters
        return self.settings.get(key, declared[key].default if key in declared else None)

    def _usual_sizes(self) -> dict[str, Any] | None:
        """Its sizes, if they have the names of GPT-BERT's."""
        sizes = {key: self._setting(key) for key in ("layers", "width", "heads", "feed_forward")}
        return sizes if all(isinstance(size, int) for size in sizes.values()) else None

    @property
    def reads_vocabulary(self) -> bool:
        return "vocabulary" in inspect.signature(self.network).parameters

    @property
    def attention(self) -> frozenset[str]:
        kind = getattr(self.network, "attention_kind", "causal")
        require(
            isinstance(kind, str) and kind in _KINDS,
            f'{self.network.__name__}.attention_kind is {kind!r}. It should be "causal", "bidirectional" or "both".',
        )
        return _KINDS[kind]

    def build(
        self, vocabulary: Vocabulary, max_seq_len: int, *, attention: frozenset[str], head: Head = "tokens"
    ) -> LanguageModel:
        # Importing transformers takes seconds, and a mistake in the settings should be reported sooner.
        from babylm.models import modeling_plain as modeling

        name, declared = self.network.__name__, inspect.signature(self.network).parameters
        require(
            attention <= self.attention,
            f"{name} gives only {min(self.attention)} attention. Choose another objective, or set its attention_kind.",
        )
        require(
            head == "tokens" or "outputs" in declared,
            f"objective=rtd needs two logits a token from {name}. Give its constructor the argument outputs, "
            "the size of its head.",
        )
        outputs = vocabulary.size if head == "tokens" else len(REPLACED_LABELS)
        ids = (vocabulary.pad_id, vocabulary.bos_id, vocabulary.eos_id, vocabulary.mask_id)
        supplied = zip(SUPPLIED[:-1], (vocabulary.size, outputs, max_seq_len, *ids), strict=True)
        config: Any = modeling.PlainConfig(
            arguments=repr({key: value for key, value in supplied if key in declared} | self.settings),
            vocab_size=vocabulary.size,
            is_decoder=attention == CAUSAL,
            bos_token_id=vocabulary.bos_id,
            eos_token_id=vocabulary.eos_id,
            pad_token_id=vocabulary.pad_id,
        )
        if self.reads_vocabulary:
            config.vocabulary = json.dumps(vars(vocabulary))
        config.own_classes, config.attention_kinds = {"network": self.network}, sorted(self.attention)
        chosen: Any = modeling.PlainForCausalLM if attention == CAUSAL else modeling.PlainForMaskedLM
        if head == "replaced":
            chosen, config.id2label = modeling.PlainForTokenClassification, dict(REPLACED_LABELS)
            config.label2id = {label: index for index, label in REPLACED_LABELS.items()}
        try:
            model = PlainLanguageModel(chosen(config))
        except ValueError as error:
            raise UserError(f"{name} refuses the model.* settings: {one_line(error)}.") from error
        body = model.pretrained.model
        limit = getattr(body.network, "max_length", max_seq_len if "max_seq_len" in declared else None)
        require(
            not limit or max_seq_len <= limit, f"Rows of {max_seq_len} tokens do not fit {name}.max_length={limit}."
        )
        require(next(model.parameters(), None) is not None, f"{name} has no parameters to train.")
        config.max_position_embeddings, config.trained_length = limit, getattr(body.network, "trained_length", None)
        _probe(body, vocabulary, min(5, max_seq_len), outputs, attention)
        model.splits = config.narrows and _splits(model, _probe_ids(vocabulary, min(5, max_seq_len)), attention)
        _probe_layers(body, _probe_ids(vocabulary, min(5, max_seq_len)), attention)
        return model.train()

    def shrunk(self) -> "Plain":
        """Halves the usual sizes, or else `layers` alone."""
        if (sizes := self._usual_sizes()) and sizes["heads"] > 0:
            halved = {key: size for key, size in halved_sizes(**sizes).items() if sizes[key] > 0}
            return Plain(self.network, self.settings | halved)
        fewer = {"layers": max(1, layers // 2)} if isinstance(layers := self._setting("layers"), int) else {}
        return Plain(self.network, self.settings | fewer)


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _probe_ids(vocabulary: Vocabulary, length: int) -> Tensor:
    return (vocabulary.size - 1 - torch.arange(3 * length).view(3, length)) % vocabulary.size


def _splits(model: "PlainLanguageModel", ids: Tensor, attention: frozenset[str]) -> bool:
    """Whether the network's `forward` is its `head` after its `hidden`."""
    body = model.pretrained.model
    # Of the class that has the forward: a subclass's own may do more, if only in training.
    owner = next(kind for kind in type(body.network).__mro__ if "forward" in vars(kind))
    if not inspect.isfunction(vars(owner).get("hidden")):
        return False
    kinds = [kind == "causal" for kind in attention]
    with probe_mode(body), disturbed(body):
        try:
            halves = [model.predict(model.up_to_head(Inputs(ids, None, causal))) for causal in kinds]
        except Exception:
            # The method may be meant for something else.
            return False
        return all(agree(found, body.run(ids, None, causal)[0]) for found, causal in zip(halves, kinds, strict=True))


def _probe_layers(body: Any, ids: Tensor, attention: frozenset[str]) -> None:
    """Note in the config whether the network's `layer_by_layer` may stand for its `forward`."""
    network, config = body.network, body.config
    # Of the class that has the forward and the `hidden`: a subclass's own may do more.
    owners = {
        next((k for k in type(network).__mro__ if name in vars(k)), None) for name in ("forward", "layer_by_layer")
    }
    if len(owners) > 1 or getattr(type(network), "hidden", None) is not getattr(owners.pop(), "hidden", None):
        return
    with probe_mode(body), disturbed(body):
        for causal in (kind == "causal" for kind in attention):
            try:
                states, weights = body.layer_by_layer(body.get_input_embeddings()(ids), None, causal, None, None)
                if not (weights and agree(network.head(states[-1]).flatten(0, 1), body.run(ids, None, causal)[0])):
                    return
            except Exception:
                # A block of the user's may not take the attention that it is handed.
                return
    config.shows_layers, config.caches = True, type(network) is Rotary
    config.num_hidden_layers, config.num_attention_heads = len(weights), weights[0].shape[1]


def _probe(body: Any, vocabulary: Vocabulary, length: int, outputs: int, attention: frozenset[str]) -> None:
    """Check what the network returns, and note in its config what its head allows."""
    name, head, config = type(body.network).__name__, getattr(body.network, "head", None), body.config
    ids = _probe_ids(vocabulary, length)
    kinds, read = [kind == "causal" for kind in sorted(attention)], []
    with probe_mode(body), disturbed(body):
        watch = head.register_forward_pre_hook(lambda _, x: read.append(x)) if isinstance(head, nn.Module) else None
        with watch or nullcontext():
            whole = [_checked_logits(body, name, ids, causal, outputs) for causal in kinds]
        state = read[0][0] if len(read) == len(kinds) and read[0] else None
        if not (isinstance(state, Tensor) and state.dim() == 3 and state.shape[:2] == ids.shape):
            return
        config.hidden_size, config.narrows = state.shape[2], True
        # Out of order, so that a head that looks at its neighbours or its place shows itself.
        positions = torch.tensor([ids.numel() - 1, 1, length, 0])
        try:
            narrowed = [body.run(ids, None, causal, positions)[0] for causal in kinds]
            config.narrows = all(agree(a, b.flatten(0, 1)[positions]) for a, b in zip(narrowed, whole, strict=True))
        except Exception:
            # A network may reject the shortcut in any way it likes.
            config.narrows = False


def _checked_logits(body: Any, name: str, ids: Tensor, causal: bool, outputs: int) -> Tensor:
    try:
        logits = body.call(ids, None, causal)
    except Exception as error:
        raise UserError(f"{name}.forward fails on input_ids of shape {list(ids.shape)}: {one_line(error)}.") from error
    wanted = [*ids.shape, outputs]
    if not (isinstance(logits, Tensor) and logits.is_floating_point() and list(logits.shape) == wanted):
        found = f"{logits.dtype} {list(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UserError(
            f"{name}.forward should return one tensor of logits [rows, length, outputs], here {wanted}, "
            f"but returned {found}."
        )
    return logits


class PlainLanguageModel(LanguageModel):
    _is_compiled = splits = False

    @property
    def width(self) -> int | None:
        return self.pretrained.config.hidden_size

    @property
    def masks_documents(self) -> bool:
        # Of its own class: a subclass of a network that takes them may mix tokens in further ways.
        forward = vars(type(self.pretrained.model.network)).get("forward")
        return forward is not None and "documents" in inspect.signature(forward).parameters

    @property
    def gains_from_compiling_on_cpu(self) -> bool:  # type: ignore[override]
        return self.splits

    def encode(self, inputs: Inputs) -> States:
        body = self.pretrained.model
        network, given = body.network, (inputs.ids, inputs.attention_mask, inputs.causal, inputs.positions)
        inputs = inputs._replace(attached=named_by(network.forward, inputs.attached))
        if inputs.wants_layers:
            require(self.width, f"the objective reads layers, which needs a `head` in {type(network).__name__}.")
            # A compiled block would keep the hook of its first call.
            with torch.compiler.set_stance("force_eager"):
                blocks = list(dict.fromkeys(_blocks(network, network.head)))
                logits, layers = body.run(*given, inputs.documents, inputs.attached, blocks)
            return States(layers[:, -1], logits, layers)
        may_split = (
            self.splits
            and not (has_hooks(network) or "forward" in vars(network) or body.gradient_checkpointing)
            and len(named_by(network.hidden, inputs.attached)) == len(inputs.attached)
        )
        with self._eager_in_eval():
            if may_split and (body.takes_rows or not isinstance(inputs.causal, Tensor)):
                return States(self.up_to_head(inputs))
            logits, vectors = body.run(*given, inputs.documents, inputs.attached)
        return States(vectors, logits)

    def up_to_head(self, inputs: Inputs) -> Tensor:
        """The network's own `hidden`, at the positions."""
        body, (input_ids, attention_mask, causal, positions, documents, causal_rows, attached, _) = (
            self.pretrained.model,
            inputs,
        )
        if attention_mask is not None:
            input_ids, attention_mask, moved_to = padding_last(input_ids, attention_mask)
            positions, attached = moved_to if positions is None else moved_to[positions], moved(attached, moved_to)
        options = body.options(input_ids, attention_mask, causal, documents) | dict(attached)
        if causal_rows is not None and "causal_rows" in inspect.signature(body.network.hidden).parameters:
            options["causal_rows"] = causal_rows
        return select(body.network.hidden(input_ids, **options), positions).flatten(0, -2)

    def predict(self, vectors: Tensor) -> Tensor:
        return self.pretrained.model.network.head(vectors[None]).squeeze(0)

    def _eager_in_eval(self) -> AbstractContextManager:
        return torch.compiler.set_stance("force_eager") if self._is_compiled and not self.training else nullcontext()

    def start_from_counts(self, counts: Tensor) -> None:
        if start := getattr(self.pretrained.model.network, "start_from_counts", None):
            start(counts)

    def compile_body(self) -> None:
        """Block by block: equal blocks share one graph. The head is compiled with the loss."""
        network = self.pretrained.model.network
        for block in _blocks(network, getattr(network, "head", None)):
            block.compile(dynamic=False)
            self._is_compiled = True


def _blocks(module: nn.Module, head: nn.Module | None) -> Iterator[nn.Module]:
    for child in module.children():
        if child is not head:
            yield from child if isinstance(child, nn.ModuleList | nn.Sequential) else _blocks(child, head)
