"""The mask rate as a function of the step."""

from dataclasses import dataclass

from babylm.errors import require


@dataclass(frozen=True)
class RateSchedule:
    mask_ratio: float = 0.30
    mask_ratio_end: float = 0.15

    def __post_init__(self) -> None:
        for name, rate in vars(self).items():
            require(0 < rate < 1, f"masking.{name}={rate}: a rate lies between 0 and 1, both excluded.")

    def at(self, step: int, total_steps: int) -> float:
        """The first rate at step 0, the last at the last step, and a straight line between them."""
        progress = min(1.0, step / max(1, total_steps - 1))
        return self.mask_ratio + (self.mask_ratio_end - self.mask_ratio) * progress
