"""A trained model with its vocabularies: decodes speech and text, and is stored as a run's `model/`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from babylm.console import progress_bar
from babylm.errors import UserError, require
from babylm.files import atomic_folder, read_json, write_json
from babylm.speech.batch_plan import by_length
from babylm.speech.batches import padded_features, padded_ids
from babylm.speech.feature_store import FeatureStore
from babylm.speech.model import Encoded, JointModel, ModelSettings
from babylm.speech.search import beam_search
from babylm.speech.symbols import BOS, EOS, PAD
from babylm.speech.vocabulary import Vocabulary
from babylm.training.run_folder import RunFolder

_FORMAT_VERSION = 1
_CONFIG = "speech_config.json"


@dataclass(frozen=True)
class Decoding:
    beam: int = 5
    length_penalty: float = 1.0
    max_length_ratio: float = 2.0
    max_length_extra: int = 10
    max_tokens: int = 8000
    batch_size: int | None = 64

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            least = 1 if key in ("beam", "max_tokens", "batch_size") else 0
            require(value is None or value >= least, f"{key}={value}: it must be at least {least}.")


@dataclass(frozen=True)
class Translator:
    model: JointModel
    source: Vocabulary
    target: Vocabulary
    languages: list[str]
    inputs: list[str]  # "speech", "text" or both: the encoders that were trained
    rate_limit: int  # training had no band above half of this sample rate

    @property
    def _device(self) -> torch.device:
        return self.model.target_embedding.weight.device

    def search(self, source: Encoded, tags: Tensor, decoding: Decoding) -> list[str]:
        limits = ((~source.padding).sum(dim=1) * decoding.max_length_ratio).long() + decoding.max_length_extra
        found = beam_search(
            self.model,
            source,
            tags,
            limits,
            beam=decoding.beam,
            length_penalty=decoding.length_penalty,
            banned=[BOS, PAD, *self.target.tag_ids],
        )
        return [self.target.decode(ids) for ids in found]

    def from_speech(self, store: FeatureStore, languages: Sequence[str], decoding: Decoding) -> list[str]:
        """One hypothesis for each row of the store; that of a bad recording is empty."""

        def encode(rows: np.ndarray) -> Encoded:
            features, frames = padded_features([store[row] for row in rows])
            return self.model.encode_speech(features.to(self._device), frames.to(self._device))

        return self._in_batches(store.lengths, encode, languages, decoding)

    def from_text(self, sentences: Sequence[np.ndarray], language: str, decoding: Decoding) -> list[str]:
        """One hypothesis for each of `source.encode(...)`; that of an empty sentence is empty."""

        def encode(rows: np.ndarray) -> Encoded:
            ids = padded_ids([np.append(sentences[row], EOS) for row in rows])
            return self.model.encode_text(ids.to(self._device))

        widths = np.array([len(ids) and len(ids) + 1 for ids in sentences], np.int64)
        return self._in_batches(widths, encode, [language] * len(sentences), decoding)

    @torch.no_grad()
    def _in_batches(
        self,
        widths: np.ndarray,
        encode: Callable[[np.ndarray], Encoded],
        languages: Sequence[str],
        decoding: Decoding,
    ) -> list[str]:
        hypotheses, filled = [""] * len(widths), np.flatnonzero(widths)
        batches = by_length(widths[filled], decoding.max_tokens, decoding.batch_size)
        with progress_bar() as bar:
            for chosen in bar.track(batches, description="Decoding"):
                rows = filled[chosen]
                tags = torch.tensor([self.target.tag(languages[row]) for row in rows], device=self._device)
                for row, text in zip(rows, self.search(encode(rows), tags, decoding), strict=True):
                    hypotheses[row] = text
        return hypotheses

    def save(self, folder: Path) -> None:
        with atomic_folder(folder) as draft:
            weights = {name: weight.cpu().contiguous() for name, weight in self.model.state_dict().items()}
            (draft / "model.safetensors").write_bytes(save(weights))
            self.source.save(draft / "source")
            self.target.save(draft / "target")
            facts = {"languages": self.languages, "inputs": self.inputs, "rate_limit": self.rate_limit}
            model = asdict(self.model.settings)
            write_json(draft / _CONFIG, {"format_version": _FORMAT_VERSION, "model": model, **facts})


def load_translator(path: Path) -> Translator:
    """From a finished run or its `model/`; on the CPU, in eval mode."""
    folder = path if (path / _CONFIG).is_file() else path / "model"
    if not (folder / _CONFIG).is_file():
        require(
            RunFolder(path).is_finished or not RunFolder(path).config.exists(),
            f"the run {path} is not finished. Run its training command again to continue it.",
        )
        raise UserError(f"model_path={path} is not a run of babylm.speech.train: it has no model/{_CONFIG}.")
    config = read_json(folder / _CONFIG)
    try:
        require(config["format_version"] <= _FORMAT_VERSION, f"{folder} is from a newer babylm. Please upgrade.")
        source, target = Vocabulary.load(folder / "source"), Vocabulary.load(folder / "target")
        model = JointModel(ModelSettings(**config["model"]), len(source.symbols), len(target.symbols))
        model.load_state_dict(load_file(folder / "model.safetensors"))
        return Translator(model.eval(), source, target, config["languages"], config["inputs"], config["rate_limit"])
    except (KeyError, TypeError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"{folder} is damaged ({reason}). Put back an intact copy.") from None
