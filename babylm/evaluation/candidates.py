"""Tokenizes candidates, and finds the tokens that are scored."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from babylm.corpus.tables import UnusableRows
from babylm.errors import require
from babylm.evaluation.formats import Item
from babylm.evaluation.tasks import too_long
from babylm.models.inputs import window_columns, window_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ITEMS_PER_CALL = 1024


class Candidate(NamedTuple):
    ids: tuple[int, ...]
    # Positions in `ids`.
    scored: tuple[int, ...]


def in_windows(candidate: Candidate, window: int | None, causal: bool) -> list[Candidate]:
    """Parts of at most `window` tokens, which together score what `candidate` does."""
    if window is None or (length := len(candidate.ids)) <= window:
        return [candidate]
    rows = np.array(candidate.ids)[window_columns(length, window)]
    numbers, places = window_of(np.array(candidate.scored), length, window, causal)
    return [Candidate(tuple(rows[n].tolist()), tuple(places[numbers == n].tolist())) for n in np.unique(numbers)]


def require_offsets(tokenizer: "PreTrainedTokenizerBase") -> None:
    require(
        getattr(tokenizer, "is_fast", False),
        f"{type(tokenizer).__name__} gives no offsets, which scoring needs. Use a fast tokenizer.",
    )


def encode_items(
    tokenizer: "PreTrainedTokenizerBase",
    items: Sequence[Item],
    context: int | None,
    *,
    shifted: bool,
    max_tokens: int | None = None,
) -> list[list[Candidate]]:
    """The candidates of each item. `shifted`: tokens are read one position early, so the first is not."""
    require_offsets(tokenizer)
    encoded = []
    unusable = {path: UnusableRows(path) for path in dict.fromkeys(item.path for item in items)}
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
                candidates.append(Candidate(tuple(ids), tuple(scored)))
            if problem := _problem(candidates, context, max_tokens):
                unusable[item.path].add(item.line + 1, problem)
            encoded.append(candidates)
    for rows in unusable.values():
        rows.refuse()
    return encoded


def _problem(candidates: list[Candidate], context: int | None, max_tokens: int | None) -> str | None:
    length = max(len(candidate.ids) for candidate in candidates)
    if context is not None and length > context:
        return (
            f": a candidate has {length} tokens, but the model's context is {context}. "
            "Use a model with a longer context, or an eval_data without this item."
        )
    if max_tokens is not None and length > max_tokens:
        return too_long(max_tokens)
    if not all(candidate.scored for candidate in candidates):
        return (
            ": a candidate has no token that can be scored, and would always win. "
            "Without a start token the first token has no score, so write at least two."
        )
    return None
