"""Tokenizes candidates and lays them out as model inputs, so that nothing is computed twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from babylm.corpus.tables import UnusableRows
from babylm.errors import require
from babylm.evaluation.formats import Item
from babylm.evaluation.tasks import too_long
from babylm.models.inputs import window_columns, window_of

# Tokenizes candidates, and finds the tokens that are scored.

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


# Lays candidates out as model inputs, so that nothing is computed twice.

if TYPE_CHECKING:
    pass

# Attention grows with the square of a row, so a tree is closed at this size unless it shares a long prefix.
_TREE_SIZE = 64


@dataclass(frozen=True)
class Batch:
    """Lookup k reads `targets[k]` at `positions[k]`, for the scored token with the number `owners[k]`."""

    ids: np.ndarray  # [rows, length]
    positions: np.ndarray  # [lookups], flat indices into ids
    targets: np.ndarray  # [lookups]
    owners: np.ndarray  # [lookups]; the scored tokens of all candidates are numbered in order
    # For prefix trees, [rows, length]: each token's place in its sentence, and where its subtree ends.
    depths: np.ndarray | None = None
    ends: np.ndarray | None = None


def row_batches(
    candidates: Sequence[Candidate],
    batch_tokens: int,
    *,
    shift: int = 0,
    mask_id: int | None = None,
    label: int | None = None,
    drop_last: bool = False,
) -> Iterator[Batch]:
    """Batches of distinct rows of one length, so without padding.

    Token i is read at i - `shift`. With `mask_id`, it has a row of its own in which it is masked.
    With `label`, that class is looked up in place of the token.
    """
    by_length, firsts = defaultdict(list), first_numbers(candidates)
    for index, candidate in enumerate(candidates):
        by_length[len(candidate.ids)].append(index)
    # The longest come first, so that a lack of memory shows at once.
    for length in sorted(by_length, reverse=True):
        members = by_length[length]
        ids = np.array([candidates[index].ids for index in members], dtype=np.int32)
        member = np.repeat(np.arange(len(members)), [len(candidates[index].scored) for index in members])
        scored = np.array([position for index in members for position in candidates[index].scored])
        targets = ids[member, scored] if label is None else np.full(len(scored), label)
        owners, row_of = np.concatenate([np.arange(*firsts[index : index + 2]) for index in members]), member
        if mask_id is not None:
            ids, row_of = ids[member], np.arange(len(member))
            ids[row_of, scored] = mask_id
        rows, same_as = _distinct_rows(ids[:, :-1] if drop_last else ids)
        width = rows.shape[1]
        positions = same_as[row_of] * width + scored - shift
        order = np.argsort(positions, kind="stable")
        positions, targets, owners = positions[order], targets[order], owners[order]
        step = max(1, batch_tokens // width)
        for start in range(0, len(rows), step):
            part = slice(*np.searchsorted(positions, [start * width, (start + step) * width]))
            yield Batch(rows[start : start + step], positions[part] - start * width, targets[part], owners[part])


def first_numbers(candidates: Sequence[Candidate]) -> np.ndarray:
    """The number of each candidate's first scored token, and at the end the count of all."""
    return np.cumsum([0, *(len(candidate.scored) for candidate in candidates)])


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # As opaque bytes, rows sort many times faster than with `axis=0`.
    opaque = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    _, first, inverse = np.unique(opaque, return_index=True, return_inverse=True)
    return rows[first], inverse


@dataclass
class _Tree:
    """Sentences that share their prefixes, as one row in depth-first order."""

    ids: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    lookups: list[tuple[int, int, int]] = field(default_factory=list)  # position, target, owner
    # The positions of the sentence that was added last.
    branch: list[int] = field(default_factory=list)

    def shared_with(self, inputs: tuple[int, ...]) -> int:
        for depth, (position, token) in enumerate(zip(self.branch, inputs, strict=False)):
            if self.ids[position] != token:
                return depth
        return min(len(self.branch), len(inputs))

    def add(self, candidate: Candidate, first: int, shared: int) -> None:
        new = candidate.ids[shared:-1]
        self.branch[shared:] = range(len(self.ids), len(self.ids) + len(new))
        self.ids += new
        self.depths += range(shared, shared + len(new))
        self.ends += [0] * len(new)
        for position in self.branch:
            self.ends[position] = len(self.ids)
        self.lookups += [(self.branch[i - 1], candidate.ids[i], n) for n, i in enumerate(candidate.scored, first)]


def tree_batches(
    candidates: Sequence[Candidate], batch_tokens: int, max_width: int, branching: bool = True
) -> Iterator[Batch]:
    """For a causal model: prefix trees, in which a token sees only those before it in its own sentence.

    Without `branching`, a row serves only sentences that continue each other, and the model needs no mask.
    """
    trees, firsts = [_Tree()], first_numbers(candidates).tolist()
    for index in sorted(range(len(candidates)), key=lambda index: candidates[index].ids[:-1]):
        inputs = candidates[index].ids[:-1]
        shared = trees[-1].shared_with(inputs)
        width = len(trees[-1].ids) + len(inputs) - shared
        is_full = width > min(max_width, max(_TREE_SIZE, 3 * shared)) if branching else shared < len(trees[-1].ids)
        if trees[-1].ids and shared < len(inputs) and is_full:
            trees.append(_Tree())
            shared = 0
        trees[-1].add(candidates[index], firsts[index], shared)
    trees.sort(key=lambda tree: len(tree.ids))
    while trees:
        width = len(trees[-1].ids)
        group = [trees.pop()]
        while trees and (len(group) + 1) * width <= batch_tokens and len(trees[-1].ids) >= 0.85 * width:
            group.append(trees.pop())
        batch = _padded(group, width)
        yield batch if branching else replace(batch, depths=None, ends=None)


def _padded(trees: list[_Tree], width: int) -> Batch:
    ids, depths = np.zeros((2, len(trees), width), dtype=np.int64)
    # Padding sees itself: a token that sees nothing would give NaN.
    ends = np.tile(np.arange(1, width + 1), (len(trees), 1))
    lookups = []
    for row, tree in enumerate(trees):
        size = len(tree.ids)
        ids[row, :size], depths[row, :size], ends[row, :size] = tree.ids, tree.depths, tree.ends
        lookups.append(np.array(tree.lookups) + np.array([row * width, 0, 0]))
    positions, targets, owners = np.concatenate(lookups).T
    return Batch(ids, positions, targets, owners, depths, ends)
