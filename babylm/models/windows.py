"""Reads a row that is longer than those of a model's training through windows of that length.

Each keeps the row's first token, which is the start token, and they overlap by half.
"""

from typing import TypeVar

import numpy as np
from torch import Tensor

Places = TypeVar("Places", np.ndarray, Tensor)


def window_columns(length: int, window: int) -> np.ndarray:
    """Which of a row's `length` tokens each window holds: int64 [windows, window]."""
    starts = np.arange(0, length - window + _stride(window), _stride(window)).clip(max=length - window)
    columns = starts[:, None] + np.arange(window)
    columns[:, 0] = 0
    return columns


def window_of(places: Places, length: int, window: int, causal: bool | Tensor) -> tuple[Places, Places]:
    """For each place in the row, its window and its place there. It comes late if causal, and else in the middle."""
    stride = _stride(window)
    latest = window - 1 - (1 - causal * 1) * ((window - 1 - stride) // 2)
    number = ((places - latest + stride - 1) // stride).clip(0, -(-(length - window) // stride))
    return number, places - (number * stride).clip(0, length - window)


def _stride(window: int) -> int:
    return max(1, (window - 1) // 2)
