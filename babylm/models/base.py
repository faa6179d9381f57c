"""What training needs from a model, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from torch import Tensor, nn

from babylm.errors import require
from babylm.models.inputs import Inputs, States, named_by, piece_by_piece
from babylm.tokenization.vocabulary import Vocabulary

if TYPE_CHECKING:
    from transformers import PreTrainedModel

CAUSAL = frozenset({"causal"})
BIDIRECTIONAL = frozenset({"bidirectional"})

Head = Literal["tokens", "replaced"]
REPLACED_LABELS = {0: "original", 1: "replaced"}
_STOCK_PACKAGES = frozenset({"babylm", "torch", "transformers", "transformers_modules"})


class LanguageModel(nn.Module, ABC):
    """Wraps `pretrained`, the transformers model that is exported. Its logits are `head(hidden(inputs))`.

    An architecture gives `encode` and, if its head can run by itself, `predict`. Or it overrides `forward` alone.
    """

    # While an override of `forward` runs: what it was called for, and what `encode` gave it.
    _call: tuple[Inputs, list[States]] | None = None
    _marker: int | None = None
    # Whether a long run on a CPU is known to be faster compiled.
    gains_from_compiling_on_cpu = False

    def __init__(self, pretrained: "PreTrainedModel") -> None:
        super().__init__()
        self.pretrained = pretrained

    @property
    def width(self) -> int | None:
        """The size of the vectors that `hidden` gives; None if it gives none."""
        return None

    @property
    def masks_documents(self) -> bool:
        """Whether `encode` heeds `documents`. If not, each document is passed to it as a row of its own."""
        return False

    def encode(self, inputs: Inputs) -> States:
        """Run the network up to its head, or through it if the two cannot be parted."""
        raise NotImplementedError

    def predict(self, vectors: Tensor) -> Tensor:
        """The head alone, for the states to which `encode` added no logits."""
        raise NotImplementedError

    def hidden(self, inputs: Inputs) -> States:
        """What the head reads at `inputs.positions`."""
        if self._marker is None:
            return self._through_overrides(inputs)
        inputs = inputs._replace(documents=(inputs.ids == self._marker).cumsum(dim=1))
        return (
            self._through_overrides(inputs) if self.masks_documents else piece_by_piece(self._through_overrides, inputs)
        )

    def head(self, states: States) -> Tensor:
        """Logits [n, vocabulary], or [n, 2] from the head "replaced"."""
        if states.logits is not None:
            return states.logits
        assert states.vectors is not None
        return self.predict(states.vectors)

    def __call__(
        self, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor, positions: Tensor | None
    ) -> Tensor:
        return self.logits(Inputs(input_ids, attention_mask, causal, positions))

    def logits(self, inputs: Inputs) -> Tensor:
        return self.head(self.hidden(inputs))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        positions: Tensor | None,
        documents: Tensor | None = None,
    ) -> Tensor:
        """The logits. It runs only where a user has overridden or hooked it."""
        inputs = Inputs(input_ids, attention_mask, causal, positions, documents)
        asked, encoded = self._call or (inputs, [])
        encoded.append(states := self.encode(inputs._replace(attached=asked.attached, wants_layers=asked.wants_layers)))
        return self.head(states)

    def _through_overrides(self, inputs: Inputs) -> States:
        if getattr(self.forward, "__func__", None) is LanguageModel.forward and not has_hooks(self):
            return self.encode(inputs)
        encoded: list[States] = []
        self._call = inputs, encoded
        try:
            options: Any = {} if inputs.documents is None else {"documents": inputs.documents}
            options |= named_by(self.forward, inputs.attached)
            logits = super().__call__(inputs.ids, inputs.attention_mask, inputs.causal, inputs.positions, **options)
        finally:
            self._call = None
        vectors = encoded[0].vectors if len(encoded) == 1 else None
        is_shown = vectors is not None and len(vectors) == len(logits)
        return encoded[0]._replace(logits=logits) if is_shown else States(None, logits)

    def start_from_counts(self, counts: Tensor) -> None:
        """Called on a new model with each token's count in the training text."""

    @abstractmethod
    def compile_body(self) -> None:
        """Compile the part before the head, whose shapes are static. Eval mode keeps running it eagerly."""


@contextmanager
def isolating(model: nn.Module, marker: int | None) -> Iterator[None]:
    """In the block, each `marker` token opens a document, and the networks in `model` see only inside one."""
    before = {part: part._marker for part in model.modules() if isinstance(part, LanguageModel)}
    for part in before:
        part._marker = marker
    try:
        yield
    finally:
        for part, own in before.items():
            part._marker = own


class Architecture(Protocol):
    """An option of the `model` group."""

    @property
    def attention(self) -> frozenset[str]:
        """The kinds that one set of weights can give: "causal", "bidirectional" or both."""

    def build(
        self, vocabulary: Vocabulary, max_seq_len: int, *, attention: frozenset[str], head: Head = "tokens"
    ) -> LanguageModel:
        """A model in training mode, with weights drawn from torch's global generator."""

    def shrunk(self) -> "Architecture":
        """A smaller one of the same kind: the generator of replaced token detection."""


def is_stock(part: object) -> bool:
    """Whether its class is ours or a library's, and not the user's."""
    return type(part).__module__.partition(".")[0] in _STOCK_PACKAGES


def is_altered(model: nn.Module) -> bool:
    """Whether the user's code runs in `model`. A shortcut that suits the stock classes may then pass it by."""
    return any(not is_stock(module) or "forward" in vars(module) for module in model.modules())


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def check_sizes(dropout: float, **sizes: int | None) -> None:
    require(0 <= dropout < 1, f"model.dropout={dropout}: it should be at least 0 and less than 1.")
    for name, size in sizes.items():
        require(size is None or size >= 1, f"model.{name}={size}: it should be at least 1.")
    width, heads = sizes.get("width"), sizes.get("heads")
    if width and heads:
        require(width % heads == 0, f"model.width={width} should be a multiple of model.heads={heads}.")


def halved_sizes(layers: int, width: int, heads: int, feed_forward: int) -> dict[str, int]:
    """About half of each size, with heads as wide as before."""
    fewer_heads = max(1, heads // 2)
    return {
        "layers": max(1, layers // 2),
        "width": width // heads * fewer_heads,
        "heads": fewer_heads,
        "feed_forward": max(1, feed_forward // 2),
    }
