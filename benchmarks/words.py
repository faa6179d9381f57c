"""Scores of words against minicons, a sweep's milestones against their forward passes, and long texts."""

import importlib.util
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from babylm import Scorer, load_config
from babylm.evaluate import evaluate
from babylm.evaluation.passes import Reader
from benchmarks.harness import Figure, device, race, real_data, show
from benchmarks.jobs import real_text

MODEL = "distilbert/distilgpt2"


def _lines() -> list[str]:
    return [line for file in sorted((real_data() / "babylm/dev").iterdir()) for line in file.read_text().splitlines()]


def _against_minicons() -> Iterator[Figure]:
    if not importlib.util.find_spec("minicons"):
        print("minicons is not installed, so it is not timed.")
        return
    from minicons.scorer import IncrementalLMScorer

    texts = random.Random(0).sample(sorted({line for line in _lines() if 6 <= len(line.split()) <= 25}), 1000)
    scorer, peer = Scorer(MODEL, device=device()), IncrementalLMScorer(MODEL, device())

    def theirs() -> None:
        for start in range(0, len(texts), 32):
            peer.token_score(texts[start : start + 32], surprisal=True, bos_token=True, bow_correction=True)

    fast, slow = race(lambda: scorer.words(texts), theirs, rounds=1, warmup=int(device() == "cuda"))
    yield Figure("`Scorer.words` on 1,000 sentences, against minicons", slow / fast, f"{fast:.1f} s, {slow:.1f} s", 1.5)


def _command(name: str, *arguments: object) -> tuple[float, float]:
    """Its seconds, and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", f"babylm.{name}", *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def _sweep(folder: Path) -> Iterator[Figure]:
    # Twelve models a seed, whose weights do not bear on the time.
    counts = f"budget.milestones={list(range(0, 22_000, 2000))}".replace(" ", "")
    short = ["experiment=cpu_speedrun", "trainer.max_steps=20", counts, "logger=none"]
    _command("train", "-m", *real_text(), *short, "seed=1,2,3", f"run_dir={folder / 'runs'}")
    files = sorted((real_data() / "eval/fast/blimp_fast").iterdir())
    pairs = [line for file in files for line in file.read_text().splitlines()[:15]][:1000]
    for name in ("first", "second"):
        # In another order, so that the store does not know them.
        (folder / f"{name}.jsonl").write_text("\n".join(pairs := pairs[::-1]))
    keys = [f"model_path={folder / 'runs'}", "milestones=true"]
    whole, _ = _command("evaluate", *keys, f"eval_data={folder / 'first.jsonl'}", f"output_dir={folder / 'first'}")
    read, passes = Reader.read, []

    def timed(*arguments: object) -> object:
        start = time.perf_counter()
        found = read(*arguments)
        passes.append(time.perf_counter() - start)
        return found

    config = load_config("evaluate", [*keys, f"eval_data={folder / 'second.jsonl'}", f"output_dir={folder / 'second'}"])
    with patch.object(Reader, "read", timed):
        (inside,) = race(lambda: evaluate(config), rounds=1, warmup=0)
    name, spent = f"{len(passes)} models on 1,000 pairs, against their forward passes", sum(passes)
    yield Figure(name, whole / spent, f"{whole:.1f} s, {spent:.1f} s", at_most=1.5)
    yield Figure("The same, from Python with the imports done", inside / spent, f"{inside:.1f} s, {spent:.1f} s")


def _long_texts(folder: Path) -> Iterator[Figure]:
    words, run = [word for line in _lines() for word in line.split() if word.isalpha()], folder / "runs/seed-1"
    forms = {"one line": ("surprisal", "txt", "", " "), "a table without ids": ("stimuli", "csv", "word\n", "\n")}
    for form, (key, suffix, header, gap) in forms.items():
        found = []
        for count in (20_000, 200_000):
            (file := folder / f"{count}.{suffix}").write_text(header + gap.join(words[:count]))
            found.append(_command("evaluate", f"model_path={run}", f"{key}={file}", f"output_dir={file}.out"))
        (short, _), (long, memory) = found
        yield Figure(f"200,000 words over 20,000, as {form}", long / short, f"{long:.1f} s, {short:.1f} s", at_most=10)
        yield Figure("Their peak memory", memory, "", at_most=2, unit=" GB")


def measure() -> Iterator[Figure]:
    # First, since a child's peak memory starts at its parent's.
    with tempfile.TemporaryDirectory() as folder:
        yield from _sweep(Path(folder))
        yield from _long_texts(Path(folder))
    yield from _against_minicons()


if __name__ == "__main__":
    show(measure())
