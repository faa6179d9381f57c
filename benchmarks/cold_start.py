"""From 5.7M raw words to a token store with an empty cache, against the same stages done plainly.

The plain side's slow stages are timed on samples and scaled. Each stage's result is compared with ours.
"""

import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from babylm.data.preparation import prepare
from babylm.tokenization.folder import read_parts
from babylm.tokenization.morfessor_model import train_morfessor
from babylm.tokenization.recipes import MorfessorBpe, count_cores
from babylm.tokenization.word_counts import by_frequency, count_words
from benchmarks import plain_tokenizer as plain
from benchmarks.harness import Figure, show

_TYPE_STEP = 10
_SEGMENT_STEP = 100
_ENCODE_STEP = 10


def measure() -> Iterator[Figure]:
    recipe = MorfessorBpe()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        corpus, reading = plain.timed(lambda: plain.real_corpus(scratch))
        prepared, preparing = plain.timed(lambda: prepare(corpus, recipe, scratch))
        ours = reading + preparing
        backend, segmenter = read_parts(prepared.tokenizer_folder)
        assert segmenter
        lines = [line for source in corpus.train for line in source.lines()]

        words = by_frequency(count_cores(count_words(lines), "ascii"))[: recipe.morfessor_max_types : _TYPE_STEP]
        model, training = plain.timed(lambda: plain.train_morfessor(words))
        assert dict(model.get_constructions()) == train_morfessor(words, seed=0).morphs
        training *= _TYPE_STEP

        segment = partial(plain.segment_word, plain.as_model(segmenter.lexicon))
        segmenting = plain.timed(lambda: [plain.segment_line(segment, x) for x in lines[::_SEGMENT_STEP]])[1]
        segmenting *= _SEGMENT_STEP
        remembered = cache(segment)
        segmented, remembering = plain.timed(lambda: [plain.segment_line(remembered, x) for x in lines])

        tokenizer, merging = plain.timed(lambda: plain.train_bpe(segmented, recipe.vocab_size))
        assert tokenizer.get_vocab() == backend.get_vocab()
        ids, encoding = plain.timed(lambda: plain.encode_in_batches(tokenizer, segmented[::_ENCODE_STEP]))
        assert ids == plain.every_nth_line(prepared.train, _ENCODE_STEP)
        encoding *= _ENCODE_STEP

    shared = training + merging + encoding
    detail = (
        f"{ours:.0f} s against Morfessor {training:.0f} s (from 1/{_TYPE_STEP} of the types), segmenting "
        f"{segmenting:.0f} s (1/{_SEGMENT_STEP} of the lines), BPE {merging:.0f} s and encoding {encoding:.0f} s "
        f"(1/{_ENCODE_STEP} of the lines)"
    )
    yield Figure("Raw text to token store", (shared + segmenting) / ours, detail, at_least=5)
    detail = f"segmenting then takes {remembering:.0f} s"
    yield Figure("The same, if the plain side remembers each word's cuts", (shared + remembering) / ours, detail)


if __name__ == "__main__":
    show(measure())
