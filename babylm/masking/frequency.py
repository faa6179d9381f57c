"""Chooses rare tokens more often, by a blend of inverse counts and an even rate."""

from torch import Tensor

from babylm.errors import require
from babylm.masking.base import Masker, Rate, rescale
from babylm.masking.noise import Noise


class FrequencyMasker(Masker):
    def __init__(self, freq_alpha: float = 0.3) -> None:
        require(0 <= freq_alpha <= 1, f"masking.freq_alpha={freq_alpha}: it lies between 0 and 1.")
        self._alpha = freq_alpha

    def setup(self, counts: Tensor, rate: float) -> None:
        rarity = 1 / (counts.float() + 1)
        self.weights = self._alpha * rarity / rarity.mean() + (1 - self._alpha)

    def choose(self, tokens: Tensor, maskable: Tensor, rate: Rate, noise: Noise) -> Tensor:
        return noise("choice") < rescale(self.weights[tokens], maskable, rate)
