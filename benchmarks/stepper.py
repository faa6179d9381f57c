"""Trains with the settings on its command line, one step for each line of input, and answers with its seconds.

It uses only the documented interface, so that it also runs an earlier release.
"""

import os
import sys
import time
from contextlib import redirect_stdout
from typing import Any

import lightning
import torch

from babylm import load_config
from babylm.train import train


class InTurns(lightning.Callback):
    def __init__(self) -> None:
        self._answers = sys.stdout

    def on_train_batch_start(self, *_: Any) -> None:
        if not sys.stdin.readline():
            os._exit(0)  # nobody needs the model
        self._start = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        print(time.perf_counter() - self._start, file=self._answers, flush=True)


if __name__ == "__main__":
    turns = InTurns()
    with redirect_stdout(sys.stderr):
        train(load_config("train", sys.argv[1:]), callbacks=[turns])
