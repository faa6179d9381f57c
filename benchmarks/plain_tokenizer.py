"""Morfessor and BPE as one writes them with the two libraries, and the text that they are timed on."""

import random
import re
import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import morfessor
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from babylm.corpus.sources import Corpus, CorpusSettings, load_corpus
from babylm.data.store import TokenStore
from babylm.tokenization.bpe import SPECIAL_TOKENS, unit_splitter
from babylm.tokenization.segmenter import Lexicon
from benchmarks.harness import real_data

T = TypeVar("T")
_CUT = "\0"
_WORD = re.compile(r"\S+")
_CORE = re.compile(r"([^A-Za-z]*)([A-Za-z]{3,50})([^A-Za-z]*)")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def real_corpus(scratch: Path) -> Corpus:
    """The 5.7M words of the BabyLM sample and the books."""
    (scratch / "valid.txt").write_text("The end.\n")
    files: list[str | Path] = [real_data() / "babylm/train", real_data() / "books"]
    return load_corpus(CorpusSettings(train=files, valid=scratch / "valid.txt"), scratch)


def every_nth_line(store: TokenStore, step: int) -> list[list[int]]:
    return [store.tokens[start:end].tolist() for start, end in list(pairwise(store.line_starts.tolist()))[::step]]


def train_morfessor(words: list[str]) -> morfessor.BaselineModel:
    morfessor.utils.show_progress_bar = False
    random.seed(0)
    model = morfessor.BaselineModel()
    model.load_data([(1, word) for word in words])
    model.train_batch()
    return model


def as_model(lexicon: Lexicon) -> morfessor.BaselineModel:
    model = morfessor.BaselineModel()
    model.load_data([(count, morph) for morph, count in lexicon.morphs.items()])
    model._corpus_coding.boundaries = lexicon.compounds
    return model


def segment_word(model: morfessor.BaselineModel, word: str) -> str:
    match = _CORE.fullmatch(word)
    morphs = model.viterbi_segment(match[2].lower())[0] if match else []
    if not match or len(morphs) < 2 or min(map(len, morphs)) < 2:
        return word
    cuts = [0, *model.segmentation_to_splitloc(morphs), len(match[2])]
    return match[1] + _CUT.join(match[2][start:end] for start, end in pairwise(cuts)) + match[3]


def segment_line(segment: Callable[[str], str], line: str) -> str:
    return " " + _WORD.sub(lambda word: segment(word[0]), line)


def tokenizer_for_segmented(model: models.Model) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.CharDelimiterSplit(_CUT), unit_splitter()])
    return tokenizer


def train_bpe(segmented: Iterable[str], vocab_size: int) -> Tokenizer:
    tokenizer = tokenizer_for_segmented(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=list(SPECIAL_TOKENS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(segmented, trainer)
    return tokenizer


def encode_in_batches(tokenizer: Tokenizer, lines: list[str]) -> list[list[int]]:
    batches = (lines[start : start + 4096] for start in range(0, len(lines), 4096))
    return [encoding.ids for batch in batches for encoding in tokenizer.encode_batch_fast(batch)]
