"""A model that a setting names, with what its card says of its training."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from babylm.console import as_argument
from babylm.errors import UserError
from babylm.evaluation.history import folder_of, history_of, name_of, sketch_in
from babylm.evaluation.subject import Location, Subject, load_subject, locate, read_config
from babylm.models.stages import Stage
from babylm.tokenization.folder import read_parts


@dataclass(frozen=True)
class Relative:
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
    def subject(self) -> Subject:
        location = self.location
        with self._under_its_key():
            return load_subject(location, self.backend, trust_remote_code=self.trust_remote_code)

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
        ours, theirs = backend.get_vocab(), self.subject.tokenizer.get_vocab()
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
            cut = self.subject.tokenizer(line, add_special_tokens=False, split_special_tokens=True, verbose=False)
            if backend.encode(line, add_special_tokens=False).ids != cut["input_ids"]:
                raise self.other_ids(f"it cuts {line[:40]!r} otherwise")

    def other_ids(self, detail: str) -> UserError:
        return UserError(
            f"{self} has other token ids than this run's tokenizer: {detail}. "
            f"To use its own, set tokenizer=pretrained {as_argument('tokenizer.path', Path(self.location.source))}"
        )
