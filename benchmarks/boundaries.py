"""How well cuts agree with the morpheme boundaries of SIGMORPHON 2022, after training on the BabyLM sample."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from babylm.corpus.reading import read_lines
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.tokenization.folder import read_parts
from babylm.tokenization.recipes import Bpe, MorfessorBpe
from babylm.tokenization.word_counts import TrainingText
from benchmarks.harness import Figure, real_data, show


def _reference() -> list[tuple[str, set[int]]]:
    """The words whose morphemes are pieces of their spelling, with the boundaries between those."""
    rows = (line.split("\t") for line in read_lines(real_data() / "morphology/eng.tsv"))
    return [
        (word, set(itertools.accumulate(map(len, morphemes.split(" @@")[:-1]))))
        for word, morphemes, _ in rows
        if morphemes.replace(" @@", "") == word
    ]


def _score(name: str, cuts: Callable[[str], Iterable[int]]) -> Figure:
    pairs = [(set(cuts(word)) - {0}, boundaries) for word, boundaries in _reference()]
    right = sum(len(found & boundaries) for found, boundaries in pairs)
    made, wanted = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    detail = f"precision {right / made:.1%}, recall {right / wanted:.1%}; {len(pairs):,} words, {wanted:,} boundaries"
    return Figure(f"Boundary F1, {name}", 200 * right / (made + wanted), detail, unit="%")


def _token_starts(folder: Path) -> Callable[[str], Iterable[int]]:
    backend, segmenter = read_parts(folder)
    if segmenter:
        segmenter.attach(backend)
    return lambda word: (start for start, _ in backend.encode(word, add_special_tokens=False).offsets)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        settings = CorpusSettings(train=real_data() / "babylm/train", valid=real_data() / "babylm/dev")
        text = TrainingText(load_corpus(settings, scratch).train)
        segmenter = read_parts(MorfessorBpe().folder(text, scratch))[1]
        assert segmenter
        yield _score("Morfessor's cuts", segmenter.cuts)
        for size in (4096, 16384):
            for name, recipe in [("Morfessor and BPE", MorfessorBpe), ("plain BPE", Bpe)]:
                yield _score(f"{name}, {size:,} tokens", _token_starts(recipe(vocab_size=size).folder(text, scratch)))


if __name__ == "__main__":
    show(measure())
