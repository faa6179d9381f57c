"""Reads every token of texts of any length. `Scorer` adds what a user calls."""

import copy
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from babylm.console import caution, progress_bar
from babylm.data.transforms import MARKER, MARKER_TOKEN
from babylm.errors import require
from babylm.evaluation.batches import Candidate, first_numbers, in_windows, require_offsets
from babylm.evaluation.loading import language_of, rule_of
from babylm.evaluation.passes import Measure, Reader, context_length, in_cache, log_probs, scoring_mode, usable_length
from babylm.evaluation.results import USUAL, Conventions, check_backend
from babylm.evaluation.suite import NO_SURPRISAL
from babylm.evaluation.tasks import MAX_TOKENS
from babylm.evaluation.words import Word, word_starters
from babylm.tokenization.folder import dropout_off

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from babylm.objectives.base import ScoringRule

# A masked model that must not see what follows predicts the first of these, so that the text does not seem to end.
MASKS = 3
# Laid out at once. This bounds the memory, however long the texts are.
_TOKENS_AT_ONCE = 1 << 21
_RULE_TOKENS = 2048


class Tokens(NamedTuple):
    """A text without special tokens."""

    ids: tuple[int, ...]
    # For each token, its first character, and the tokenizer's own number for its word.
    starts: list[int]
    words: list[int | None]
    # For a model of a transformed language: the order in which it reads them.
    order: list[int] | None = None

    def of(self, word: Word) -> range:
        """A token belongs to the word in which it begins."""
        return range(bisect_left(self.starts, word.with_space), bisect_left(self.starts, word.end))


@dataclass(eq=False)
class TokenScorer:
    """Scores in float32, on the model's device. `batch_tokens` changes memory and speed, not results."""

    model: "PreTrainedModel"
    tokenizer: "PreTrainedTokenizerBase"
    backend: str
    batch_tokens: int | None = None
    conventions: Conventions = USUAL

    def __post_init__(self) -> None:
        check_backend(self.backend)
        require_offsets(self.tokenizer)
        self.masks, self.shift = self.backend in ("mlm", "mntp"), int(self.backend in ("causal", "mntp"))
        require(
            not self.masks or self.tokenizer.mask_token_id is not None,
            f"backend={self.backend} needs a mask token, and this tokenizer has none. Use backend=causal.",
        )
        # For each task that has been tokenized, its candidates.
        self.encoded: dict[object, dict[int, list[Candidate]]] = {}
        self._readers: dict[object, Reader] = {}
        self.language = language_of(self.model.config)

    def by_default(self, **usual: bool) -> Self:
        """A scorer of the same model, with the `usual` conventions where the user has chosen none."""
        other = copy.copy(self)
        chosen: Any = {name: value for name, value in self.conventions._asdict().items() if value is not None}
        other.conventions = USUAL._replace(**usual | chosen)
        return other

    @cached_property
    def _own_rule(self) -> "ScoringRule | None":
        return rule_of(getattr(self.model.config, "babylm_scorer", None))

    @property
    def rule(self) -> "ScoringRule | None":
        rule = self._own_rule if self.conventions.rule else None
        return rule if rule and rule.backend == self.backend else None

    def forget_weights(self) -> None:
        """Call it when the model has got other weights, for which a shortcut may not hold."""
        self._readers.clear()

    @cached_property
    def specials(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tokens that the tokenizer puts before and after a text."""
        probe = self.tokenizer("a", return_special_tokens_mask=True)
        ids, added = probe["input_ids"], probe["special_tokens_mask"]
        return tuple(ids[: added.index(0)]), tuple(ids[len(added) - added[::-1].index(0) :])

    @property
    def opening(self) -> tuple[int, ...]:
        own, start = self.specials[0], self.tokenizer.bos_token_id
        if self.conventions.start_token is None:
            return own
        return (own or (() if start is None else (start,))) if self.conventions.start_token else ()

    @cached_property
    def starters(self) -> np.ndarray | None:
        return word_starters(self.tokenizer)

    @property
    def limit(self) -> int:
        return min(context_length(self.model) or MAX_TOKENS, MAX_TOKENS)

    def encode(self, texts: Sequence[str], **options: bool) -> Any:
        plain = {"return_attention_mask": False, "return_token_type_ids": False, "split_special_tokens": True}
        with dropout_off(self.tokenizer):
            return self.tokenizer(list(texts), verbose=False, **plain | options)

    def tokenize(self, texts: Iterable[str]) -> dict[str, Tokens]:
        if not (distinct := list(dict.fromkeys(texts))):
            return {}
        output = self.encode(distinct, return_offsets_mapping=True, add_special_tokens=False)
        words: Any = [output.word_ids(index) if self.conventions.within_word else [] for index in range(len(distinct))]
        parts = zip(distinct, output["input_ids"], output["offset_mapping"], words, strict=True)
        found = {text: Tokens(tuple(ids), [start for start, _ in offsets], own) for text, ids, offsets, own in parts}
        if language := self.language:
            return {
                text: own._replace(order=language.order_of(text, own.ids, own.starts)) for text, own in found.items()
            }
        return found

    def _in_its_language(self, text: Tokens) -> Tokens:
        if text.order is None:
            return text
        marker: Any = self.tokenizer.convert_tokens_to_ids(MARKER_TOKEN) if MARKER in text.order else None
        ids = tuple(marker if index == MARKER else text.ids[index] for index in text.order)
        return Tokens(ids, [], [None if index == MARKER else text.words[index] for index in text.order if text.words])

    def read(self, candidates: Iterable[Candidate], label: str, measure: Measure = log_probs) -> np.ndarray:
        """The `measure` of every scored token, in order. `label` names the work on the progress bar."""
        found, total = [], 0
        with scoring_mode(self.model) as model, progress_bar() as bar:
            line = bar.add_task(f"Scoring {label}")
            for chunk in self._chunks(candidates):
                self.check_embedding(chunk)
                bar.update(line, total=(total := total + sum(len(candidate.scored) for candidate in chunk)))
                if self.rule and measure is log_probs:
                    found.append(self._by_rule(model, self.rule, chunk, partial(bar.advance, line)))
                else:
                    found.append(self._reader(model, chunk).read(chunk, measure, partial(bar.advance, line)))
        return np.concatenate(found) if found else np.zeros(0)

    def sums(self, candidates: Iterable[Candidate], label: str) -> dict[Candidate, float]:
        """Each candidate's log-probability. Equal ones are scored once, and so tie exactly."""
        if not (distinct := list(dict.fromkeys(candidates))):
            return {}
        sums = np.add.reduceat(self.read(distinct, label), first_numbers(distinct)[:-1])
        return dict(zip(distinct, sums.tolist(), strict=True))

    def read_texts(
        self, texts: Sequence[Tokens], measure: Measure = log_probs, *, left_only: bool = False, one_more: bool = False
    ) -> list[np.ndarray]:
        """For each text, the `measure` of each token. A first token with nothing to be predicted from has NaN.

        left_only: a masked model sees only what comes before a token.
        one_more: a causal model's prediction after the last token is measured too.
        """
        given, texts = texts, [self._in_its_language(text) for text in texts]
        closing = () if self.backend == "causal" else self.specials[1]
        room = min(self.limit, usable_length(self.model) or self.limit) - len(self.opening) - len(closing)
        room -= (MASKS - 1) * (self.masks and left_only)
        if any(len(text.ids) > room for text in texts):
            caution(f"some texts are longer than the model's {room:,} tokens. There a word sees half as many or more.")
        blind = int(self.shift and not self.opening)
        lay_out = self._causal if self.backend == "causal" else self._masked_at_the_end if left_only else self._masked
        rows = [text._replace(ids=(*text.ids, *text.ids[-1:] * one_more)) for text in texts]
        values = self.read((each for text in rows for each in lay_out(text, blind, room)), "texts", measure)
        require(not np.isnan(values).any(), "the model gives a score that is not finite. Training may have diverged.")
        parts = np.split(values, np.cumsum([max(0, len(text.ids) - blind) for text in rows])[:-1]) if rows else []
        gap = np.full((blind, *values.shape[1:]), np.nan)
        found = [np.concatenate([gap[: len(text.ids)], part]) for text, part in zip(rows, parts, strict=True)]
        return [_as_written(own, text.order) for own, text in zip(found, given, strict=True)]

    def surprisals(self, words: Sequence[Word], left_only: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The surprisal of each word, region or sentence, and its number of scored tokens.

        An empty one has 0. One that has no token of its own, or whose first token cannot be scored, has NaN.
        """
        require(self.backend != "rtd", f"there is no surprisal: {NO_SURPRISAL}.")
        tokens = self.tokenize(word.text for word in words)
        # In a transformed language, a word's tokens need not be neighbours.
        may_correct = self.backend == "causal" and not (self.language or self.rule)
        corrects = bool(self.conventions.word_boundary) and may_correct and self.starters is not None
        measure = self._with_boundary() if corrects else log_probs
        values = self.read_texts(list(tokens.values()), measure, left_only=left_only, one_more=corrects)
        by_text = {
            text: found.reshape(len(found), -1 if len(found) else 1) for text, found in zip(tokens, values, strict=True)
        }
        starters = set(self.starters.tolist()) if corrects and self.starters is not None else set()
        surprisals, counts = np.zeros(len(words)), np.zeros(len(words), dtype=int)
        for index, word in enumerate(words):
            if word.start == word.end:
                continue
            text, found, own = word.text, by_text[word.text], tokens[word.text].of(word)
            is_whole = word.with_space == 0 and word.end >= len(text)
            read = found[own.start : own.stop, 0]
            read = read[~np.isnan(read)] if is_whole and " " in text else read
            surprisal, counts[index] = (-read.sum() if len(read) else np.nan), np.isfinite(read).sum()
            # Pimentel and Meister's correction: a word pays for its own end, and not for that of the word before.
            if corrects and len(read):
                if word.end == len(text) or text[word.end].isspace():
                    surprisal -= found[own.stop, 1]
                if word.start == 0 or word.with_space < word.start:
                    is_marked = own.start > 0 or tokens[text].ids[0] in starters
                    surprisal += np.nan_to_num(found[own.start, 1 if is_marked else 2])
            surprisals[index] = surprisal
        require(not np.isinf(surprisals).any(), "the model gives a surprisal that is not finite.")
        return surprisals, counts

    def check_embedding(self, candidates: Iterable[Candidate]) -> None:
        rows = getattr(self.model.config.get_text_config(), "vocab_size", None)
        if rows is None or self._vocabulary_size <= rows:
            return
        sizes = f"the tokenizer has {self._vocabulary_size:,} tokens, but the model's embedding has {rows:,}"
        used = max([self.tokenizer.mask_token_id if self.masks else 0, *(max(each.ids) for each in candidates)])
        # Some published models have a spare token or two, which no text gives.
        require(
            used < rows,
            f"{sizes}, and scoring needs id {used}. Save the tokenizer that the model was trained with, "
            "or call resize_token_embeddings and train the new tokens.",
        )
        caution(f"{sizes}. No item needs the others, but check that the two belong together.")

    @cached_property
    def _vocabulary_size(self) -> int:
        return max(self.tokenizer.get_vocab().values()) + 1

    def _chunks(self, candidates: Iterable[Candidate]) -> Iterator[list[Candidate]]:
        chunk, size = [], 0
        for candidate in candidates:
            chunk.append(candidate)
            if (size := size + len(candidate.ids) * (len(candidate.scored) if self.masks else 1)) > _TOKENS_AT_ONCE:
                yield chunk
                chunk, size = [], 0
        yield from [chunk] * bool(chunk)

    def _by_rule(
        self,
        model: "PreTrainedModel",
        rule: "ScoringRule",
        candidates: Sequence[Candidate],
        advance: Callable[[int], Any],
    ) -> np.ndarray:
        firsts, by_length = first_numbers(candidates), defaultdict(list)
        for number, candidate in enumerate(candidates):
            by_length[len(candidate.ids)].append(number)
        values, device = np.empty(firsts[-1]), next(model.parameters()).device
        for length, numbers in by_length.items():
            rows = max(1, (self.batch_tokens or _RULE_TOKENS) // length)
            for batch in (numbers[start : start + rows] for start in range(0, len(numbers), rows)):
                ids = torch.tensor([candidates[number].ids for number in batch], device=device)
                scored = torch.tensor(np.array([np.isin(range(length), candidates[n].scored) for n in batch])).to(
                    device
                )
                found = rule.log_probs(model, ids, scored, self.tokenizer.mask_token_id)
                require(
                    isinstance(found, Tensor) and found.shape == ids.shape,
                    f"{type(rule).__name__}.log_probs should return a tensor of scores, {list(ids.shape)}.",
                )
                places = np.concatenate([np.arange(*firsts[number : number + 2]) for number in batch])
                values[places] = found[scored].double().cpu().numpy()
                advance(len(places))
        return values

    def _reader(self, model: "PreTrainedModel", candidates: Sequence[Candidate]) -> Reader:
        """The search for shortcuts is made once, unless `model` is a passing copy in float32."""
        key = (next(model.parameters()).device, self.batch_tokens)
        if model is self.model and key in self._readers:
            return self._readers[key]
        sample = max(candidates, key=lambda candidate: len(candidate.ids))
        reader = Reader(model, self.backend, self.tokenizer.mask_token_id, self.batch_tokens, sample)
        if model is self.model and reader.has_probed:
            self._readers[key] = reader
        return reader

    def _causal(self, text: Tokens, blind: int, room: int) -> Iterator[Candidate]:
        """Windows that move by half their length. Each scores the tokens that no earlier one has."""
        first, done, opening = 0, blind, self.opening
        while done < len(text.ids):
            end = min(first + room, len(text.ids))
            yield Candidate(
                (*opening, *text.ids[first:end]), tuple(range(len(opening) + done - first, len(opening) + end - first))
            )
            first, done = first + max(1, room // 2), end

    def _masked_at_the_end(self, text: Tokens, blind: int, room: int) -> Iterator[Candidate]:
        after = (*[self.tokenizer.mask_token_id] * (MASKS - 1), *self.specials[1])
        for window in self._causal(text, blind, room):
            yield from (Candidate((*window.ids[: place + 1], *after), (place,)) for place in window.scored)

    def _masked(self, text: Tokens, blind: int, room: int) -> Iterator[Candidate]:
        """Pseudo-likelihood. Kauf and Ivanova's also masks the later tokens of a token's word."""
        opening, closing, index = self.opening, self.specials[1], blind
        if len(text.ids) <= blind:
            return
        whole = Candidate(
            (*opening, *text.ids, *closing), tuple(range(len(opening) + blind, len(opening) + len(text.ids)))
        )
        for window in in_windows(whole, len(opening) + room + len(closing), causal=False):
            if not self.conventions.within_word:
                yield window
                continue
            for place in window.scored:
                ids, later = list(window.ids), 1
                while place + later < len(ids) and text.words[index + later : index + later + 1] == [text.words[index]]:
                    ids[place + later], later = self.tokenizer.mask_token_id, later + 1
                yield Candidate(tuple(ids), (place,))
                index += 1

    def _with_boundary(self) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """Three log-probabilities: of the token, of any that ends a word, and of any that can open a text."""
        assert self.starters is not None
        starters, end_of_text = torch.from_numpy(self.starters), self.tokenizer.eos_token_id

        def measure(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
            is_starter = logits.new_zeros(logits.shape[1])
            is_starter[starters[starters < len(is_starter)]] = 1
            sums = []
            for part in in_cache(logits):
                top = part.amax(dim=1)
                shares = (part - top[:, None]).exp_()
                total = shares.sum(dim=1)
                ending = shares[:, end_of_text].clone() if end_of_text in range(len(is_starter)) else 0
                marked = shares.mul_(is_starter).sum(dim=1)
                sums.append(
                    torch.stack([total, marked, total - marked + ending], 1).clamp(min=1e-37).log() + top[:, None]
                )
            found = torch.cat(sums)[rows]
            return torch.cat([logits[rows, targets][:, None], found[:, 1:]], dim=1) - found[:, :1]

        return measure


def _as_written(values: np.ndarray, order: list[int] | None) -> np.ndarray:
    """Values back in the order of the text. The token that is read before a marker, or else after it, pays for it."""
    if not order:
        return values
    places = np.array(order)
    real, markers = np.flatnonzero(places != MARKER), np.flatnonzero(places == MARKER)
    found, payers = values[real], (np.searchsorted(real, markers) - 1).clip(min=0)
    np.add.at(found.reshape(len(real), -1)[:, 0], payers, np.nan_to_num(values.reshape(len(order), -1)[markers, 0]))
    return found[np.argsort(places[real])]
