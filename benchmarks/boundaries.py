"""How well cuts agree with the morpheme boundaries of SIGMORPHON 2022, after training on the BabyLM sample."""

import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.tokenization.folder import read_parts
from babylm.tokenization.recipes import Bpe, MorfessorBpe
from babylm.tokenization.segmentations import Segmentation, agreement, read_segmentations, token_starts
from babylm.tokenization.word_counts import TrainingText
from benchmarks.harness import Figure, real_data, show


@functools.cache
def _reference() -> list[Segmentation]:
    return read_segmentations(real_data() / "morphology/eng.tsv", "the reference")


def _score(name: str, cuts: Callable[[str], Iterable[int]]) -> Figure:
    found = agreement(_reference(), cuts)
    return Figure(f"Boundary F1, {name}", 100 * found.f1, found.detail, unit="%")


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
                yield _score(f"{name}, {size:,} tokens", token_starts(recipe(vocab_size=size).folder(text, scratch)))


if __name__ == "__main__":
    show(measure())
