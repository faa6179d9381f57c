"""Which settings teach model=tiny the most in equal time: python -m benchmarks.learning FOLDER

Each setting is a sweep over seeds, with one thread for each job. A short run first measures its steps a second.
Like any sweep, it continues where it was stopped.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from babylm.files import read_json, write_text
from benchmarks.harness import real_data

SECONDS, TRIAL_STEPS = 100, 48
BASELINE = "optimizer=muon masking=standard tokenizer=morfessor_bpe objective.mntp_ratio=15"
# What changes the cost of a step, and the rates to try with it. Rates far behind get one seed.
SETTINGS = {
    "optimizer=muon": {0.02: 3, 0.01: 3, 0.05: 1},
    "optimizer=lamb": {0.007: 1, 0.02: 3, 0.05: 1},
    "optimizer=adamw": {0.001: 1, 0.004: 3, 0.01: 1},
    "objective.mntp_ratio=3": {0.02: 3},
    "objective.mntp_ratio=7": {0.02: 3},
    "tokenizer=bpe": {0.02: 3},
    "masking=amlm": {0.02: 3},
}


def train(folder: Path, change: str, *overrides: str) -> None:
    shared = (
        "data.batch_size=16 masking.amlm_update_interval=50 validation.max_tokens=100000 validation.every_steps=null "
        "checkpoint.every_steps=null budget.milestones=false logger=none trainer.devices=1"
    )
    by_key = dict(setting.split("=") for setting in f"{shared} {BASELINE} {change}".split())
    if by_key["masking"] == "standard":
        del by_key["masking.amlm_update_interval"]
    by_key |= {"data.train": str(real_data() / "babylm/train"), "data.valid": str(folder / "valid.txt")}
    command = [sys.executable, "-m", "babylm.train", *overrides, *map("=".join, by_key.items())]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.DEVNULL, check=True)


def main(folder: Path) -> None:
    # Small enough to be read whole, so that all tokenizers are scored on the same bytes.
    lines = [line for file in sorted((real_data() / "babylm/dev").iterdir()) for line in file.read_text().splitlines()]
    write_text(folder / "valid.txt", "\n".join(lines[::40]))

    def steps_in_time(change: str) -> int:
        trial = folder / "trials" / change.replace("=", "-")
        train(folder, change, f"trainer.max_steps={TRIAL_STEPS}", f"run_dir={trial}")
        return round(SECONDS * TRIAL_STEPS / read_json(trial / "summary.json")["train_seconds"])

    def sweep(change: str, rate: float) -> None:
        seeds = ",".join(str(seed + 1) for seed in range(SETTINGS[change][rate]))
        run_dir = folder / "runs" / f"{change.replace('=', '-')}_lr-{rate}"
        length = f"trainer.max_steps={steps[change]}"
        train(folder, change, "-m", f"seed={seeds}", f"optimizer.lr={rate}", length, f"run_dir={run_dir}")

    sweeps = [(change, rate) for change, rates in SETTINGS.items() for rate in rates]
    sweeps.sort(key=lambda one: -SETTINGS[one[0]][one[1]])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        steps = dict(zip(SETTINGS, pool.map(steps_in_time, SETTINGS), strict=True))
        list(pool.map(sweep, *zip(*sweeps, strict=True)))
    baseline = folder / "runs/optimizer-muon_lr-0.02/seed-1"
    report = [f"runs={folder / 'runs'}", f"baseline={baseline}"]
    subprocess.run([sys.executable, "-m", "babylm.report", *report], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
