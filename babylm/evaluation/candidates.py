"""Tokenizes candidates, and finds the tokens that are scored."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from babylm.errors import UserError, require
from babylm.evaluation.formats import Item

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ITEMS_PER_CALL = 1024


class Candidate(NamedTuple):
    ids: tuple[int, ...]
    # Positions in `ids`.
    scored: tuple[int, ...]


def encode_items(
    tokenizer: "PreTrainedTokenizerBase", items: Sequence[Item], context: int | None, *, shifted: bool
) -> list[list[Candidate]]:
    """The candidates of each item. `shifted`: tokens are read one position early, so the first is not."""
    require(
        getattr(tokenizer, "is_fast", False),
        f"{type(tokenizer).__name__} gives no offsets, which scoring needs. Use a fast tokenizer.",
    )
    encoded = []
    for start in range(0, len(items), _ITEMS_PER_CALL):
        chunk = items[start : start + _ITEMS_PER_CALL]
        output = tokenizer(
            [sentence for item in chunk for sentence in item.sentences],
            return_offsets_mapping=True,
            return_attention_mask=False,
            return_token_type_ids=False,
            split_special_tokens=True,
            verbose=False,
        )
        tokens = zip(output["input_ids"], output["offset_mapping"], strict=True)
        for item in chunk:
            candidates = []
            for sentence, completion in zip(item.sentences, item.completions, strict=True):
                ids, offsets = next(tokens)
                boundary = len(sentence) - len(completion)
                scored = [i for i in range(shifted, len(ids)) if offsets[i][1] > boundary]
                candidates.append(_checked(Candidate(tuple(ids), tuple(scored)), item, context))
            encoded.append(candidates)
    return encoded


def _checked(candidate: Candidate, item: Item, context: int | None) -> Candidate:
    if context is not None and len(candidate.ids) > context:
        raise UserError(
            f"{item.place}: a candidate has {len(candidate.ids)} tokens, but the model's context is "
            f"{context}. Use a model with a longer context, or an eval_data without this item."
        )
    if not candidate.scored:
        raise UserError(
            f"{item.place}: a candidate has no token that can be scored, and would always win. "
            "Without a start token the first token has no score, so write at least two."
        )
    return candidate
