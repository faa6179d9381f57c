"""Keeps torch quick on cores that other processes use too.

Between two operations, OpenMP's threads spin. That is fastest on free cores, and ten times slower on shared ones,
where a thread spins while the one that it waits for has no core. Fewer threads would cure that, but would change
the order of sums, and so the run. Only the way of waiting is changed here, and no result.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from babylm.console import note

_STAT = Path("/proc/stat")
_SECONDS = 0.25
# Cores that our threads lack: from this many they sleep, and under the second they spin again.
_CROWDED, _FREE = 0.3, 0.15


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Watch the load, and let idle threads sleep while other processes need the cores. For GNU OpenMP on Linux."""
    threads, is_chosen = torch.get_num_threads(), {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys()
    if threads == 1 or is_chosen or not _STAT.exists() or not hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(threads: int, done: threading.Event) -> None:
    cores = os.sched_getaffinity(0)
    is_crowded = has_said = False
    with ExitStack() as sleeping:
        then, used = time.monotonic(), _seconds_of_others(cores)
        while not done.wait(_SECONDS):
            now, used_now = time.monotonic(), _seconds_of_others(cores)
            lacking = min(threads, len(cores)) + (used_now - used) / (now - then) - len(cores)
            then, used = now, used_now
            if lacking > _CROWDED and not is_crowded:
                sleeping.enter_context(_brief_spinning())
                if not has_said:
                    note(f"Other processes use the cores. While they do, our {threads} threads sleep when they wait.")
                is_crowded = has_said = True
            elif lacking < _FREE and is_crowded:
                sleeping.close()
                is_crowded = False


def _seconds_of_others(cores: set[int]) -> float:
    names = {f"cpu{core}" for core in cores}
    rows = [line.split() for line in _STAT.read_text().splitlines()]
    ticks = sum(int(value) for row in rows if row and row[0] in names for value in row[1:4])  # user, nice, system
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


@contextmanager
def _brief_spinning() -> Iterator[None]:
    """libgomp reads its settings only when it is loaded, but spins briefly while it has more threads than cores.

    So this holds a pool of idle ones, which ends with the thread that started it.
    """
    release, library = threading.Event(), ctypes.CDLL(None)

    def hold() -> None:
        library.GOMP_parallel(library.getpid, None, (os.cpu_count() or 1) + 1, 0)
        release.wait()

    holder = threading.Thread(target=hold, daemon=True)
    holder.start()
    try:
        yield
    finally:
        release.set()
        holder.join()
