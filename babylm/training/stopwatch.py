"""Measures the time of training alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    def __init__(self) -> None:
        self.start(0.0)
        self._last = (-1.0, 0)

    def start(self, seconds: float) -> None:
        self._origin = time.perf_counter() - seconds

    @property
    def seconds(self) -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - self._origin

    @contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.seconds
        try:
            yield
        finally:
            self.start(seconds)

    def speed(self, count: int) -> float:
        """How fast `count` has grown since the last call, by the second."""
        (seconds, before), self._last = self._last, (self.seconds, count)
        return (count - before) / (self._last[0] - seconds)
