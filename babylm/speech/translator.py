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
from babylm.speech.vocabulary import BOS, EOS, PAD, Vocabulary
from babylm.training.run_folder import RunFolder

# Batched beam search. What a row yields never depends on the other rows of its batch.


class _Decoder:
    """Next-token logits for rows × beam prefixes, from the cache or, as a check on it, from scratch."""

    def __init__(self, model: JointModel, source: Encoded, use_cache: bool) -> None:
        self.model, self.source = model, source
        self.caches = model.start_decoding(source) if use_cache else []

    def logits(self, prefixes: Tensor) -> Tensor:
        if self.caches:
            position = prefixes.shape[1] - 1
            states = self.model.decode_step(prefixes[:, -1], position, self.caches, self.source.padding)
        else:
            beam = len(prefixes) // len(self.source.states)
            source = Encoded(*(part.repeat_interleave(beam, dim=0) for part in self.source))
            states = self.model.decode(source, prefixes)[:, -1]
        return self.model.logits(states)

    def keep(self, rows: Tensor, prefixes: Tensor) -> None:
        shrinks = len(rows) < len(self.source.states)
        if shrinks:
            self.source = Encoded(self.source.states[rows], self.source.padding[rows])
        for cache in self.caches:
            assert cache.past is not None
            cache.past = cache.past[0][prefixes], cache.past[1][prefixes]
            if shrinks:
                cache.source = cache.source[0][rows], cache.source[1][rows]


@torch.no_grad()
def beam_search(
    model: JointModel,
    source: Encoded,
    tags: Tensor,
    limits: Tensor,
    *,
    beam: int,
    length_penalty: float = 1.0,
    banned: Sequence[int] = (),
    use_cache: bool = True,
) -> list[list[int]]:
    """For each row, the ids (no tag, no `</s>`) with the best log-probability / length ** length_penalty.

    tags: int64 [rows], what the decoder starts from. limits: int64 [rows], the most ids to return.
    """
    device, decoder = tags.device, _Decoder(model, source, use_cache)
    results: list[list[int]] = [[] for _ in tags]
    rows = torch.arange(len(tags), device=device)
    best = torch.full((len(tags),), -torch.inf, device=device)
    prefixes = tags[:, None]  # [rows × width, length]; the width starts at 1 and grows to the beam
    scores = torch.zeros(len(tags), 1, device=device)
    while len(rows):
        length, width = prefixes.shape[1], scores.shape[1]
        totals = decoder.logits(prefixes).float().log_softmax(-1).unflatten(0, (-1, width)) + scores[..., None]
        totals[..., list(banned)] = -torch.inf
        ended = totals[..., EOS].clone()
        at_limit = limits < length
        # A prefix may end only where ending is among its row's `beam` best continuations.
        cut = totals.flatten(1).topk(min(beam, totals[0].numel())).values[:, -1:]
        ended = ended.masked_fill((ended < cut) & ~at_limit[:, None], -torch.inf) / length**length_penalty
        ended, ender = ended.max(dim=1)
        for row in (ended > best).nonzero()[:, 0].tolist():
            results[rows[row]] = prefixes[row * width + ender[row], 1:].tolist()
        best = torch.maximum(best, ended)

        totals[..., EOS] = -torch.inf
        scores, choices = totals.flatten(1).topk(min(beam, totals[0].numel()))
        # Counting finished hypotheses instead would let short, poor ones end the search before the good one.
        going = (~at_limit & (scores[:, 0] / length**length_penalty > best)).nonzero()[:, 0]
        parents = (going[:, None] * width + choices[going] // totals.shape[2]).flatten()
        prefixes = torch.cat([prefixes[parents], (choices[going] % totals.shape[2]).view(-1, 1)], dim=1)
        rows, scores, best, limits = rows[going], scores[going], best[going], limits[going]
        decoder.keep(going, parents)
    return results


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
