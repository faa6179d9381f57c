"""A curriculum: first predict a token further ahead, then the next one."""

from pydantic import PositiveInt

from babylm.errors import require
from babylm.objectives.base import Examples, Step
from babylm.objectives.clm import Clm, look_ahead


class Mtp(Clm):
    def __init__(self, mtp_k_start: PositiveInt = 2, switch_at: float = 0.5) -> None:
        require(0 <= switch_at <= 1, f"objective.switch_at={switch_at}: it is a share, between 0 and 1.")
        self._distance, self._switch_at = mtp_k_start, switch_at

    def examples(self, step: Step) -> Examples:
        return look_ahead(step, self._distance if step.number < self._switch_at * step.total else 1)

    def idle_settings(self, batch_size: int, total_steps: int) -> list[str]:
        if self._distance == 1 or self._switch_at == 0:
            return ["with objective.mtp_k_start=1 or objective.switch_at=0, mtp is the same as clm."]
        return []
