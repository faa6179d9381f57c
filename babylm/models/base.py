"""What training needs from a model, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from torch import Tensor, nn

from babylm.errors import require
from babylm.models.isolation import piece_by_piece
from babylm.tokenization.vocabulary import Vocabulary

if TYPE_CHECKING:
    from transformers import PreTrainedModel

CAUSAL = frozenset({"causal"})
BIDIRECTIONAL = frozenset({"bidirectional"})

Head = Literal["tokens", "replaced"]
REPLACED_LABELS = {0: "original", 1: "replaced"}
_STOCK_PACKAGES = frozenset({"babylm", "torch", "transformers", "transformers_modules"})


class LanguageModel(nn.Module, ABC):
    """Wraps `pretrained`, the transformers model that is exported."""

    _offered: list[Tensor | None] | None = None
    _marker: int | None = None

    def __init__(self, pretrained: "PreTrainedModel") -> None:
        super().__init__()
        self.pretrained = pretrained

    @property
    def width(self) -> int | None:
        """The size of the hidden states that `with_hidden` gives; None if it gives none."""
        return None

    @abstractmethod
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        causal: bool | Tensor,
        positions: Tensor | None,
    ) -> Tensor:
        """Return logits [n, vocabulary], or [n, 2] from the head "replaced".

        input_ids: int64 [rows, length].
        attention_mask: bool [rows, length], false at padding; None if there is none.
        causal: for the whole batch, or bool [rows].
        positions: int64 [n], indices into the flattened batch; None for all. The head sees only these.
        """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs) if self._marker is None else self._isolated(*args, **kwargs)

    @property
    def masks_documents(self) -> bool:
        """Whether `forward` takes `documents` too. If not, each document is passed to it as a row of its own."""
        return False

    def _isolated(
        self, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor, positions: Tensor | None
    ) -> Tensor:
        assert self._marker is not None
        inputs, documents = (input_ids, attention_mask, causal, positions), (input_ids == self._marker).cumsum(dim=1)
        if self.masks_documents:
            return super().__call__(*inputs, documents=documents)
        offered = self._offered
        with isolating(self, None):
            logits, hidden = piece_by_piece(self.with_hidden, *inputs, documents)
        self._offered = offered
        self.offer_hidden(hidden)
        return logits

    def with_hidden(
        self, input_ids: Tensor, attention_mask: Tensor | None, causal: bool | Tensor, positions: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The logits of `forward`, and the last hidden states [n, width] that it offered for the same positions."""
        offered: list[Tensor | None] = []
        self._offered = offered
        try:
            logits = self(input_ids, attention_mask, causal, positions)
        finally:
            self._offered = None
        hidden = offered[0] if len(offered) == 1 else None
        return logits, hidden if hidden is not None and len(hidden) == len(logits) else None

    def offer_hidden(self, hidden: Tensor | None) -> None:
        """For `forward` to call with what its head reads. This way `with_hidden` passes by no override."""
        if self._offered is not None:
            self._offered.append(hidden)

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


def is_altered(model: nn.Module) -> bool:
    """Whether the user's code runs in `model`. A shortcut that suits the stock classes may then pass it by."""
    return any(
        type(module).__module__.partition(".")[0] not in _STOCK_PACKAGES or "forward" in vars(module)
        for module in model.modules()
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
