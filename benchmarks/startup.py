"""How long a user waits for `--help`, and for the first step on a warm cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, race, show
from benchmarks.jobs import real_text

TRAIN = [sys.executable, "-m", "babylm.train"]


def seconds_to_first_step() -> float:
    """Until the first step is done and logged, with W&B offline."""
    with tempfile.TemporaryDirectory() as folder:
        metrics, start = Path(folder, "metrics.jsonl"), time.perf_counter()
        command = [*TRAIN, *real_text(), f"run_dir={folder}", "trainer.log_every_n_steps=1"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"WANDB_MODE": "offline"}) as run:
            while not (metrics.exists() and "train/loss" in metrics.read_text()):
                assert run.poll() is None
                time.sleep(0.02)
            seconds = time.perf_counter() - start
            run.terminate()
    return seconds


def seconds_to_import() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch, lightning; os._exit(0)"], check=True)
    return time.perf_counter() - start


def measure() -> Iterator[Figure]:
    (helping,) = race(lambda: subprocess.run([*TRAIN, "--help"], check=True, stdout=subprocess.DEVNULL))
    yield Figure("`--help`", helping, "the whole process", at_most=1, unit=" s")
    seconds_to_first_step()  # warms the cache
    ours, imports = map(
        statistics.median, zip(*[(seconds_to_first_step(), seconds_to_import()) for _ in range(3)], strict=True)
    )
    detail = f"{ours:.1f} s, of which importing torch and lightning {imports:.1f} s"
    yield Figure("Warm start to the first step, beyond imports", ours - imports, detail, at_most=3, unit=" s")


if __name__ == "__main__":
    show(measure())
