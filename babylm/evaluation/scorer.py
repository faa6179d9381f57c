"""`babylm.Scorer`: lists of strings in, data frames out. All values are in nats."""

import heapq
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from babylm.devices import pick_device
from babylm.errors import UserError, require
from babylm.evaluation.batches import Candidate
from babylm.evaluation.history import also_reads_causally, token_counts_of
from babylm.evaluation.loading import backend_of_model, load_scored_model, locate, rule_of
from babylm.evaluation.passes import in_cache, scoring_mode
from babylm.evaluation.results import Conventions, check_backend
from babylm.evaluation.suite import NO_SURPRISAL
from babylm.evaluation.token_scores import TokenScorer
from babylm.evaluation.words import Word, after, words_in

Texts = str | Iterable[str]
# The search for the likeliest words extends so many beginnings at once, for so many rounds at most.
_BEAM, _ROUNDS = 32, 64


class Scorer:
    """`model` is a run, a milestone, a model folder or a Hub id, or else a model in memory with its `tokenizer`.

    backend: by default the model's own, but words and tokens are read left to right if the model has learnt that.
    start_token: put the tokenizer's start token first, also where the tokenizer itself does not.
    word_boundary: Pimentel and Meister's correction of a word's surprisal, under a causal model.
    within_word: Kauf and Ivanova's pseudo-likelihood, under a masked model.
    counts: how often each token id occurs, for SLOR. A run knows its own.
    overrides: other arguments for the constructor of a saved network, as in {"loops": 4}.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        backend: str | None = None,
        device: str | None = None,
        start_token: bool = True,
        word_boundary: bool = True,
        within_word: bool = False,
        counts: Sequence[int] | None = None,
        batch_tokens: int | None = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        if backend is not None:
            check_backend(backend)
        self._location, self._counts, self._is_told = None, counts, backend is not None
        self._loading: dict[str, Any] = {"trust_remote_code": trust_remote_code, "overrides": overrides}
        if isinstance(model, str | os.PathLike):
            require(tokenizer is None, f"{model} brings its own tokenizer. For a backend, write backend=...")
            self._location = locate(os.fspath(model), revision)
            loaded = load_scored_model(self._location, backend, **self._loading)
            model, tokenizer, backend, device = loaded.model, loaded.tokenizer, loaded.backend, device or "auto"
        require(tokenizer is not None, "a model in memory needs its tokenizer: Scorer(model, tokenizer).")
        if device is not None:
            model.to(pick_device(str(device)))
        require(self._location or not overrides, "overrides are for a model that is loaded from its folder.")
        record = None if self._is_told or within_word else getattr(model.config, "babylm_scorer", None)
        rule = rule_of(record, trust_remote_code)
        conventions = Conventions(start_token, word_boundary, within_word, str(rule or ""))
        self._whole = TokenScorer(model, tokenizer, backend or backend_of_model(model), batch_tokens, conventions)
        self.model, self.tokenizer, self.backend = model, tokenizer, self._whole.backend
        require(not within_word or self._whole.masks, f"within_word is for masked models, not backend={self.backend}.")

    @cached_property
    def _by_word(self) -> TokenScorer:
        whole = self._whole
        if (
            self._is_told
            or whole.conventions.within_word
            or not (self._location and also_reads_causally(self._location))
        ):
            return whole
        model = load_scored_model(self._location, "causal", **self._loading).model.to(self.model.device)
        return TokenScorer(model, self.tokenizer, "causal", whole.batch_tokens, whole.conventions)

    def sentences(
        self, texts: Texts, prefixes: Texts | None = None, *, mean: bool = False, slor: bool = False
    ) -> pd.DataFrame:
        """A row for each text: text, log_prob, n_tokens and n_words, and if asked for, mean_log_prob and slor.

        With `prefixes`, one for all or one for each, a text follows its prefix after a space, and only it is scored.
        """
        spans, scorer = _spans(texts, prefixes), self._whole
        unigrams = self._unigrams if slor else None
        tokens = scorer.tokenize(span.text for span in spans)
        values = dict(zip(tokens, scorer.read_texts(list(tokens.values())), strict=True))
        rows = []
        for span in spans:
            own = [index for index in tokens[span.text].of(span) if not np.isnan(values[span.text][index])]
            log_prob = values[span.text][own].sum() if own else np.nan
            rows.append([span.spelling, log_prob, len(own), len(span.spelling.split())])
            rows[-1] += [log_prob / max(1, len(own))] * mean
            if unigrams is not None:
                rows[-1].append((log_prob - unigrams[[tokens[span.text].ids[i] for i in own]].sum()) / max(1, len(own)))
        columns = ["text", "log_prob", "n_tokens", "n_words", *["mean_log_prob"] * mean, *["slor"] * slor]
        return pd.DataFrame(rows, columns=columns)

    def words(self, texts: Texts, prefixes: Texts | None = None, *, left_only: bool = False) -> pd.DataFrame:
        """A row for each word: sentence (from 0), position (from 1), word, surprisal and n_tokens.

        A masked model sees both sides of a word. With `left_only` it sees the text before, and three masks.
        """
        table, words = _word_table(_spans(texts, prefixes))
        table["surprisal"], table["n_tokens"] = self._by_word.surprisals(words, left_only)
        return table

    def tokens(self, texts: Texts, prefixes: Texts | None = None) -> pd.DataFrame:
        """A row for each token: sentence, position, token, surprisal, rank (from 1), and the entropy at its place."""
        require(self.backend != "rtd", f"there is no surprisal: {NO_SURPRISAL}.")
        spans, scorer = _spans(texts, prefixes), self._by_word
        tokens = scorer.tokenize(span.text for span in spans)
        values = dict(zip(tokens, scorer.read_texts(list(tokens.values()), _with_rank_and_entropy), strict=True))
        if scorer.rule:
            for found, own in zip(values.values(), scorer.read_texts(list(tokens.values())), strict=True):
                found[:, 0] = -own
        spell = self.tokenizer.convert_ids_to_tokens
        rows = [
            [number, position, spell(tokens[span.text].ids[index]), *np.resize(values[span.text][index], 3)]
            for number, span in enumerate(spans)
            for position, index in enumerate(tokens[span.text].of(span), 1)
        ]
        table = pd.DataFrame(rows, columns=["sentence", "position", "token", "surprisal", "rank", "entropy"])
        return table.astype({"rank": "Int64"})

    def next_words(self, texts: Texts, k: int = 5) -> pd.DataFrame:
        """The `k` likeliest whole words after each text: sentence, rank, word and surprisal."""
        require(self._by_word.backend == "causal", "next_words needs a causal model. A masked one has fillers.")
        require(k > 0, f"k={k}: it should be at least 1.")
        self._require_plain_order("next_words")
        rows = []
        for number, span in enumerate(_spans(texts, None)):
            found = self.words(self._likeliest_words(span.text, k), span.text).nsmallest(k, "surprisal")
            rows += [
                [number, rank, *pair] for rank, pair in enumerate(zip(found.word, found.surprisal, strict=True), 1)
            ]
        return pd.DataFrame(rows, columns=["sentence", "rank", "word", "surprisal"])

    def fillers(self, texts: Texts, k: int = 5) -> pd.DataFrame:
        """The `k` likeliest tokens for the one mask token in each text: sentence, rank, word and surprisal."""
        scorer, mask = self._whole, self.tokenizer.mask_token
        require(scorer.masks, f"fillers needs a masked model, not backend={self.backend}. A causal one has next_words.")
        require(k > 0, f"k={k}: it should be at least 1.")
        self._require_plain_order("fillers")
        candidates = []
        for span in _spans(texts, None):
            ids = scorer.encode([span.text], split_special_tokens=False)["input_ids"][0]
            places = tuple(place for place, token in enumerate(ids) if token == self.tokenizer.mask_token_id)
            require(len(places) == 1 and places[0] >= scorer.shift, f"{span.text[:80]!r} needs exactly one {mask}.")
            require(len(ids) <= scorer.limit, f"{span.text[:80]!r} has more than the model's {scorer.limit} tokens.")
            candidates.append(Candidate(tuple(ids), places))

        def best(logits: Tensor, rows: Tensor, _: Tensor) -> Tensor:
            values, ids = logits.log_softmax(dim=1).topk(min(k, logits.shape[1]))
            return torch.stack([values, ids.to(values)], dim=2)[rows]

        rows = [
            [number, rank, self.tokenizer.decode([int(token)]).strip(), -value]
            for number, found in enumerate(scorer.read(candidates, "masks", best))
            for rank, (value, token) in enumerate(found, 1)
        ]
        return pd.DataFrame(rows, columns=["sentence", "rank", "word", "surprisal"])

    def vectors(self, texts: Texts, layer: int = -1) -> pd.DataFrame:
        """A row for each word, whose vector is the mean of its tokens' states. Layer 0 is the embedding."""
        self._require_plain_order("vectors")
        (table, words), scorer = _word_table(_spans(texts, None)), self._whole
        tokens, states = scorer.tokenize(word.text for word in words), {}
        with scoring_mode(self.model) as model:
            for text, own in tokens.items():
                ids = [*scorer.opening, *own.ids, *scorer.specials[1] * scorer.masks]
                require(len(ids) <= scorer.limit, f"{text[:80]!r} has more than the model's {scorer.limit} tokens.")
                states[text] = _states(model, torch.tensor([ids], device=model.device), layer)[len(scorer.opening) :]
        table["vector"] = [states[word.text][tokens[word.text].of(word)].mean(dim=0).cpu().numpy() for word in words]
        return table

    def _require_plain_order(self, method: str) -> None:
        require(not self._whole.language, f"{method} is not for a model that reads a transformed language.")

    @cached_property
    def _unigrams(self) -> np.ndarray:
        """Log-probabilities. A token that never occurs counts as one that occurs once."""
        counts = self._counts if self._counts is not None or not self._location else token_counts_of(self._location)
        require(counts is not None, "SLOR needs token counts, which this model lacks. Give Scorer(..., counts=[...]).")
        known = np.asarray(counts, dtype=float)
        require(len(known) >= len(self.tokenizer), f"counts has {len(known):,} ids of {len(self.tokenizer):,}.")
        return np.log(known.clip(min=1) / known.sum())

    def _likeliest_words(self, text: str, k: int) -> list[str]:
        """Best first. A word is no likelier than its beginning, so the search ends when none of those can win."""
        scorer = self._by_word
        context = (*scorer.opening, *scorer.tokenize([text])[text].ids)
        require(len(context) < scorer.limit, f"{text[:80]!r} has more than the model's {scorer.limit} tokens.")
        open_: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
        whole: dict[str, float] = {}
        for _ in range(_ROUNDS):
            bound = heapq.nsmallest(k, whole.values())[-1] if len(whole) >= k else np.inf
            if not (begun := [heapq.heappop(open_) for _ in range(min(_BEAM, len(open_))) if open_[0][0] < bound]):
                break
            candidates = [Candidate((*context, *ids, context[-1]), (len(context) + len(ids),)) for _, ids in begun]
            found = scorer.read(candidates, "words", lambda logits, rows, _: logits.log_softmax(dim=1)[rows])
            is_starter = np.isin(np.arange(found.shape[1]), () if scorer.starters is None else scorer.starters)
            for (cost, ids), values in zip(begun, found, strict=True):
                word = self.tokenizer.decode([context[-1], *ids])[len(self.tokenizer.decode(context[-1:])) :].split()
                if len(word) == 1 and "\ufffd" not in word[0]:
                    corrects = scorer.conventions.word_boundary and scorer.starters is not None
                    ending = -np.logaddexp.reduce(values[is_starter]) if corrects else 0
                    whole[word[0]] = min(whole.get(word[0], np.inf), cost + ending)
                if (
                    len(word) < 2
                    and not (ids and scorer.starters is None)
                    and len(context) + len(ids) + 1 < scorer.limit
                ):
                    allowed = np.where(is_starter == (not ids and scorer.starters is not None), values, -np.inf)
                    allowed[[token for token in self.tokenizer.all_special_ids if token < len(allowed)]] = -np.inf
                    for token in np.argsort(-allowed)[: _BEAM + 4 * k].tolist():
                        heapq.heappush(open_, (cost - allowed[token], (*ids, token)))
        return heapq.nsmallest(2 * k, whole, key=whole.__getitem__)


def _spans(texts: Texts, prefixes: Texts | None) -> list[Word]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    before = [prefixes or ""] * len(listed) if isinstance(prefixes, str | None) else list(prefixes)
    require(len(before) == len(listed), f"there are {len(before)} prefixes for {len(listed)} texts.")
    for number, (prefix, text) in enumerate(zip(before, listed, strict=True)):
        require(isinstance(text, str) and text.strip(), f"text {number} is {text!r}. Each needs a word at least.")
        require(isinstance(prefix, str), f"prefix {number} is {prefix!r}, and not text.")
    return [
        after(prefix.rstrip(), text.lstrip() if prefix else text) for prefix, text in zip(before, listed, strict=True)
    ]


def _word_table(spans: Sequence[Word]) -> tuple[pd.DataFrame, list[Word]]:
    found = [
        (number, position, word)
        for number, span in enumerate(spans)
        for position, word in enumerate(words_in(span.text, span.start), 1)
    ]
    rows = [(number, position, word.spelling) for number, position, word in found]
    return pd.DataFrame(rows, columns=["sentence", "position", "word"]), [word for *_, word in found]


def _with_rank_and_entropy(logits: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    values = logits.log_softmax(dim=1)
    entropy = torch.cat([torch.special.entr(part.exp()).sum(dim=1) for part in in_cache(values)])
    wanted = values[rows, targets]
    ranks = torch.stack([(values[row] > value).sum() + 1 for row, value in zip(rows, wanted, strict=True)])
    return torch.stack([-wanted, ranks.to(wanted), entropy[rows]], dim=1)


def _states(model: Any, ids: Tensor, layer: int) -> Tensor:
    if not getattr(model.config, "shows_layers", True):
        require(
            layer == -1 and model.config.hidden_size,
            f"layer={layer}: a network of your own shows only what its `head` reads, as layer=-1.",
        )
        return model.base_model.run(ids, None, type(model).__name__.endswith("CausalLM"))[1]
    layers = model(input_ids=ids, output_hidden_states=True).hidden_states
    if not -len(layers) <= layer < len(layers):
        raise UserError(f"layer={layer}: this model has the layers 0 to {len(layers) - 1}.")
    return layers[layer][0]
