"""One model on one task: the unit that is stored, and handed to a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from babylm.errors import UserError
from babylm.evaluation.aoa import AoaTask
from babylm.evaluation.finetuning.data import Classification
from babylm.evaluation.finetuning.settings import Recipe
from babylm.evaluation.loading import LoadedModel, Location, load_scored_model
from babylm.evaluation.reading import ReadingTask
from babylm.evaluation.suite import AnyTask

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Piece:
    location: Location
    task: AnyTask | Classification
    # The back end of a zero-shot task, or the recipe of a classification.
    method: str | Recipe

    @cached_property
    def key(self) -> object:
        if isinstance(self.task, Classification):
            assert isinstance(self.method, Recipe)
            return [
                self.task.fingerprint,
                self.method.for_task(self.task),
                *["last epoch"] * self.task.takes_last_epoch,
            ]
        # Earlier releases read a user's long texts at positions that the model was not trained on.
        is_own = self.task.kind is None or (isinstance(self.task, ReadingTask) and self.task.previous is None)
        return [self.task.fingerprint, self.method, *["in windows"] * is_own]

    @property
    def label(self) -> str:
        return self.task.name + ("" if self.location.revision == "main" else f" of {self.location.revision}")

    @cached_property
    def cost(self) -> float:
        """Roughly the characters that pass through the model."""
        task, masks = self.task, self.method in ("mlm", "mntp")
        if isinstance(task, Classification):
            assert isinstance(self.method, Recipe)
            return self.method.for_task(task)["epochs"] * (3 * task.train.characters + task.valid.characters)
        if isinstance(task, ReadingTask):
            return sum(min(word.end, 2000) if masks else word.end - word.start + 10 for word in task.words)
        if isinstance(task, AoaTask):
            return (1 + masks) * sum(len(context) for contexts in task.contexts.values() for context in contexts)
        pairs = (pair for item in task.items for pair in zip(item.sentences, item.completions, strict=True))
        return sum(len(sentence) * (len(scored) / 4 if masks else 1) for sentence, scored in pairs)


@dataclass
class Bench:
    """Computes pieces on one device, and keeps the last model for the next piece."""

    device: "torch.device"
    trust_remote_code: bool = False
    batch_tokens: int | None = None
    _loaded: tuple[Location, LoadedModel] | None = None

    def compute(self, piece: Piece) -> Any:
        from babylm.evaluation.finetuning.tuning import fine_tune
        from babylm.evaluation.measuring import measure

        if isinstance(piece.task, Classification):
            assert isinstance(piece.method, Recipe)
            self._loaded = None
            options: Any = {"trust_remote_code": self.trust_remote_code, "batch_tokens": self.batch_tokens}
            return fine_tune(piece.location, piece.task, piece.method, self.device, **options)
        assert isinstance(piece.method, str)
        if self._loaded is None or self._loaded[0] != piece.location:
            self._loaded = None
            self._loaded = (piece.location, load_milestone(piece.location, piece.method, self.trust_remote_code))
            self._loaded[1].model.to(self.device)
        return measure(self._loaded[1], piece.task, self.batch_tokens)


def load_milestone(location: Location, backend: str, trust_remote_code: bool) -> LoadedModel:
    with about_milestone(location):
        return load_scored_model(location, backend, trust_remote_code=trust_remote_code)


@contextmanager
def about_milestone(location: Location) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if location.revision == "main":
            raise
        raise UserError(f"the milestone {location.revision} does not load: {error}") from None
