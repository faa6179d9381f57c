"""The text of a run, from its files to its token stores. It needs no torch, so `prepare` starts quickly."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from babylm.cache import fingerprint
from babylm.corpus.mixing import mixed_sizes
from babylm.corpus.sources import Corpus, CorpusSettings, load_corpus
from babylm.corpus.survey import Survey, survey
from babylm.data.curriculum import Curriculum
from babylm.data.filtering import Filtering, filtered
from babylm.data.order import source_weights
from babylm.data.overview import judge_training, judge_validation, list_files, words_of
from babylm.data.packing import Packing
from babylm.data.preparation import Prepared, encode
from babylm.data.settings import BatchSettings, WordBudget
from babylm.data.store import DerivedStore
from babylm.data.transforms import Language
from babylm.errors import require
from babylm.tokenization.folder import read_vocabulary, tokenizer_fingerprint
from babylm.tokenization.recipes import TokenizerRecipe
from babylm.tokenization.word_counts import TrainingText


@dataclass(eq=False, kw_only=True)
class TextData:
    text: CorpusSettings
    tokenizer: TokenizerRecipe
    packing: Packing
    batches: BatchSettings
    budget: WordBudget
    cache_root: Path
    curriculum: Curriculum | None = None
    filtering: Filtering | None = None
    language: Language | None = None
    tokenizer_code: str | None = None  # the fingerprint of a recipe that is the user's

    def __post_init__(self) -> None:
        require(
            self.packing.fills_rows or not self.batches.seq_len_schedule,
            "data.seq_len_schedule keeps the tokens of a step constant, which needs packing=concat.",
        )
        require(
            not (self.curriculum and getattr(self.packing, "shuffle", False)),
            "packing.shuffle=true would undo the curriculum, which sorts the text before it is cut into rows.",
        )

    @cached_property
    def corpus(self) -> Corpus:
        corpus = load_corpus(self.text, self.cache_root)
        list_files(corpus)
        words, limit = words_of(corpus.train), self.budget.max_corpus_words
        require(
            limit is None or words <= limit,
            f"the corpus has {words:,} words, over budget.max_corpus_words={limit}. "
            f"To train on a sample of it, set data.max_words={limit}.",
        )
        return corpus

    @cached_property
    def surveyed(self) -> Survey:
        found = survey(self.corpus, self.cache_root)
        judge_training(self.corpus, found)
        judge_validation(self.corpus, found)
        return found

    @cached_property
    def weights(self) -> np.ndarray | None:
        return source_weights(self.batches.source_weights, self.corpus.train)

    @cached_property
    def given_tokenizer(self) -> Path:
        """The recipe's folder. This is where the long work begins, so all that can be checked before it is."""
        _ = self.weights, self.surveyed
        if self.filtering:
            self.filtering.require_a_match(self.corpus.train)
        if self.curriculum:
            self.curriculum.check(self.corpus.train, self.cache_root)
        cache = self.cache_root / "own" / self.tokenizer_code if self.tokenizer_code else self.cache_root
        return self.tokenizer.folder(TrainingText(self.corpus.train), cache)

    @cached_property
    def encoded(self) -> Prepared:
        """Before any filter or transform, and so the same for every condition of a study."""
        return encode(self.corpus, self.given_tokenizer, self.cache_root, self.text.knows_tokenizer_with_dropout)

    @cached_property
    def filtered(self) -> DerivedStore | None:
        return filtered(self.corpus, self.encoded, self.filtering, self.cache_root) if self.filtering else None

    @cached_property
    def prepared(self) -> Prepared:
        if not (self.filtering or self.language):
            return self.encoded
        prepared = replace(self.encoded, train=self.filtered or self.encoded.train)
        if language := self.language:
            folder = language.tokenizer(prepared.tokenizer_folder, self.cache_root)
            prepared = replace(
                prepared,
                train=language.applied(prepared.train, self.corpus.train, "training", folder),
                valid=language.applied(prepared.valid, self.corpus.valid, "validation", folder),
                tokenizer_folder=folder,
                vocabulary=read_vocabulary(folder),
                tokenizer_fingerprint=tokenizer_fingerprint(folder),
            )
        return replace(prepared, fingerprint=fingerprint(prepared.fingerprint, prepared.train.folder.name))

    def source_shares(self) -> list[float]:
        """Each source's share of the rows of an epoch, after mixing."""
        rows = self.packing.rows(self.prepared.train, self.batches.max_seq_len)
        return (mixed_sizes(rows.per_source, self.batches.sampling_alpha, self.weights) / max(1, len(rows))).tolist()
