"""What models and maskers need to know about a tokenizer."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Vocabulary:
    """`special_ids` is sorted, and holds the four named ids and every other special token's."""

    size: int
    bos_id: int
    eos_id: int
    pad_id: int
    mask_id: int
    special_ids: tuple[int, ...]
    # By id: each token's text, and how often it occurs in the training text. Only a run fills them in.
    pieces: tuple[str, ...] = field(default=(), repr=False)
    counts: tuple[int, ...] = field(default=(), repr=False)
