"""What the benchmarks share. Each is a module with `measure() -> Iterator[Figure]`."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    """A measured value, the bound it should keep, and the raw measurements behind it."""

    name: str
    value: float
    detail: str
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "×"

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        bounds = [(sign, bound) for sign, bound in [("≥", self.at_least), ("≤", self.at_most)] if bound]
        target = ", ".join(f"{sign} {bound:g}{self.unit}" for sign, bound in bounds)
        verdict = f"{target}{'' if self.met else ', missed'}"
        return f"| {self.name} | {self.value:.3g}{self.unit} | {verdict} | {self.detail} |"


def real_data() -> Path:
    if "BABYLM_DATA" not in os.environ:
        raise SystemExit("Set BABYLM_DATA to the folder of real data (docs/development.md).")
    return Path(os.environ["BABYLM_DATA"])


def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def race(*contenders: Callable[[], object], rounds: int = 5, warmup: int = 1) -> list[float]:
    """Median seconds of each contender. They take turns, so that a busy spell slows them alike."""
    import torch

    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(warmup + rounds):
        for contender, seconds in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[warmup:]) for seconds in times]


def show(figures: Iterable[Figure]) -> None:
    table = sys.stdout
    with redirect_stdout(sys.stderr):  # progress would break up the table
        for figure in figures:
            print(figure, file=table, flush=True)
