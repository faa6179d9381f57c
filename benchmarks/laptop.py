"""A step of experiment=laptop on the CPU: as a share of the matmul rate, and against the release before it.

That release has no `rank` and no `tied`, so for the race both sides go without. It is taken from git's history.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from babylm import load_config
from babylm.config import CONF
from babylm.files import read_yaml
from babylm.models.cpu import has_bfloat16, tune_cpu
from babylm.trees import flatten
from benchmarks.harness import Figure, show
from benchmarks.jobs import real_text

ROOT, RELEASE = Path(__file__).parents[1], "6151721"
NEW_KEYS = ("model.rank", "model.tied", "model.loops", "packing.line_starts")
WARM_STEPS, STEPS, SIZE = 4, 40, 2048


def recipe_without_new_keys() -> list[str]:
    recipe = read_yaml(CONF / "experiment/laptop.yaml")
    groups = [
        f"{key.removeprefix('override /')}={name}" for each in recipe.pop("defaults") for key, name in each.items()
    ]
    return groups + [f"{key}={json.dumps(value)}" for key, value in flatten(recipe).items() if key not in NEW_KEYS]


def operations(config: Any) -> tuple[float, float]:
    """Of a step's products: those of the network, forward and backward, and those of NorMuon's five iterations."""
    model, length = config.model, config.data.max_seq_len
    width, rank = model.width, model.rank or model.width
    squares = 4 * model.layers + (model["values"] == "embedding") * -(-model.layers // 2)
    shapes = [(width, width)] * squares + [(width, model.feed_forward)] * 3 * model.layers
    shapes += [(rank, width)] * (2 if model.rank else model.tied)
    # A CPU computes all scores of a row, also the masked half.
    per_token = sum(a * b for a, b in shapes) + 2 * model.layers * width * length + rank * config.tokenizer.vocab_size
    return 6 * per_token * length * config.data.batch_size, sum(5 * (4 * a * a * b + 2 * a**3) for a, b in shapes)


def start(stack: ExitStack, code: Path, settings: Sequence[str]) -> subprocess.Popen:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    fixed = [*real_text(), "logger=none", "trainer.accelerator=cpu", "budget.milestones=false", f"run_dir={folder}"]
    command = [sys.executable, "-P", str(ROOT / "benchmarks/stepper.py"), *settings, *fixed]
    # Waiting threads would spin on the cores of whoever has the turn.
    variables = os.environ | {"PYTHONPATH": str(code), "GOMP_SPINCOUNT": "100000"}
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
    return stack.enter_context(subprocess.Popen(command, cwd=folder, env=variables, **pipes))


def step(process: Any) -> float:
    print(file=process.stdin)
    return float(process.stdout.readline())


def measure() -> Iterator[Figure]:
    tune_cpu()
    matrix = torch.randn(SIZE, SIZE, dtype=torch.bfloat16 if has_bfloat16() else torch.float32)

    def product() -> float:
        begun = time.perf_counter()
        matrix @ matrix.T
        return time.perf_counter() - begun

    with ExitStack() as stack:
        earlier = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["tar", "xC", earlier], input=subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT))
        shared = recipe_without_new_keys()
        runs = [start(stack, *each) for each in [(ROOT, ["experiment=laptop"]), (ROOT, shared), (earlier, shared)]]
        # In turns, because the speed of a shared core drifts.
        rounds = [[*map(step, runs), product()] for _ in range(WARM_STEPS + STEPS)][WARM_STEPS:]
    recipe, now, before, multiplying = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    detail = f"{now * 1e3:.0f} ms against {before * 1e3:.0f} ms"
    yield Figure(f"A step of `laptop`'s shapes, against {RELEASE}", before / now, detail, at_least=1.4)
    (network, optimizer), rate = operations(load_config("train", ["experiment=laptop"])), 2 * SIZE**3 / multiplying
    detail = (
        f"{recipe * 1e3:.0f} ms for {network / 1e9:.0f} + {optimizer / 1e9:.0f} GFLOP, at {rate / 1e9:,.0f} GFLOP/s"
    )
    share = 100 * (network + optimizer) / recipe / rate
    yield Figure("A step of `laptop`: share of the matmul rate", share, detail, at_least=75, unit="%")


if __name__ == "__main__":
    show(measure())
