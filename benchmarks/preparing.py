"""`prepare` as a command, with a given tokenizer and an empty cache, on 10M words. Also filtered and transformed."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.preparation import prepare
from babylm.tokenization.recipes import Bpe
from benchmarks import plain_tokenizer as plain
from benchmarks.harness import Figure, real_data, show

_STUDY = ("filter=pattern", r"filter.pattern='\b(what|who)\b'", "transform=reverse_partial")


def _command(text: Path, tokenizer: Path, *settings: str) -> tuple[float, float]:
    """Seconds, and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as cache:
        given = [f"data.train={text}", "tokenizer=pretrained", f"tokenizer.path={tokenizer}", f"cache_dir={cache}"]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "babylm.prepare", *given, *settings], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        shutil.unpack_archive(real_data() / "babylm/ten_million.tar.xz", text := scratch / "text")
        corpus = load_corpus(CorpusSettings(train=text), scratch)
        folder = prepare(corpus, Bpe(), scratch).tokenizer_folder
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        theirs = plain.timed(lambda: [len(plain.encode_in_batches(tokenizer, list(s.lines()))) for s in corpus.train])[
            1
        ]
        (ours, peak), (study, study_peak) = _command(text, folder), _command(text, folder, *_STUDY)
    yield Figure("prepare, against encode_batch_fast", theirs / ours, f"{ours:.1f} and {theirs:.1f} s", at_least=1.6)
    detail = f"{study:.1f} s; at most {study_peak:.2f} GB against {peak:.2f}"
    yield Figure("With a filter and a transform, against prepare", study / ours, detail, at_most=4 / 3)


if __name__ == "__main__":
    show(measure())
