"""A model that a setting names, with what its card says of its training."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pydantic
import yaml

from babylm.cache import file_digest, fingerprint
from babylm.errors import UserError, require
from babylm.evaluation.milestones import run_of
from babylm.evaluation.subject import Location, Subject, explained, load_subject, locate, read_config
from babylm.models.stages import FORMAT_VERSION, Stage
from babylm.tokenization.folder import read_parts

_FRONT_MATTER = re.compile(r"---\r?\n(.*?)\n---", re.DOTALL)
_WORDS_ROW = re.compile(r"^\| Words seen \| ([\d,]+) \|", re.MULTILINE)


def recipe_fingerprint(tokenizer: dict[str, Any]) -> str:
    """Of the section `tokenizer`. A key that is null counts as unset."""
    return fingerprint({key: value for key, value in tokenizer.items() if value is not None})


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
        """Without the folders above it, since a card gets published."""
        location = self.location
        if not isinstance(location.source, Path):
            return location.source
        return location.name if location.revision == "main" else f"{location.name}/{location.revision}"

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
        """Of a model on the Hub, the files that match are downloaded."""
        if isinstance(source := self.location.source, Path):
            return source
        from huggingface_hub import snapshot_download

        with self._under_its_key(), explained(source, "is no folder, and the Hub does not give it"):
            return Path(snapshot_download(source, allow_patterns=list(patterns)))

    @cached_property
    def history(self) -> list[Stage]:
        """Its own stage comes last."""
        text, file = "", None
        if "babylm_backend" in self.config or isinstance(self.location.source, Path):
            file = self.folder("README.md") / "README.md"
            text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
        *earlier, own = _recorded(text, file) or [self._without_record(text)]
        return [*earlier, replace(own, name=self.name)]

    def _without_record(self, card: str) -> Stage:
        """A model from elsewhere, or an export of the first releases, whose card has the count only as a row."""
        row = _WORDS_ROW.search(card) if "babylm_backend" in self.config else None
        words = int(row[1].replace(",", "")) if row else None
        if run := run_of(self.location):
            # As stored, not upgraded: the runs that descend from it have recorded this id.
            settings, summary = run.read_config(), run.read_summary() if run.is_finished else {}
            corpus: Any = {key: summary.get(key) for key in ("corpus_words", "text_fingerprint")}
            return Stage(fingerprint(settings), words, tokenizer=recipe_fingerprint(settings["tokenizer"]), **corpus)
        if not isinstance(source := self.location.source, Path):
            return Stage(fingerprint(source), words)
        weights = sorted(file for file in source.iterdir() if file.suffix in (".safetensors", ".bin"))
        return Stage(fingerprint([file_digest(file) for file in weights]), words)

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
            f"To use its own, set tokenizer=pretrained tokenizer.path={self.location.source}"
        )


def _recorded(card: str, file: Path | None) -> list[Stage]:
    front = _FRONT_MATTER.match(card)
    if not (front and re.search("^babylm:", front[1], re.MULTILINE)):
        return []
    try:
        record = yaml.safe_load(front[1])["babylm"]
        require(record["format_version"] <= FORMAT_VERSION, f"{file} is from a newer babylm. Upgrade to read it.")
        return pydantic.TypeAdapter(list[Stage]).validate_python(record["stages"])
    except (yaml.YAMLError, pydantic.ValidationError, KeyError, TypeError):
        raise UserError(f"{file}: the lineage under babylm: at its top is damaged. Export the model again.") from None
