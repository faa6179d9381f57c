"""The options of the `tokenizer` group. Each turns training text into a tokenizer folder in the cache."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Protocol

from babylm.cache import cached, file_digest, fingerprint
from babylm.console import caution, note, warn
from babylm.errors import require
from babylm.files import read_json, write_json
from babylm.hub import loaded_commit
from babylm.tokenization.bpe import MIN_VOCAB_SIZE, SPECIAL_TOKENS, TRAINERS, train_bpe
from babylm.tokenization.folder import FOLDER_VERSION, write_commit, write_tokenizer
from babylm.tokenization.morfessor_model import read_morfessor_model, train_morfessor
from babylm.tokenization.pretrained import adapt, identify
from babylm.tokenization.segmentations import read_segmentations
from babylm.tokenization.segmenter import Lexicon, Segmenter, find_cores
from babylm.tokenization.word_counts import TrainingText, by_frequency

_MAX_VOCAB_SIZE = 1 << 20


class TokenizerRecipe(Protocol):
    def folder(self, text: TrainingText, cache_root: Path) -> Path:
        """A cache entry written by `write_tokenizer`, which is built unless it is there."""


@dataclass(frozen=True, kw_only=True)
class _Segmenting:
    """The settings of the Morfessor step."""

    boundary: Literal["split", "space"] = "split"
    letters: Literal["ascii", "unicode"] = "ascii"
    min_word_len: int = 3
    min_morph_len: int = 2
    morfessor_model_path: str | None = None

    def __post_init__(self) -> None:
        for key, options in [("boundary", ("split", "space")), ("letters", ("ascii", "unicode"))]:
            value = getattr(self, key)
            require(value in options, f"tokenizer.{key}={value}: it should be {' or '.join(options)}.")
        for key in ("min_word_len", "min_morph_len"):
            require(getattr(self, key) >= 1, f"tokenizer.{key}={getattr(self, key)}: it should be at least 1.")
        if self._model_file:
            require(
                self._model_file.is_file(),
                f"tokenizer.morfessor_model_path={self.morfessor_model_path}: there is no such file.",
            )

    @property
    def _model_file(self) -> Path | None:
        return Path(self.morfessor_model_path).expanduser() if self.morfessor_model_path else None

    @property
    def _rules(self) -> tuple[str, str, int, int]:
        return self.boundary, self.letters, self.min_word_len, self.min_morph_len


@dataclass(frozen=True, kw_only=True)
class Bpe:
    """Byte-level BPE on whole words."""

    vocab_size: int = 4096

    def __post_init__(self) -> None:
        _check_vocab_size(self.vocab_size)

    def folder(self, text: TrainingText, cache_root: Path) -> Path:
        key = fingerprint(FOLDER_VERSION, "bpe", text.fingerprint, self.vocab_size)
        return cached(cache_root, "tokenizers", key, lambda draft: _write_bpe(draft, text, None, self.vocab_size))


@dataclass(frozen=True, kw_only=True)
class Subwords(Bpe):
    """Another of the library's trainers, on the same units of bytes as BPE."""

    algorithm: Literal["unigram", "wordpiece", "char"]

    def folder(self, text: TrainingText, cache_root: Path) -> Path:
        def build(draft: Path) -> None:
            note(f"Training a {self.algorithm} tokenizer with up to {self.vocab_size:,} tokens")
            write_tokenizer(draft, TRAINERS[self.algorithm](text.word_counts, self.vocab_size), SPECIAL_TOKENS, None)

        key = fingerprint(FOLDER_VERSION, self.algorithm, text.fingerprint, self.vocab_size)
        return cached(cache_root, "tokenizers", key, build)


@dataclass(frozen=True, kw_only=True)
class SegmentedBpe(Bpe):
    """Byte-level BPE on the morphs that the user's table gives. Other words stay whole."""

    table: Path
    boundary: Literal["split", "space"] = "split"
    encoding: str | None = None

    def folder(self, text: TrainingText, cache_root: Path) -> Path:
        rows = read_segmentations(self.table.expanduser(), "tokenizer.table", self.encoding, "tokenizer.encoding")
        words = {
            word.lower(): cuts for word, cuts in reversed(rows) if [*find_cores(word, "unicode")] == [(0, len(word))]
        }
        words = {word: words[word] for word in sorted(words)}
        if other := len({word.lower() for word, _ in rows}) - len(words):
            caution(f"tokenizer.table: {other:,} words are more than one run of letters, and stay whole.")
        require(any(words.values()), f"tokenizer.table={self.table} cuts no word. Write morphs as in: walked,walk ed")

        def build(draft: Path) -> None:
            cores = count_cores(text.word_counts, "unicode")
            known = sum(count for core, count in cores.items() if core in words)
            note(f"The table has {known / max(1, cores.total()):.1%} of the text's running words")
            segmenter = Segmenter(Lexicon({}, 0, words=words), self.boundary, "unicode", 1, 1)
            _write_bpe(draft, text, segmenter, self.vocab_size)

        key = fingerprint(FOLDER_VERSION, "segmented", words, self.boundary, text.fingerprint, self.vocab_size)
        return cached(cache_root, "tokenizers", key, build)


@dataclass(frozen=True, kw_only=True)
class MorfessorBpe(_Segmenting):
    """Byte-level BPE on the morphs that Morfessor finds."""

    vocab_size: int = 4096
    morfessor_max_types: int = 50_000
    morfessor_seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_vocab_size(self.vocab_size)
        require(
            self.morfessor_max_types >= 1,
            f"tokenizer.morfessor_max_types={self.morfessor_max_types}: it should be at least 1.",
        )

    def folder(self, text: TrainingText, cache_root: Path) -> Path:
        if self._model_file:
            model_key = file_digest(self._model_file)
            defaults = MorfessorBpe.morfessor_max_types, MorfessorBpe.morfessor_seed
            if (self.morfessor_max_types, self.morfessor_seed) != defaults:
                warn("tokenizer.morfessor_max_types and morfessor_seed have no effect on a given model.")
        else:
            settings = self.letters, self.morfessor_max_types, self.morfessor_seed
            model_key = fingerprint(FOLDER_VERSION, text.fingerprint, settings)

        def build(draft: Path) -> None:
            if self._model_file:
                lexicon = read_morfessor_model(self._model_file)
            else:
                entry = cached(cache_root, "morfessor", model_key, lambda model: self._train(model, text))
                lexicon = Lexicon(**read_json(entry / "lexicon.json"))
            _write_bpe(draft, text, Segmenter(lexicon, *self._rules), self.vocab_size)

        key = fingerprint(FOLDER_VERSION, model_key, self._rules, text.fingerprint, self.vocab_size)
        return cached(cache_root, "tokenizers", key, build)

    def _train(self, draft: Path, text: TrainingText) -> None:
        cores = count_cores(text.word_counts, self.letters)
        words = by_frequency(cores)[: self.morfessor_max_types]
        if not words:
            warn(f"no word is one run of {self.letters} letters, so Morfessor cuts none (tokenizer.letters).")
        capped = f", the most frequent of {len(cores):,}" if len(words) < len(cores) else ""
        note(f"Training Morfessor on {len(words):,} word types{capped}")
        write_json(draft / "lexicon.json", asdict(train_morfessor(words, self.morfessor_seed)))


@dataclass(frozen=True, kw_only=True)
class Pretrained(_Segmenting):
    """Any Hugging Face tokenizer, by folder or name, after a given Morfessor model if there is one."""

    path: str
    revision: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        identify(self.path, self.revision)

    def folder(self, text: TrainingText, cache_root: Path) -> Path:
        if not self._model_file and self._rules != _Segmenting()._rules:
            warn("the tokenizer's Morfessor settings have no effect without tokenizer.morfessor_model_path.")

        def build(draft: Path) -> None:
            note(f"Loading the tokenizer {self.path}")
            given = Segmenter(read_morfessor_model(self._model_file), *self._rules) if self._model_file else None
            backend, special, own = adapt(self.path, self.revision)
            write_tokenizer(draft, backend, special, given or own)
            if not Path(self.path).expanduser().is_dir():
                write_commit(draft, loaded_commit(self.path, self.revision))

        segmenting = (file_digest(self._model_file), self._rules) if self._model_file else None
        key = fingerprint(FOLDER_VERSION, "pretrained", identify(self.path, self.revision), segmenting)
        return cached(cache_root, "tokenizers", key, build)


def count_cores(word_counts: Counter[str], letters: str) -> Counter[str]:
    """The lower-cased runs of letters that Morfessor learns from."""
    cores: Counter[str] = Counter()
    for word, count in word_counts.items():
        for start, end in find_cores(word, letters):
            cores[word[start:end].lower()] += count
    return cores


def _check_vocab_size(size: int) -> None:
    require(
        MIN_VOCAB_SIZE <= size <= _MAX_VOCAB_SIZE,
        f"tokenizer.vocab_size={size}: it should be from {MIN_VOCAB_SIZE} (the bytes and the special tokens) "
        f"to {_MAX_VOCAB_SIZE}.",
    )


def _write_bpe(draft: Path, text: TrainingText, segmenter: Segmenter | None, vocab_size: int) -> None:
    note(f"Training BPE with up to {vocab_size:,} tokens")
    backend = train_bpe(text.word_counts, segmenter, vocab_size)
    if backend.get_vocab_size() < vocab_size:
        note(f"The text has merges for {backend.get_vocab_size():,} tokens only")
    write_tokenizer(draft, backend, SPECIAL_TOKENS, segmenter)
