"""How much longer model=tiny needs to learn what the rotary recipes learn, on one thread. Two runs go at once.

The baseline gets a little over the target's multiple of the recipe's time, with its schedule fitted to that length.
If it then has not reached the recipe's figure, the ratio of the times is a lower bound; otherwise an upper one.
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

from babylm import load_config
from babylm.models.cpu import has_bfloat16
from babylm.training.run_folder import RunFolder
from benchmarks.harness import Figure, show
from benchmarks.jobs import real_text

SEEDS = (1, 2, 3)
SHARED = "logger=none trainer.accelerator=cpu validation.every_steps=null validation.max_tokens=131072"
# The same tokenizer as the baseline's, so that both are validated on the same masks.
MASKED = "objective=gpt_bert tokenizer=morfessor_bpe trainer.max_steps=200"
# The first steps are slow, most of all the recipe's, so a trial gives the baseline a little more than its share.
TRIAL_STEPS = 48
# The figure, the recipe, the baseline and the target.
RACES = [
    ("valid/bits_per_byte", "experiment=cpu_speedrun", "model=tiny objective=clm", 5 if has_bfloat16() else 3),
    ("valid/masked_loss", f"experiment=cpu_speedrun {MASKED}", "model=tiny objective=gpt_bert", 2),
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


def fitted(pool: ThreadPoolExecutor, baseline: str, recipe: str, target: float) -> str:
    """The baseline's settings, with the steps that take `target` times as long as the recipe."""
    trials = pool.map(run, [f"{each} trainer.max_steps={TRIAL_STEPS}" for each in (baseline, recipe)])
    slow, fast = (summary["train_seconds"] for summary, _ in trials)
    steps = round(target * fast / slow * load_config("train", recipe.split()).trainer.max_steps)
    return f"{baseline} trainer.max_steps={steps}"


def measure() -> Iterator[Figure]:
    with ThreadPoolExecutor(2) as pool:
        pairs = [(fitted(pool, baseline, recipe, target), recipe) for _, recipe, baseline, target in RACES]
        races = [[[pool.submit(run, f"{each} seed={seed}") for seed in SEEDS] for each in pair] for pair in pairs]
    for (figure, *_, target), futures in zip(RACES, races, strict=True):
        results = [[future.result() for future in seeds] for seeds in futures]
        (slow, theirs), (fast, ours) = (
            [statistics.mean(summary[key] for summary, _ in seeds) for key in ("train_seconds", figure)]
            for seeds in results
        )
        is_behind = theirs > ours
        detail = (
            f"{ours:.3f} in {fast:.0f} s, against {theirs:.3f} in {slow:.0f} s and {results[0][0][0]['steps']} steps"
        )
        name = f"Time to the same {figure}, {'at least' if is_behind else 'at most'}"
        # An upper bound shows nothing about the target.
        yield Figure(name, slow / fast, detail, at_least=target if is_behind else math.inf)
        yield Figure("The recipe's peak memory", max(memory for _, memory in results[1]), "", at_most=2, unit=" GB")


if __name__ == "__main__":
    show(measure())
