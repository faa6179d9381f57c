"""A model that a setting names, with what its card says of its training."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from babylm.console import as_argument, caution, note
from babylm.data.settings import WordBudget
from babylm.errors import UserError, require
from babylm.evaluation.history import folder_of, history_of, name_of, sketch_in
from babylm.evaluation.loading import LoadedModel, Location, load_scored_model, locate, read_config
from babylm.hf import stages
from babylm.hf.stages import Stage
from babylm.tokenization.folder import read_parts


@dataclass(frozen=True)
class OtherModel:
    """`key` is the setting that names `path`."""

    key: str
    path: str
    trust_remote_code: bool = False
    backend: str | None = None

    def __str__(self) -> str:
        return f"{self.key}={self.path}"

    @contextmanager
    def _under_its_key(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            message = str(error).replace("model_path", self.key)
            raise UserError(message if self.key in message else f"{self}: {message}") from None

    @cached_property
    def location(self) -> Location:
        with self._under_its_key():
            return locate(self.path)

    @property
    def name(self) -> str:
        return name_of(self.location)

    @cached_property
    def config(self) -> dict[str, Any]:
        location = self.location
        with self._under_its_key():
            return read_config(location)

    @cached_property
    def loaded(self) -> LoadedModel:
        location = self.location
        with self._under_its_key():
            return load_scored_model(location, self.backend, trust_remote_code=self.trust_remote_code)

    def folder(self, *patterns: str) -> Path:
        location = self.location
        with self._under_its_key():
            return folder_of(location, *patterns)

    @cached_property
    def history(self) -> list[Stage]:
        location = self.location
        with self._under_its_key():
            return history_of(location)

    @cached_property
    def sketch(self) -> np.ndarray | None:
        location = self.location
        with self._under_its_key():
            return sketch_in(location)

    def require_same_ids(self, tokenizer_folder: Path, lines: Iterable[str]) -> None:
        """The run's tokenizer may have only the special tokens more, which training needs and the model lacked."""
        backend, segmenter = read_parts(tokenizer_folder)
        ours, theirs = backend.get_vocab(), self.loaded.tokenizer.get_vocab()
        added = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
        if differing := [t for t in ours.keys() | theirs.keys() if ours.get(t) != theirs.get(t)]:
            differing = [token for token in differing if token in theirs or token not in added]
        if differing:
            raise self.other_ids(
                f"{len(differing):,} tokens differ between its {len(theirs):,} and these {len(ours):,}"
            )
        # One vocabulary can be used in several ways, as by BPE and by WordPiece.
        if segmenter:
            segmenter.attach(backend)
        for line in lines:
            cut = self.loaded.tokenizer(line, add_special_tokens=False, split_special_tokens=True, verbose=False)
            if backend.encode(line, add_special_tokens=False).ids != cut["input_ids"]:
                raise self.other_ids(f"it cuts {line[:40]!r} otherwise")

    def other_ids(self, detail: str) -> UserError:
        return UserError(
            f"{self} has other token ids than this run's tokenizer: {detail}. "
            f"To use its own, set tokenizer=pretrained {as_argument('tokenizer.path', Path(self.location.source))}"
        )


# Counts the words of parents, teachers and scorers against a run's budget.


def counted(history: Sequence[Stage], budget: WordBudget) -> list[Stage]:
    """With the user's count where no card tells one. Under a limit, an unknown count is taken to be over it."""
    unknown, limit = ", ".join(stages.uncounted(history)), budget.max_words_seen
    if budget.outside_words is not None:
        if not unknown:
            caution("budget.outside_words has no effect: no parent or teacher lacks a count of its words.")
        history = [replace(s, words_seen=budget.outside_words) if s.words_seen is None else s for s in history]
    elif unknown:
        problem = f"nothing tells how many words {unknown} has seen"
        require(not limit, f"{problem}, so budget.max_words_seen={limit} cannot be kept. Set budget.outside_words=N.")
        caution(f"{problem}, so the run's counts leave them out. If you know, set budget.outside_words=N.")
    inherited, ancillary = stages.words_seen(history), stages.ancillary_words(history)
    require(
        not limit or inherited + ancillary < limit,
        f"{', '.join(stage.name for stage in history)} already saw {inherited + ancillary:,} words, "
        f"which leaves nothing of budget.max_words_seen={limit}.",
    )
    if inherited or ancillary:
        note(f"Words seen before this run: {inherited:,} by its weights, {ancillary:,} by teachers and scorers")
    return list(history)


def judge_corpora(history: Sequence[Stage], budget: WordBudget) -> None:
    """Only a warning, because texts that differ may still overlap."""
    if (limit := budget.max_corpus_words) and (words := stages.corpus_words(history)) > limit:
        caution(
            f"this run and the models that it rests on have {words:,} words of text together, which is over "
            f"budget.max_corpus_words={limit} unless their texts overlap."
        )
