"""All that tunes a CPU: settings of the process, sharing its cores, and a cheaper dropout."""

import ctypes
import functools
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from babylm.console import note
from babylm.models.fast_ops import dropout

# Settings of the whole process that speed up a CPU and cost no precision.

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_cpu() -> None:
    """Call once before training or scoring. It leaves a process that sees a GPU alone."""
    if not torch.cuda.is_available():
        _reuse_freed_memory()
        multiply_with_onednn()


def has_bfloat16() -> bool:
    """Whether the CPU multiplies it natively. oneDNN also offers it where it is emulated, and slower."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def fastest_attention(device: torch.device) -> AbstractContextManager:
    """For passes without gradients. With oneDNN, a CPU's fused attention is up to ten times slower on short rows."""
    uses_onednn = device.type == "cpu" and torch.get_float32_matmul_precision() != "highest"
    return sdpa_kernel(SDPBackend.MATH) if uses_onednn else nullcontext()


def _reuse_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and each step would then fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def multiply_with_onednn() -> None:
    """On AMD's CPUs, oneDNN multiplies about twice as fast as MKL, torch's default.

    Only "medium" precision reaches oneDNN. That also allows it to round to bfloat16, which it does where the
    hardware makes this faster, so the setting is kept only if a product stays exact.
    """
    if _is_medium_exact():
        torch.set_float32_matmul_precision("medium")


@functools.cache
def _is_medium_exact() -> bool:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", enabled=False):
            samples = [torch.full(shape, 1 + 2**-20, dtype=torch.float32) for shape in [(64, 64), (1024, 256)]]
            return all(torch.equal(x @ torch.eye(x.shape[1], dtype=torch.float32), x) for x in samples)
    finally:
        torch.set_float32_matmul_precision(before)


# Keeps torch quick on cores that other processes use too.
#
# Between two operations, OpenMP's threads spin. That is fastest on free cores, and ten times slower on shared ones,
# where a thread spins while the one that it waits for has no core. Fewer threads would cure that, but would change
# the order of sums, and so the run. Only the way of waiting is changed here, and no result.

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


# Gives any model the cheap dropout of fast_ops.py on a CPU, without touching its code.


class CheapDropout(TorchFunctionMode):
    """Inside this context, torch's dropout is replaced, also within its attention."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.dropout:
            func = dropout
        elif func is F.scaled_dot_product_attention:
            func = _attention
        return func(*args, **kwargs or {})


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if not dropout_p:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if enable_gqa and (group := query.shape[-3] // key.shape[-3]) > 1:
        key, value = key.repeat_interleave(group, -3), value.repeat_interleave(group, -3)
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        # Finite, so that a query with nothing to see gives no NaN.
        lowest = torch.finfo(scores.dtype).min / 2
        added = ~attn_mask * lowest if attn_mask.dtype == torch.bool else attn_mask.clamp(min=lowest)
        scores = scores + added.to(scores.dtype)
    return dropout(scores.softmax(-1), dropout_p).to(value.dtype) @ value
