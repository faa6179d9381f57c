"""Starts the ranks of one node as fresh processes, and watches over them.

Lightning would run the command line again, which under `-m` makes each rank start a sweep of its own.
These ranks get the resolved config of one job instead.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from babylm.errors import UserError

if TYPE_CHECKING:
    from babylm.training.placement import Placement

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def start_ranks(config: dict[str, Any], job_class: str, placement: "Placement") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        order = Path(scratch, "job.json")
        order.write_text(json.dumps({"config": config, "job_class": job_class}), encoding="utf-8")
        ranks = [
            subprocess.Popen(
                [sys.executable, "-m", __name__, str(order)],
                stdin=subprocess.PIPE,
                env=_environment(placement, local_rank),
            )
            for local_rank in range(placement.devices)
        ]
        received = _supervise(ranks)
        failures = sorted(Path(scratch).glob("*.failure"))
        statuses = [rank.returncode for rank in ranks]
        stopped = [status for status in statuses if status - 128 in _STOP_SIGNALS]
        if received or (stopped and not failures):
            raise SystemExit(128 + received if received else stopped[0])
        if failures:
            # The first is the cause; the others only lost their peer.
            raise UserError(failures[0].read_text(encoding="utf-8"))
        if any(statuses):
            raise UserError(f"a rank was killed, perhaps for lack of memory (exit statuses {statuses}).")


def _environment(placement: "Placement", local_rank: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(max(1, _cores() // placement.devices)),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        "MASTER_ADDR": placement.environment.main_address,
        "MASTER_PORT": str(placement.environment.main_port),
        "WORLD_SIZE": str(placement.world_size),
        "RANK": str(placement.rank + local_rank),
        "LOCAL_RANK": str(local_rank),
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _supervise(ranks: list[subprocess.Popen]) -> int:
    """Wait until all have ended, ending the rest if one fails. Return the signal received meanwhile, or 0."""
    received = 0

    def forward(number: int, _frame: Any) -> None:
        nonlocal received
        received = number
        for rank in ranks:
            rank.terminate()  # also for Ctrl-C, which they may have had already, and twice means "at once"

    previous = {number: signal.signal(number, forward) for number in _STOP_SIGNALS}
    try:
        deadline = float("inf")
        while None in (statuses := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
            if any(statuses):
                # Time for the first rank to close its tracker; a rank that waits for a dead peer never ends.
                deadline = min(deadline, time.monotonic() + 30)
            time.sleep(0.05)
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
        for number, handler in previous.items():
            signal.signal(number, handler)
    return received


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def _be_a_rank(order: Path) -> None:
    from babylm.cli.command import explain
    from babylm.cli.job import run_here

    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        run_here(**json.loads(order.read_text(encoding="utf-8")))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        message = explain(error)
        name = f"{int(message is None)}-{time.time_ns()}.failure"
        text = message or f"rank {os.environ['RANK']} failed.\n{traceback.format_exc()}"
        order.with_name(name).write_text(text, encoding="utf-8")
        sys.exit(1)


if __name__ == "__main__":
    _be_a_rank(Path(sys.argv[1]))
