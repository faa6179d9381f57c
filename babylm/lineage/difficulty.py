"""`curriculum=model`: orders text by another model's loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from babylm.cache import cached, fingerprint
from babylm.console import note, progress_bar
from babylm.data.curriculum import Curriculum, Units
from babylm.devices import pick_device
from babylm.errors import require
from babylm.lineage.pretrained import OtherModel
from babylm.lineage.teachers import as_network

_FORMAT_VERSION = 1
_UNITS_AT_ONCE = 2048
_BATCH_TOKENS = 2048
_LONGEST_ROW = 512
# One pass that masks about 15%, where a pass for each token would take as long as training.
_MASK_EVERY = 7


@dataclass(frozen=True, kw_only=True)
class ModelLoss(Curriculum):
    """The mean loss of a unit's tokens, under the model's own tokenizer. A masked model predicts each seventh."""

    model_path: str
    backend: Literal["causal", "mlm", "mntp"] | None = None
    trust_remote_code: bool = False

    @cached_property
    def scorer(self) -> OtherModel:
        return OtherModel("curriculum.model_path", self.model_path, self.trust_remote_code, self.backend)

    def __getstate__(self) -> dict[str, object]:
        """A loader's workers need the order, not the model."""
        return {key: value for key, value in vars(self).items() if key != "scorer"}

    def difficulty(self, units: Units) -> np.ndarray:
        def build(draft: Path) -> None:
            note(f"Scoring {len(units):,} {self.unit}s with {self.model_path}")
            texts, losses = units.texts(), []
            with progress_bar() as bar:
                for _ in bar.track(range(0, len(units), _UNITS_AT_ONCE), description="Scoring the text"):
                    losses.append(self._losses(list(islice(texts, _UNITS_AT_ONCE))))
            self.scorer.loaded.model.cpu()
            found = np.concatenate(losses)
            # A unit that is a single token has nothing to predict it from, if the tokenizer has no start token.
            np.save(draft / "losses.npy", np.nan_to_num(found, nan=np.nanmean(found)))

        model = self.scorer.location.fingerprint(), self.scorer.loaded.backend
        key = fingerprint(_FORMAT_VERSION, model, units.store.folder.name, units.lines.tolist())
        return np.load(cached(units.store.cache_root, "difficulties", key, build) / "losses.npy")

    @torch.no_grad()
    def _losses(self, texts: list[str]) -> np.ndarray:
        backend, tokenizer = self.scorer.loaded.backend, self.scorer.loaded.tokenizer
        device = pick_device("auto")
        network, (sums, counts) = as_network(self.scorer)[0].to(device).eval(), np.zeros((2, len(texts)))
        require(backend == "causal" or tokenizer.mask_token_id is not None, f"{self.scorer} has no mask token.")
        for owners, ids, sizes, lead in self._batches(texts):
            columns = torch.arange(ids.shape[1])
            real = columns < sizes[:, None]
            scored = real & (columns >= max(lead, backend != "mlm"))
            if backend != "causal":
                # Counted from the middle, so that the shortest row has one too.
                scored &= (columns - (sizes[:, None] + lead) // 2) % _MASK_EVERY == 0
            inputs = ids if backend == "causal" else ids.masked_fill(scored, tokenizer.mask_token_id)
            places = scored.flatten().nonzero()[:, 0]
            before = (places - int(backend != "mlm")).to(device)
            logits = network(inputs.to(device), real.to(device), backend == "causal", before)
            losses = functional.cross_entropy(logits.float(), ids[scored].to(device), reduction="none").cpu()
            np.add.at(sums, owners[places // ids.shape[1]].numpy(), losses.numpy())
            np.add.at(counts, owners.numpy(), scored.sum(dim=1).numpy())
        return sums / np.where(counts, counts, np.nan)

    def _batches(self, texts: list[str]) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, int]]:
        """Rows of like length: their units, ids and sizes, and the number of start tokens that each has."""
        tokenizer = self.scorer.loaded.tokenizer
        start = [id_ for id_ in (tokenizer.bos_token_id, tokenizer.cls_token_id) if id_ is not None][:1]
        length = min(tokenizer.model_max_length, _LONGEST_ROW) - len(start)
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = tokenizer([text.replace("\n", " ") for text in texts], **options)["input_ids"]  # type: ignore[arg-type]
        rows = [
            (n, start + ids[at : at + length]) for n, ids in enumerate(encoded) for at in range(0, len(ids), length)
        ]
        rows.sort(key=lambda row: len(row[1]))
        while rows:
            count = max(1, _BATCH_TOKENS // len(rows[-1][1]))
            owners, chosen = zip(*rows[-count:], strict=True)
            del rows[-count:]
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in chosen], batch_first=True)
            yield torch.tensor(owners), ids, torch.tensor([len(row) for row in chosen]), len(start)
