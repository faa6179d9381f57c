"""How much longer model=tiny needs to learn what the rotary recipes learn, on one thread. Two runs go at once.

The baseline has a schedule fitted to each length, so each length is a run of its own. Its time to the recipe's
figure is read between two lengths, on a logarithmic axis; if the longest falls short, that time is a lower bound.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from babylm.models.cpu import has_bfloat16
from babylm.training.run_folder import RunFolder
from benchmarks.harness import Figure, show
from benchmarks.jobs import real_text

SEEDS = (1, 2, 3)
SHARED = "logger=none trainer.accelerator=cpu validation.every_steps=null validation.max_tokens=131072"
# The figure, the recipe, the baseline and its lengths in steps, and the target.
RACES = [
    ("valid/bits_per_byte", "experiment=cpu_speedrun", "model=tiny objective=clm", [400], 5 if has_bfloat16() else 3),
    ("valid/masked_loss", "MASKED", "model=tiny objective=gpt_bert", [150], 2),
]


def run(settings: str) -> tuple[dict[str, float], float]:
    """The summary, and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*real_text(), *SHARED.split(), *settings.split(), f"run_dir={folder}"]
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        process = subprocess.Popen([sys.executable, "-m", "babylm.train", *arguments], env=variables, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, settings
        return RunFolder(Path(folder)).read_summary(), usage.ru_maxrss / 1e6


def seconds_to(goal: float, curve: list[tuple[float, float]]) -> tuple[float, str]:
    """`curve` holds (seconds, figure). Also says whether the result is a bound."""
    for (early, worse), (late, better) in zip(curve, curve[1:], strict=False):  # noqa: RUF007
        if worse > goal >= better:
            return early * math.exp(math.log(late / early) * (worse - goal) / (worse - better)), ""
    return (curve[-1][0], "over ") if curve[-1][1] > goal else (curve[0][0], "under ")


def measure() -> Iterator[Figure]:
    for figure, recipe, baseline, lengths, target in RACES:
        settings = [*(f"{baseline} trainer.max_steps={steps}" for steps in lengths), recipe]
        with ThreadPoolExecutor(2) as pool:
            futures = [[pool.submit(run, f"{each} seed={seed}") for seed in SEEDS] for each in settings]
            results = [[future.result() for future in seeds] for seeds in futures]
        *curve, (seconds, goal) = (
            tuple(statistics.mean(summary[key] for summary, _ in seeds) for key in ("train_seconds", figure))
            for seeds in results
        )
        theirs, bound = seconds_to(goal, curve)
        tried = ", ".join(f"{value:.3f} in {time:.0f} s" for time, value in curve)
        detail = f"{goal:.3f} in {seconds:.0f} s against {bound}{theirs:.0f} s; the baseline reached {tried}"
        yield Figure(f"Time to the same {figure}, `{recipe.split()[0]}`", theirs / seconds, detail, at_least=target)
        yield Figure("Its peak memory", max(memory for _, memory in results[-1]), "", at_most=2, unit=" GB")


if __name__ == "__main__":
    show(measure())
