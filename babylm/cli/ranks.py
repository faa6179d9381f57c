"""The one way to start processes: the ranks of a training run, or a worker for each device in scoring.

Lightning would run the command line again, which under `-m` makes each rank start a sweep of its own, and
which a notebook does not have. These processes get a function and its arguments instead.
"""

import os
import pickle
import platform
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
from hydra.utils import get_object

from babylm.config.errors import explain
from babylm.console import caution, cautions, keeping_cautions, muted
from babylm.errors import Interrupted, UserError
from babylm.process import STOP_SIGNALS, handle_stop_signals, precedence
from babylm.trees import flatten

if TYPE_CHECKING:
    import lightning

_RANK = f"import babylm.process as p; p.import_for_good('lightning'); import {__name__} as r; r.be_a_rank()"
# Time for the first rank to close its tracker; a rank that waits for a dead peer never ends.
_SECONDS_AFTER_A_FAILURE = 30


def start_ranks(trainer: "lightning.Trainer", function: str, settings: dict[str, Any], *arguments: Any) -> None:
    """Call the function of this import path on every rank of the node, with `settings` and copies of `arguments`."""
    targets = [str(value) for key, value in flatten(settings).items() if key.endswith("_target_")]
    # What a notebook or a script defines cannot be imported, so it travels by value.
    names = {target.split(".")[1] for target in targets if target.startswith("__main__.")}
    defined = {name: getattr(sys.modules["__main__"], name) for name in names}
    cluster = trainer.strategy.cluster_environment  # type: ignore[attr-defined]
    meeting = {"MASTER_ADDR": cluster.main_address, "MASTER_PORT": cluster.main_port, "WORLD_SIZE": trainer.world_size}
    own = [{"RANK": trainer.global_rank + rank, "LOCAL_RANK": rank} for rank in range(trainer.num_devices)]
    start_processes(function, (settings, *arguments), [meeting | each for each in own], defined)


def start_processes(
    function: str,
    arguments: Sequence[Any],
    variables: Sequence[Mapping[str, object]],
    defined: Mapping[str, Any] | None = None,
) -> None:
    """Call `function` in one process for each set of environment `variables`, and raise what the first one raises."""
    shared = {"OMP_NUM_THREADS": str(max(1, _cores() // len(variables))), **os.environ}
    shared["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    with tempfile.TemporaryDirectory() as scratch:
        order = Path(scratch, "order.pickle")
        try:
            order.write_bytes(cloudpickle.dumps((defined or {}, cautions(), function, arguments)))
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(
                f"with several devices, each rank gets a copy of your classes and objects: {error}."
            ) from None
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", _RANK, str(order)],
                stdin=subprocess.PIPE,
                env=shared | {name: str(value) for name, value in own.items()},
            )
            for own in variables
        ]
        received = _supervise(ranks)
        failures = sorted(Path(scratch).glob("*.failure"))
        statuses = [rank.returncode for rank in ranks]
        stopped = [status for status in statuses if status - 128 in STOP_SIGNALS]
        if received or (stopped and not failures):
            raise Interrupted(received or stopped[0] - 128)
        if failures:
            # The first is the cause; the others only lost their peer.
            raise UserError(failures[0].read_text(encoding="utf-8"))
        if any(statuses):
            raise UserError(f"a rank was killed, perhaps for lack of memory (exit statuses {statuses}).")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _supervise(ranks: list[subprocess.Popen]) -> int:
    """Wait until all have ended, ending the rest if one fails. Return the signal received meanwhile, or 0."""
    received = 0

    def forward(number: int, _frame: Any) -> None:
        nonlocal received
        received = max(received, number, key=precedence)
        # On Windows a signal kills at once, and the console has sent Ctrl-C to the ranks too.
        for rank in ranks if platform.system() != "Windows" else ():
            # They may have had Ctrl-C already, and twice means "at once".
            rank.send_signal(signal.SIGTERM if number == signal.SIGINT else number)

    handle_stop_signals(forward)
    try:
        deadline = float("inf")
        while None in (statuses := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
            if any(statuses):
                deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_A_FAILURE)
            time.sleep(0.05)
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    return received


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def be_a_rank() -> None:
    order = Path(sys.argv[1])
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        defined, said, function, arguments = pickle.loads(order.read_bytes())  # the parent has just written it
        vars(sys.modules["__main__"]).update(defined)
        muted.set(True)
        with keeping_cautions():
            for message in said:
                caution(message)
            get_object(function)(*arguments)
    except KeyboardInterrupt as interruption:
        sys.exit(128 + getattr(interruption, "signal", signal.SIGINT))
    except Exception as error:
        message = explain(error)
        name = f"{int(message is None)}-{time.time_ns()}.failure"
        text = message or f"rank {os.environ.get('RANK', os.environ['LOCAL_RANK'])} failed.\n{traceback.format_exc()}"
        order.with_name(name).write_text(text, encoding="utf-8")
        sys.exit(1)
