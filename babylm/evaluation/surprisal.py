"""The surprisal of words in the challenge's two ways, in nats."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from babylm.console import caution
from babylm.errors import require
from babylm.evaluation.batches import Candidate
from babylm.evaluation.suite import IN_ORDER, NO_SURPRISAL
from babylm.evaluation.token_scores import MASKS, TokenScorer
from babylm.evaluation.words import Word
from babylm.tokenization.folder import dropout_off


class Surprisals:
    """Each method takes many words, and computes a context that they share once."""

    def __init__(self, scorer: TokenScorer) -> None:
        require(scorer.backend != "rtd", f"there is no surprisal: {NO_SURPRISAL}.")
        require(
            not scorer.language, f"the challenge's reading and aoa cannot be scored: {IN_ORDER}. Choose other tasks."
        )
        self._scorer, self._tokenizer = scorer, scorer.tokenizer
        self._is_causal, self._shift = scorer.backend == "causal", int(scorer.backend != "mlm")
        self._limit, (self._opening, self._closing) = scorer.limit, scorer.specials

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
            masks = "" if self._is_causal else str(self._tokenizer.mask_token) * MASKS
            texts = [context + masks for context in contexts]
            encoded = dict(
                zip(contexts, self._scorer.encode(texts, split_special_tokens=False)["input_ids"], strict=True)
            )

        def candidate(context: str, target: int) -> Candidate:
            ids = encoded[context]
            place = len(ids) if self._is_causal else len(ids) - len(self._closing) - MASKS
            return self._fitted(Candidate((*ids[:place], target, *ids[place + 1 :]), (place,)))

        return self._summed([[candidate(*step) for step in word] for word in steps], "reading")

    def as_completions(self, words: Sequence[Word]) -> list[float]:
        """The challenge's way for a word that ends its text: a masked model sees the word's other tokens."""
        output = self._scorer.encode([word.text for word in words], return_offsets_mapping=True)
        candidates = []
        for word, ids, offsets in zip(words, output["input_ids"], output["offset_mapping"], strict=True):
            scored = tuple(i for i in range(self._shift, len(ids)) if offsets[i][1] > word.start)
            require(scored, f"the word {word.spelling!r} has no token that can be scored after {word.context!r}.")
            candidates.append([self._fitted(Candidate(tuple(ids), scored))])
        return self._summed(candidates, "aoa")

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
