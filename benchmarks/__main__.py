"""Runs the benchmarks named on the command line, or all, each in a process of its own."""

import os
import platform
import subprocess
import sys

import torch

from benchmarks.harness import device

BENCHMARKS = (
    *(
        "encoding",
        "preparing",
        "cold_start",
        "masking",
        "step",
        "hf_trainer",
        "rotary",
        "laptop",
        "speedrun",
        "fit_loop",
    ),
    *("sharing", "scoring", "words", "submission", "startup", "scaling", "curation"),
)

if __name__ == "__main__":
    hardware = torch.cuda.get_device_name() if device() == "cuda" else f"{os.cpu_count()} {platform.machine()} cores"
    print(
        f"{hardware}, torch {torch.__version__}\n\n| Stage | Measured | Target | Behind it |\n|---|---|---|---|",
        flush=True,
    )
    failed = [
        name for name in sys.argv[1:] or BENCHMARKS if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])
    ]
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")
