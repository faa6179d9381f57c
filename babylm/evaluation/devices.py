"""The devices that a command may use."""

from typing import TYPE_CHECKING

from babylm.errors import UserError, require

if TYPE_CHECKING:
    import torch


def pick_device(name: str, key: str = "device") -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"{key}={name} is not available here. Use auto, cpu, or a GPU such as cuda:0.") from None


def pick_devices(devices: int | str | list[int | str]) -> list["torch.device"]:
    """As in Lightning: auto for every GPU, a count, or a list. Without a GPU, a count is one of CPU processes."""
    import torch

    gpus = torch.cuda.device_count()
    if devices == "auto":
        devices = max(1, gpus)
    if isinstance(devices, int):
        require(not gpus or devices <= gpus, f"devices={devices}, but this machine has {gpus}.")
        devices = [index if gpus else "cpu" for index in range(devices)]
    names = devices if isinstance(devices, list) else [devices]
    require(names, "devices names no device. Use auto, a number, or a list such as [0,1].")
    return [pick_device(f"cuda:{name}" if isinstance(name, int) else name, "devices") for name in names]
