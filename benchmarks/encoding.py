"""Encoding 5.7M real words with a trained tokenizer. The baselines are timed on a sample of the lines."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from babylm.data.preparation import load_encoder, prepare
from babylm.data.store import TokenStore, write_store
from babylm.tokenization.bpe import unit_splitter
from babylm.tokenization.folder import read_parts
from babylm.tokenization.recipes import Bpe, MorfessorBpe
from benchmarks import plain_tokenizer as plain
from benchmarks.harness import Figure, show

_LINE_BY_LINE_STEP = 50
_BATCH_STEP = 5


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        corpus = plain.real_corpus(scratch)
        lines = [line for source in corpus.train for line in source.lines()]
        prepared, unsegmented = (prepare(corpus, recipe, scratch) for recipe in (MorfessorBpe(), Bpe()))

        def encode() -> None:
            encoder = load_encoder(prepared.tokenizer_folder)
            write_store(scratch, [("all", encoder.encode(lines))], prepared.vocabulary.size)

        def rate(sample: list[str], seconds: float) -> float:
            return sum(len(line.split()) for line in sample) / seconds

        ours = rate(lines, plain.timed(encode)[1])

        backend, segmenter = read_parts(prepared.tokenizer_folder)
        assert segmenter
        segment = partial(plain.segment_word, plain.as_model(segmenter.lexicon))
        tokenizer, sample = plain.tokenizer_for_segmented(backend.model), lines[::_LINE_BY_LINE_STEP]
        ids, seconds = plain.timed(lambda: [tokenizer.encode(plain.segment_line(segment, x)).ids for x in sample])
        assert ids == plain.every_nth_line(TokenStore(scratch), _LINE_BY_LINE_STEP)
        theirs = rate(sample, seconds)
        detail = f"{ours:,.0f} against {theirs:,.0f} words/s on every {_LINE_BY_LINE_STEP}th line"
        yield Figure("Encoding, against line by line", ours / theirs, detail, at_least=30)

        tokenizer = Tokenizer(read_parts(unsegmented.tokenizer_folder)[0].model)
        tokenizer.pre_tokenizer = unit_splitter()
        sample = [f" {line}" for line in lines[::_BATCH_STEP]]
        ids, seconds = plain.timed(lambda: plain.encode_in_batches(tokenizer, sample))
        assert ids == plain.every_nth_line(unsegmented.train, _BATCH_STEP)
        theirs = rate(sample, seconds)
        detail = f"{ours:,.0f} against {theirs:,.0f} words/s on every {_BATCH_STEP}th line"
        yield Figure("Encoding, against encode_batch_fast without Morfessor", ours / theirs, detail, at_least=1)


if __name__ == "__main__":
    show(measure())
