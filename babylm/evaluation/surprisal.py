"""The surprisal of words, in nats: in the challenge's two ways, and rightly for any text."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from babylm.console import caution
from babylm.errors import require
from babylm.evaluation.batches import Candidate
from babylm.evaluation.passes import context_length
from babylm.evaluation.reading import Word
from babylm.evaluation.scorer import Scorer
from babylm.evaluation.suite import NO_SURPRISAL
from babylm.evaluation.tasks import MAX_TOKENS
from babylm.tokenization.folder import dropout_off

# A masked model predicts the first of these, so that the text does not seem to end there.
_MASKS = 3


class Surprisals:
    """Each method takes many words, and computes a context that they share once."""

    def __init__(self, scorer: Scorer) -> None:
        require(scorer.backend != "rtd", f"there is no surprisal: {NO_SURPRISAL}.")
        self._scorer, self._tokenizer = scorer, scorer.tokenizer
        self._is_causal, self._shift = scorer.backend == "causal", int(scorer.backend != "mlm")
        self._limit = min(context_length(scorer.model) or MAX_TOKENS, MAX_TOKENS)
        # The special tokens that the tokenizer puts before and after a text.
        probe = self._tokenizer("a", return_special_tokens_mask=True)
        added = probe["special_tokens_mask"]
        self._opening = tuple(probe["input_ids"][: added.index(0)])
        self._closing = tuple(probe["input_ids"][len(added) - added[::-1].index(0) :])

    def as_in_reading(self, words: Sequence[Word]) -> list[float]:
        """The challenge's way, which loses the spaces: each piece is encoded alone, and glued to the context."""
        with dropout_off(self._tokenizer):
            bare = cache(lambda text: self._tokenizer(text, add_special_tokens=False)["input_ids"])
            decode = cache(self._tokenizer.decode)
            steps: list[list[tuple[str, int]]] = []
            for word in words:
                ids = bare(word.spelling)
                pieces = [decode(token) for token in ids]
                # A piece that is only a space may encode to nothing, and then stands for itself.
                targets = [*ids[:1], *((bare(piece) or [t])[0] for piece, t in zip(pieces[1:], ids[1:], strict=True))]
                steps.append(list(zip(accumulate(pieces, initial=word.context), targets, strict=False)))
            contexts = list(dict.fromkeys(context for word in steps for context, _ in word))
            masks = "" if self._is_causal else str(self._tokenizer.mask_token) * _MASKS
            texts = [context + masks for context in contexts]
            encoded = dict(zip(contexts, self._encode(texts, split_special_tokens=False)["input_ids"], strict=True))

        def candidate(context: str, target: int) -> Candidate:
            ids = encoded[context]
            place = len(ids) if self._is_causal else len(ids) - len(self._closing) - _MASKS
            return self._fitted(Candidate((*ids[:place], target, *ids[place + 1 :]), (place,)))

        return self._summed([[candidate(*step) for step in word] for word in steps], "reading")

    def as_completions(self, words: Sequence[Word]) -> list[float]:
        """The challenge's way for a word that ends its text: a masked model sees the word's other tokens."""
        with dropout_off(self._tokenizer):
            output = self._encode([word.text for word in words], return_offsets_mapping=True)
        candidates = []
        for word, ids, offsets in zip(words, output["input_ids"], output["offset_mapping"], strict=True):
            scored = tuple(i for i in range(self._shift, len(ids)) if offsets[i][1] > word.start)
            require(scored, f"the word {word.spelling!r} has no token that can be scored after {word.context!r}.")
            candidates.append([self._fitted(Candidate(tuple(ids), scored))])
        return self._summed(candidates, "aoa")

    def in_text(self, words: Sequence[Word]) -> list[float | None]:
        """Given the text before each word, tokenized whole. A word owns the space before it.

        None for a text's first word if no start token precedes it, and for a word without a token of its own.
        """
        texts = list(dict.fromkeys(word.text for word in words))
        with dropout_off(self._tokenizer):
            output = self._encode(texts, return_offsets_mapping=True, add_special_tokens=False)
        ids = dict(zip(texts, map(tuple, output["input_ids"]), strict=True))
        # A token belongs to the word in which it ends. Some tokenizers give a lone space no width, or that of a letter.
        ends = {
            text: [max(end, start + 1) for start, end in offsets]
            for text, offsets in zip(texts, output["offset_mapping"], strict=True)
        }
        trained = getattr(self._scorer.model.config, "trained_length", None)
        room = min(self._limit, trained or self._limit) - len(self._opening)
        room -= 0 if self._is_causal else _MASKS - 1 + len(self._closing)
        if any(len(tokens) > room for tokens in ids.values()):
            caution(f"some texts are longer than the model's {room:,} tokens. There a word sees half as many or more.")
        candidates = []
        for text, start, end in words:
            before = len(text[:start].rstrip())
            tokens = range(bisect_left(ends[text], before + 1), bisect_left(ends[text], end + 1))
            is_blind = 0 in tokens and not self._opening and self._shift
            candidates.append([] if is_blind else [self._next_token(ids[text], token, room) for token in tokens])
        return [
            value if own else None for own, value in zip(candidates, self._summed(candidates, "words"), strict=True)
        ]

    def _next_token(self, ids: tuple[int, ...], index: int, room: int) -> Candidate:
        # The window moves in strides, so that neighbours share it.
        stride = max(1, room // 2)
        first = 0 if index < room else ((index - room) // stride + 1) * stride
        seen = (*self._opening, *ids[first : index + 1])
        after = () if self._is_causal else (*[self._tokenizer.mask_token_id] * (_MASKS - 1), *self._closing)
        return Candidate((*seen, *after), (len(seen) - 1,))

    def _encode(self, texts: list[str], **options: bool) -> Any:
        plain = {"return_attention_mask": False, "return_token_type_ids": False, "split_special_tokens": True}
        return self._tokenizer(texts, verbose=False, **plain | options)

    def _fitted(self, candidate: Candidate) -> Candidate:
        if (extra := len(candidate.ids) - self._limit) <= 0:
            return candidate
        kept = len(self._opening)
        require(candidate.scored[0] - extra > kept, f"a word has more tokens than the model's {self._limit}.")
        caution(f"some contexts are longer than the model's {self._limit:,} tokens, and lose their beginning.")
        ids = candidate.ids[:kept] + candidate.ids[kept + extra :]
        return Candidate(ids, tuple(place - extra for place in candidate.scored))

    def _summed(self, words: list[list[Candidate]], label: str) -> list[float]:
        found = self._scorer.sums((candidate for word in words for candidate in word), label)
        sums = np.array([0 - sum(found[candidate] for candidate in word) for word in words], dtype=float)
        require(
            np.isfinite(sums).all(), "the model gives a surprisal that is not finite. Its training may have diverged."
        )
        return sums.tolist()
