"""The devices that a command may use."""

import re
from typing import TYPE_CHECKING

from babylm.console import warn
from babylm.errors import UserError, require

if TYPE_CHECKING:
    import torch


def gpu_fault(index: int) -> str | None:
    """Why torch cannot use a GPU that it counts. Finding out takes no memory on it, which may be another rank's."""
    import torch

    try:
        if not torch.cuda.is_available():
            return "torch.cuda.is_available() is false; its driver may be too old"
        major, minor = torch.cuda.get_device_capability(index)
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    # A binary runs on later GPUs of its generation, and PTX code (compute_) on all later ones.
    built = [re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", name) for name in torch.cuda.get_arch_list()]
    kinds = [(match[1], int(match[2]), int(match[3])) for match in built if match]
    if not kinds or any((m, n) <= (major, minor) and (kind == "compute" or m == major) for kind, m, n in kinds):
        return None
    return (
        f"this build of torch has no kernels for its compute capability {major}.{minor}. For a V100 or P100, install "
        "torch with --index-url https://download.pytorch.org/whl/cu126"
    )


def usable_gpus(indices: list[int] | None = None) -> int:
    """How many GPUs there are, or 0 with a warning if one of `indices`, by default of all, cannot be used."""
    import torch

    count = torch.cuda.device_count()
    for index in range(count):
        if (indices is None or index in indices) and (fault := gpu_fault(index)):
            warn(f"there is a GPU, but it cannot be used ({fault}). Only the CPU can.")
            return 0
    return count


def pick_device(name: str, key: str = "device") -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if usable_gpus([0]) else "cpu"
    try:
        device = torch.device(name)
        if device.type == "cuda" and torch.cuda.device_count() and (fault := gpu_fault(device.index or 0)):
            raise UserError(f"{key}={name} cannot be used ({fault}). Use cpu.")
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"{key}={name} is not available here. Use cpu, or a GPU such as cuda:0.") from None


def pick_devices(devices: int | str | list[int | str]) -> list["torch.device"]:
    """As in Lightning: auto for every GPU, a count, or a list. Without a GPU, a count is one of CPU processes."""
    if devices == "auto" or isinstance(devices, int):
        gpus = usable_gpus(list(range(devices)) if isinstance(devices, int) else None)
        count = devices if isinstance(devices, int) else max(1, gpus)
        require(not gpus or count <= gpus, f"devices={count}, but this machine has {gpus}.")
        devices = [index if gpus else "cpu" for index in range(count)]
    names = devices if isinstance(devices, list) else [devices]
    require(names, "devices names no device. Use auto, a number, or a list such as [0,1].")
    return [pick_device(f"cuda:{name}" if isinstance(name, int) else name, "devices") for name in names]
