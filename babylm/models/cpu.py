"""Settings of the whole process that speed up a CPU and cost no precision."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_cpu() -> None:
    """Call once before training or scoring. It leaves a process that sees a GPU alone."""
    if not torch.cuda.is_available():
        _reuse_freed_memory()
        _multiply_with_onednn()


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


def _multiply_with_onednn() -> None:
    """On AMD's CPUs, oneDNN multiplies about twice as fast as MKL, torch's default.

    Only "medium" precision reaches oneDNN. That also allows it to round to bfloat16, which it does where the
    hardware makes this faster, so the setting is kept only if a product stays exact.
    """
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    for rows, inner in [(64, 64), (1024, 256)]:
        values = torch.full((rows, inner), 1 + 2**-20, dtype=torch.float32)
        if not torch.equal(values @ torch.eye(inner, dtype=torch.float32), values):
            torch.set_float32_matmul_precision(before)
            return
