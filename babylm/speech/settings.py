"""The `data.*` keys of speech training, checked before any file is read."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from babylm.errors import require

_LANGUAGE_PAIR = re.compile(r"[^-\s]+-[^-\s]+")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """conf/speech_train.yaml says what each key means."""

    train: list[str] | str | None = None
    valid: list[str] | str | None = None
    audio_root: str | None = None
    tgt_lang: str | None = None
    skip_bad_audio: bool = False
    load_speech_only: bool = False
    parallel_text_data: str | None = None
    langpairs: list[str] | str | None = None
    encoding: str | None = None
    config_yaml: str | None = None
    src_dict: str | None = None
    tgt_dict: str | None = None
    src_sentencepiece: str | None = None
    tgt_sentencepiece: str | None = None
    max_tokens: int = 1200
    max_tokens_text: int = 1200
    batch_size: int | None = None
    batches_per_update: int = 1
    update_mix_data: bool = False
    max_source_positions: int = 6000
    max_positions_text: int = 400
    max_target_positions: int = 1024
    sampling_alpha: float = 1.0
    speech_sample_ratio: float = 1.0
    text_sample_ratio: float = 1.0
    mask_text_ratio: float = 0.0
    mask_text_type: Literal["random", "tail"] = "random"
    noise_token: str = "<unk>"
    rules: Literal[1, 2] = 2
    num_workers: int = 0

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if value is not None and key.startswith(("max_", "batch")):
                require(value >= 1, f"data.{key}={value}: it must be at least 1.")
            elif key.endswith(("_ratio", "_alpha", "_workers")):
                require(value >= 0, f"data.{key}={value}: it cannot be negative.")
        require(self.mask_text_ratio <= 1, f"data.mask_text_ratio={self.mask_text_ratio}: it is at most 1.")
        require(
            self.train or self.parallel_text_data,
            "there is nothing to train on: set data.train=[MANIFEST,...], data.parallel_text_data, or both.",
        )
        require(
            self.langpairs or not self.parallel_text_data,
            "data.parallel_text_data needs data.langpairs, such as data.langpairs=[en-de,en-fr].",
        )
        require(
            self.parallel_text_data or not self.langpairs,
            "data.langpairs needs data.parallel_text_data, the folder that holds the text.",
        )
        require(
            self.train or not self.valid,
            "data.valid is speech, but data.train names no speech to learn from. Set it, or leave both out.",
        )
        require(len(set(self.pairs)) == len(self.pairs), "data.langpairs names a pair twice. Remove one.")

    @property
    def pairs(self) -> list[tuple[str, str]]:
        names = self.langpairs.split(",") if isinstance(self.langpairs, str) else self.langpairs or []
        for name in names:
            require(_LANGUAGE_PAIR.fullmatch(name), f"data.langpairs has {name!r}; write source-target, as en-de.")
        return [(source, target) for source, target in (name.split("-") for name in names)]

    @property
    def train_manifests(self) -> list[Path]:
        return _paths(self.train)

    @property
    def valid_manifests(self) -> list[Path]:
        return _paths(self.valid)

    def locate(self, name: str) -> Path:
        """A relative path that does not exist is looked for beside the first manifest."""
        path = Path(name).expanduser()
        beside = [manifest.parent / path for manifest in self.train_manifests[:1]]
        return next((candidate for candidate in [path, *beside] if candidate.exists()), path)


def _paths(names: list[str] | str | None) -> list[Path]:
    return [Path(name).expanduser() for name in ([names] if isinstance(names, str) else names or [])]
