"""A masker: the end of a row is masked more often than its start, at the same mean rate."""

from torch import Tensor

from babylm.masking.base import Masker, rescale
from babylm.masking.noise import Noise


class LateMasker(Masker):
    def __init__(self, tilt: float) -> None:
        self.tilt = tilt

    def choose(self, tokens: Tensor, maskable: Tensor, rate: float | Tensor, noise: Noise) -> Tensor:
        place = maskable.cumsum(dim=1) / maskable.shape[1]
        return noise("choice") < rescale(1 + self.tilt * place, maskable, rate)
