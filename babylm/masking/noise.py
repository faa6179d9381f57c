"""The randomness of one batch."""

import numpy as np
import torch
from torch import Tensor

from babylm.seeds import generator


class Noise:
    """`noise("purpose")` is float32 [rows, length], uniform in [0, 1): the same for the same key and purpose."""

    def __init__(self, like: Tensor, *key: int | str) -> None:
        self._shape, self._device, self._key = tuple(like.shape), like.device, key

    def __call__(self, purpose: str) -> Tensor:
        # Drawn on the host, so that every kind of device gets the same masks.
        values = torch.from_numpy(generator(*self._key, purpose).random(self._shape, dtype=np.float32))
        if self._device.type == "cuda":
            return values.pin_memory().to(self._device, non_blocking=True)
        return values.to(self._device)
