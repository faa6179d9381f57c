"""Time and peak memory of preparing 10M and 100M words, and the time to refuse a line over the limit.

The text is the books, repeated, with a new word type after every tenth line.
"""

import itertools
import multiprocessing
import random
import string
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from babylm.corpus.reading import MAX_LINE_BYTES, read_lines
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.preparation import prepare
from babylm.errors import UserError
from babylm.tokenization.recipes import MorfessorBpe
from benchmarks.harness import Figure, real_data, show

# Morfessor takes the same time at both sizes, and at its default cap that would hide the growth of the rest.
_RECIPE = MorfessorBpe(morfessor_max_types=5000)


def _write_corpus(path: Path, size: int) -> int:
    lines = [line for line in read_lines(real_data() / "books/children.txt.xz") if line.strip()]
    groups = ["\n".join(lines[start : start + 10]) for start in range(0, len(lines), 10)]
    rng, words = random.Random(0), 0
    with path.open("w", encoding="utf-8") as file:
        for text, count in itertools.cycle([(text, len(text.split())) for text in groups]):
            file.write(f"{text} {''.join(rng.choices(string.ascii_lowercase, k=7))}\n")
            words += count + 1
            if words >= size:
                break
    return words


def _prepare(path: Path) -> tuple[int, float, float]:
    """Words stored, seconds, and the peak resident memory of this process in GB."""
    start = time.perf_counter()
    prepared = prepare(load_corpus(CorpusSettings(train=path), path.parent), _RECIPE, path.parent)
    seconds = time.perf_counter() - start
    # getrusage would count the peak of the process that started this one.
    peak_kb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    words = sum(source.words for source in prepared.train.sources + prepared.valid.sources)
    return words, seconds, peak_kb * 1024 / 1e9


def _run(size: int) -> tuple[float, float]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context) as process:
        path = Path(scratch, "corpus.txt")
        written = _write_corpus(path, size)
        stored, seconds, peak = process.submit(_prepare, path).result()
    assert stored == written
    return seconds, peak


def _seconds_to_refuse() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "line.txt")
        with path.open("w") as file:
            file.writelines(itertools.repeat("word " * 200_000, 2 * MAX_LINE_BYTES // 1_000_000))
        start = time.perf_counter()
        try:
            load_corpus(CorpusSettings(train=path), path.parent)
        except UserError as error:
            assert "max_line_bytes" in str(error)
            return time.perf_counter() - start
    raise AssertionError("the line was accepted")


def measure() -> Iterator[Figure]:
    yield Figure("Refusing a line of twice the limit", _seconds_to_refuse(), "268 MB", at_most=5, unit=" s")
    (small, small_peak), (large, large_peak) = _run(10_000_000), _run(100_000_000)
    yield Figure("Time for 100M words over 10M", large / small, f"{large:.0f} s and {small:.0f} s", at_most=10)
    yield Figure("Peak memory for 100M words", large_peak, f"{small_peak:.2f} GB for 10M", at_most=2, unit=" GB")


if __name__ == "__main__":
    show(measure())
