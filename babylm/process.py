"""The settings of the whole process: its signals, putting back what a command changes, and starting quickly."""

import gc
import importlib
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# The last three are a scheduler's notice and a closed terminal, and Windows lacks them.
_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


def handle_stop_signals(handler: Callable[[int, Any], None]) -> None:
    """The command puts the earlier handlers back."""
    for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
        under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, handler)


def precedence(number: int) -> tuple[bool, int]:
    """SLURM may send SIGTERM beside its notice, but only the notice gets the job queued again."""
    return bool(number) and signal.Signals(number).name.startswith("SIGUSR"), number


@contextmanager
def process_restored() -> Iterator[None]:
    """A notebook, or the next job of a sweep, goes on in this process."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        stack.callback(_set_environment, dict(os.environ))
        stack.callback(random.setstate, random.getstate())
        stack.callback(_torch_restorer())
        if threading.current_thread() is threading.main_thread():
            stack.callback(_set_handlers, {number: signal.getsignal(number) for number in signal.valid_signals()})
        yield


def import_for_good(*modules: str) -> None:
    """For a process of our own. The collector would walk these libraries for two seconds, at import and at exit."""
    if missing := [name for name in modules if name not in sys.modules]:
        gc.disable()
        try:
            for name in missing:
                importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()


def _set_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


def _set_handlers(saved: dict) -> None:
    for number, handler in saved.items():
        if handler is not None and signal.getsignal(number) != handler:
            signal.signal(number, handler)


def _torch_restorer() -> Callable[[], None]:
    """Without importing torch: if the command is the first to, its defaults are what was there before."""
    if (torch := sys.modules.get("torch")) is None:
        return lambda: _set_torch_flags("highest", False, False, False)
    flags = (
        torch.get_float32_matmul_precision(),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.backends.cudnn.benchmark,
    )
    threads, host = torch.get_num_threads(), torch.get_rng_state()
    devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def restore() -> None:
        _set_torch_flags(*flags)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        torch.set_rng_state(host)
        torch.cuda.set_rng_state_all(devices)

    return restore


def _set_torch_flags(precision: str, deterministic: bool, warn_only: bool, benchmark: bool) -> None:
    if (torch := sys.modules.get("torch")) is None:
        return
    torch.set_float32_matmul_precision(precision)
    torch.backends.cudnn.benchmark = benchmark
    if torch.are_deterministic_algorithms_enabled() or deterministic:  # the setter imports the compiler
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
