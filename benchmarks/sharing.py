"""The demo's training on cores that another process uses too, against the same run alone. It takes two cores."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from babylm.training.run_folder import RunFolder
from benchmarks.harness import Figure, show

STEPS, ROUNDS = 80, 3
# libgomp's own default. Naming it turns our watching of the load off.
ALWAYS_SPINNING = {"GOMP_SPINCOUNT": "300000"}


def runs(count: int = 1, environment: dict[str, str] | None = None, steps: int = STEPS) -> tuple[float, float]:
    """Start `count` runs at once. Returns the tokens a second of the first, and the seconds until all have ended."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "babylm.train", f"trainer.max_steps={steps}", "trainer.accelerator=cpu"]
        command += ["logger=none", "validation.max_tokens=2048"]
        variables = {**os.environ, "OMP_NUM_THREADS": "2", **(environment or {})}
        start = time.perf_counter()
        started = [
            subprocess.Popen([*command, f"run_dir={scratch}/{n}"], env=variables, stdout=subprocess.DEVNULL)
            for n in range(count)
        ]
        assert [process.wait() for process in started] == [0] * count
        seconds, rows = time.perf_counter() - start, RunFolder(Path(scratch, "0")).read_metrics()
    return statistics.harmonic_mean(row["train/tokens_per_s"] for row in rows if row["step"]), seconds


def beside_a_busy_loop() -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, {min(os.sched_getaffinity(0))})
            return runs()[0]
        finally:
            busy.kill()


def measure() -> Iterator[Figure]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        runs(steps=16)  # warms the cache
        rounds = [(*runs(), runs(1, ALWAYS_SPINNING)[0], beside_a_busy_loop(), runs(2)[1]) for _ in range(ROUNDS)]
    finally:
        os.sched_setaffinity(0, cores)
    alone, one, spinning, shared, two = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("Alone, against always spinning", alone / spinning, f"{alone:,.0f}, {spinning:,.0f} tokens/s", 0.9)
    yield Figure("Beside a busy loop, against alone", shared / alone, f"{shared:,.0f}, {alone:,.0f} tokens/s", 0.4)
    yield Figure("Two runs at once, against one by one", two / (2 * one), f"{two:.0f} s, {2 * one:.0f} s", at_most=1.2)


if __name__ == "__main__":
    show(measure())
