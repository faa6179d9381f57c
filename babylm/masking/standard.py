"""Every token is as likely to be chosen as any other."""

from torch import Tensor

from babylm.masking.base import Masker, Rate
from babylm.masking.noise import Noise


class StandardMasker(Masker):
    def choose(self, tokens: Tensor, maskable: Tensor, rate: Rate, noise: Noise) -> Tensor:
        return maskable & (noise("choice") < rate)
