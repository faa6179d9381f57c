"""Works through pieces on every device given, and says how long the rest will take."""

import os
import pickle
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from babylm.console import caution, duration, muted, note
from babylm.errors import UserError
from babylm.evaluation.score_cache import ScoreCache
from babylm.evaluation.work import Bench, Piece, load_milestone

if TYPE_CHECKING:
    import torch


def work_through(
    pieces: Sequence[Piece], score_cache: ScoreCache, bench: Bench, devices: Sequence["torch.device"] = ()
) -> dict[Piece, Any]:
    """Each piece's result. With several `devices`, each gets a process and a bench like `bench`."""
    from babylm.models.cpu import sharing_cores, tune_cpu

    missing = [piece for piece in pieces if not score_cache.has(piece.location, piece.key)]
    if len(missing) < len(pieces):
        note(f"{len(pieces) - len(missing):,} of {len(pieces):,} results are there already, in {score_cache.folder}")
    _check_milestones(pieces, missing, score_cache, bench)
    forecast = _Forecast(missing, max(1, len(devices)))
    if len(devices) > 1 and len(missing) > 1:
        _in_processes(missing, score_cache, [replace(bench, device=device) for device in devices], forecast.finished)
    else:
        tune_cpu()
        with sharing_cores():
            for piece in missing:
                forecast.finished(piece, _timed(piece, score_cache, bench))
    return {piece: score_cache.once(piece.location, piece.key, partial(bench.compute, piece)) for piece in pieces}


def _check_milestones(pieces: Sequence[Piece], missing: Sequence[Piece], score_cache: ScoreCache, bench: Bench) -> None:
    """Before the first piece, since the last milestone's turn may come hours later."""
    for location, backend in {p.location: p.method for p in missing if isinstance(p.method, str)}.items():
        if location.revision != "main":
            load_milestone(location, backend, bench.trust_remote_code)
    alike = defaultdict(list)
    for location in dict.fromkeys(piece.location for piece in pieces if piece.location.revision != "main"):
        alike[score_cache.identity(location)].append(location.revision)
    for names in alike.values():
        if len(names) > 1:
            caution(f"the milestones {', '.join(names)} are one and the same model.")


def _timed(piece: Piece, score_cache: ScoreCache, bench: Bench) -> float:
    start = time.monotonic()
    score_cache.once(piece.location, piece.key, partial(bench.compute, piece))
    return time.monotonic() - start


class _Forecast:
    """Each kind of task has its own pace. Until one is seen, the mean pace stands for it."""

    def __init__(self, pieces: Sequence[Piece], devices: int) -> None:
        self._left, self._count, self._devices = set(pieces), len(pieces), devices
        self._done: dict[str | None, list[tuple[float, float]]] = defaultdict(list)

    def finished(self, piece: Piece, seconds: float) -> None:
        self._left.remove(piece)
        self._done[piece.task.kind].append((seconds, piece.cost))
        every = [entry for entries in self._done.values() for entry in entries]

        def pace(kind: str | None) -> float:
            spent, cost = map(sum, zip(*(self._done.get(kind) or every), strict=True))
            return spent / max(1, cost)

        left = sum(other.cost * pace(other.task.kind) for other in self._left) / self._devices
        rest = f" About {duration(left)} left." if self._left else ""
        note(f"[{self._count - len(self._left)}/{self._count}] {piece.label} took {duration(seconds)}.{rest}")


def _in_processes(
    pieces: Sequence[Piece], score_cache: ScoreCache, benches: list[Bench], finished: Callable[[Piece, float], None]
) -> None:
    # The longest first, or one device would be left alone with it at the end.
    waiting = sorted(pieces, key=lambda piece: piece.location.revision == "main" and piece.cost, reverse=True)[::-1]
    threads = str(max(1, (os.cpu_count() or 1) // len(benches)))
    variables = {
        "OMP_NUM_THREADS": threads,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-c", f"import {__name__} as s; s.serve()"]
    with ThreadPoolExecutor(len(benches)) as pool, ExitStack() as stack:
        idle = []
        busy: dict[Future[float], Any] = {}
        for bench in benches[: len(pieces)]:
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            idle.append((worker, bench))
        while waiting or busy:
            while waiting and idle:
                place, piece = idle.pop(), waiting.pop()
                note(f"{place[1].device}: {piece.label}")
                busy[pool.submit(_ask, place[0], (piece, score_cache, place[1]))] = (place, piece)
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                place, piece = busy.pop(future)
                finished(piece, future.result())
                idle.append(place)


def _ask(worker: Any, order: tuple[Piece, ScoreCache, Bench]) -> float:
    try:
        pickle.dump(order, worker.stdin)
        worker.stdin.flush()
        answer = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError):
        raise UserError(
            f"the process for {order[2].device} was killed during {order[0].label}, perhaps for lack of memory. "
            "The same command continues."
        ) from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def serve() -> None:
    """A worker. It reads only what its parent writes, and ends when that closes the pipe."""
    from babylm.models.cpu import tune_cpu

    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a model may print
    muted.set(True)
    tune_cpu()
    bench = None
    try:
        while True:
            piece, score_cache, given = pickle.load(sys.stdin.buffer)
            bench = bench or given
            answer: object
            try:
                answer = _timed(piece, score_cache, bench)
            except Exception as error:
                is_explained = isinstance(error, UserError | OSError) or type(error).__name__ == "OutOfMemoryError"
                answer = error if is_explained else RuntimeError(f"{piece.label} failed.\n{traceback.format_exc()}")
            pickle.dump(answer, answers)
            answers.flush()
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        os._exit(0)
