"""The LightningDataModule of text: from files through Morfessor and BPE to the batch of each step."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from babylm.cache import fingerprint
from babylm.console import caution
from babylm.corpus.documents import Column, annotate
from babylm.corpus.files import listed
from babylm.corpus.sketch import is_part_of, sketch_of, united
from babylm.corpus.sources import Source, languages_of, sample_of
from babylm.data.curriculum import Ranking
from babylm.data.difficulties import FromColumn
from babylm.data.filtering import filter_counts
from babylm.data.loading import Batch, step_loader, whole_batches
from babylm.data.order import RowOrder, Shares, judge_exposures
from babylm.data.overview import FEW_WORDS, words_of
from babylm.data.packing import Rows
from babylm.data.preparation import store_of
from babylm.data.store import WORD_COUNT
from babylm.data.text import TextData
from babylm.data.word_order import WordOrder
from babylm.errors import require
from babylm.tokenization.folder import read_commit

# Fixed, because the validation masks are drawn per batch and must not depend on a setting.
_VALIDATION_ROWS = 32
# The sample is of text, so its size in tokens is nominal.
_CHARACTERS_PER_TOKEN = 4


@dataclass(eq=False, kw_only=True)
class TextDataModule(TextData, lightning.LightningDataModule):
    shuffle: WordOrder
    seed: int = 0
    validation_tokens: int = 32_768

    def __post_init__(self) -> None:
        lightning.LightningDataModule.__init__(self)
        super().__post_init__()
        self.validates = True
        self._most_exposures: int | None = None

    @cached_property
    def ranking(self) -> Ranking | None:
        blank_lines = getattr(self.packing, "blank_lines", False)
        return Ranking(self.curriculum, self.prepared.train, blank_lines) if self.curriculum else None

    @cached_property
    def order(self) -> RowOrder:
        return RowOrder(self.prepared.train, self.packing, self.batches, self.seed, self.weights, self.ranking)

    @cached_property
    def shares(self) -> Shares | None:
        """None if every step draws from all text alike."""
        is_mixed = self.curriculum or self.weights is not None or self.text.languages
        return Shares(self.corpus.train) if is_mixed else None

    @property
    def isolating_marker(self) -> int | None:
        """The token at which attention is cut off, if any."""
        return self.prepared.vocabulary.bos_id if getattr(self.packing, "isolate", False) else None

    def prepare_data(self) -> None:
        """Fill the cache. Any number of processes may call this: one builds, and the rest wait for its lock."""
        _ = self.prepared

    @cached_property
    def loaded_tokenizer(self) -> Any:
        from babylm.tokenization.loading import load_tokenizer  # imports transformers

        return load_tokenizer(self.prepared.tokenizer_folder)

    def run_length(self, max_steps: int | None, max_epochs: float | None, spent: int = 0) -> tuple[int, int]:
        """The steps that were asked for, and how many of them keep to the limit of exposure.

        `spent` words of that limit have gone to earlier stages and teachers.
        """
        in_epochs = max(1, round((max_epochs or 0) * self.order.steps_per_epoch))
        planned = steps = max_steps or in_epochs
        if limit := self.budget.max_words_seen:
            steps = self.order.steps_within(limit - spent, planned)
            left = f", less the {spent:,} words that other models have seen," if spent else ""
            require(steps, f"budget.max_words_seen={limit}{left} is less than the words of one step.")
        if self.curriculum or self.weights is not None or self.batches.sampling_alpha != 1:
            judge_exposures(exposures := self.order.exposures(steps))
            self._most_exposures = int(exposures.max())
        _ = self.validation_sample
        return planned, steps

    def facts(self) -> dict[str, Any]:
        """What a run's summary says of its data."""
        prepared = self.prepared
        counts = prepared.train.counts
        shares = counts[counts > 0] / counts.sum()
        return {
            "corpus_words": sum(source.words for source in prepared.train.sources),
            "unigram_entropy": float(-(shares * np.log(shares)).sum()),
            "data_fingerprint": self._fingerprint,
            "text_fingerprint": prepared.text_fingerprint,
            "files_fingerprint": fingerprint([scan.text_digest for scan in self.corpus.train_files]),
            "valid_fingerprint": fingerprint(*(source.fingerprint for source in self.corpus.valid)),
            "tokenizer_fingerprint": prepared.tokenizer_fingerprint,
            "tokenizer_commit": read_commit(prepared.tokenizer_folder),
            "data_commit": self.corpus.commit,
            "valid_words": words_of(self.corpus.valid),
            **self._sample_facts,
            "valid_bytes_per_token": self._valid_bytes_per_token,
            "train_tokens": len(prepared.train.tokens),
            **self._filter_facts,
            **({"most_exposures": self._most_exposures} if self._most_exposures else {}),
            "layout_fingerprint": self.layout_fingerprint,
            "valid_overlap": self.surveyed.line_overlap,
            "valid_passage_overlap": self.surveyed.passage_overlap,
            "unspaced_characters": self.surveyed.train_unspaced,
        }

    @cached_property
    def _valid_bytes_per_token(self) -> float:
        """Of the tokens that a causal model is validated on. It turns bits per byte into perplexity."""
        rows, row_ids = self.validation_sample
        places = rows.places(row_ids)[:, 1:]
        return float(rows.store.widths[places[places >= 0]].sum() / max(1, (places >= 0).sum()))

    @cached_property
    def _filter_facts(self) -> dict[str, int]:
        counts = filter_counts(self.filtered)["sources"] if self.filtered else []
        names = {"removed_sentences": "removed", "removed_tokens": "tokens", "repeated_tokens": "repeated"}
        return {fact: sum(source[name] for source in counts) for fact, name in names.items() if counts}

    @cached_property
    def _sample_facts(self) -> dict[str, Any]:
        if not self.text.validates_on_passages:
            return {"valid_is_sampled": len(self.validation_sample[1]) < len(self.validation_sample[0])}
        sample = self._sample_of(self.validation_text)
        return {
            "valid_is_sampled": sum(s.characters for s in sample) < sum(s.characters for s in self.corpus.valid),
            "valid_sample_fingerprint": fingerprint(*(source.fingerprint for source in sample)),
        }

    @cached_property
    def layout_fingerprint(self) -> str | None:
        """Of what the run reads from its files besides their text: where documents begin, and a curriculum's column."""
        name = self.curriculum.column if isinstance(self.curriculum, FromColumn) else None
        if not (name or hasattr(self.packing, "blank_lines")):
            return None
        column = Column(name, "curriculum.column") if name else None
        found = annotate(self.corpus.train, self.cache_root, getattr(self.packing, "blank_lines", False), column)
        return hashlib.sha256(found.documents.tobytes() + found.values.tobytes()).hexdigest()[:20]

    @cached_property
    def _fingerprint(self) -> str:
        """A file may keep its text and change its documents or its scores."""
        prepared, extras = self.prepared, [self.ranking.digest] if self.ranking else []
        if self.order.rows.marks_documents:
            extras += prepared.train.document_lines(getattr(self.packing, "blank_lines", False)).tolist()
        return fingerprint(prepared.fingerprint, extras) if extras else prepared.fingerprint

    def batch_at(self, step: int, total_steps: int) -> Batch:
        rows, row_ids = self.order.at(step, total_steps)
        tokens = self._tokens(rows, row_ids)
        movable = ~np.isin(tokens, self.prepared.vocabulary.special_ids)
        marks = rows.read(rows.store.marks, row_ids).astype(np.uint8)
        if (places := self.shuffle.order(row_ids.tolist(), marks, movable)) is not None:
            tokens, marks = (np.take_along_axis(values, places, axis=1) for values in (tokens, marks))
        batch = self._batch(step, tokens, rows, row_ids)
        return batch._replace(
            word_starts=torch.from_numpy(marks & WORD_COUNT > 0), metrics=self._metrics(rows, row_ids)
        )

    def _metrics(self, rows: Rows, row_ids: np.ndarray) -> dict[str, float] | None:
        if not self.shares or not len(text := (places := rows.places(row_ids))[places >= 0]):
            return None
        difficulty = {"data/difficulty": float(self.ranking.difficulty_at(text).mean())} if self.ranking else {}
        return difficulty | self.shares.of(rows.store.source_at(text))

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        self._total_steps = self.trainer.max_steps
        return step_loader(self._training_batch, self.trainer, self.batches.num_workers)

    def _training_batch(self, step: int) -> Batch:
        return self.batch_at(step, self._total_steps)

    def __getstate__(self) -> dict[str, object]:
        """Where workers are spawned, they get the data without the Trainer. Rows are cut from the original stores."""
        unused = () if "order" in self.__dict__ else ("encoded", "filtered", "prepared", "ranking")
        return {name: value for name, value in self.__dict__.items() if name not in unused} | {"trainer": None}

    @cached_property
    def seen_text(self) -> np.ndarray:
        """A sketch of all that the model will have been trained on, through parents and teachers too."""
        return self._own_text

    @cached_property
    def _own_text(self) -> np.ndarray:
        return sketch_of(self.corpus.train, self.cache_root)

    @cached_property
    def validation_text(self) -> list[Source]:
        return self.corpus.valid

    def leave_out_seen(self, sketch: np.ndarray, model: str) -> None:
        """Do not validate on sources that another `model` was trained on, which `sketch` stands for."""
        self.seen_text = united(self.seen_text, sketch)
        text = self.validation_text if self.validates and self.text.validates_on_passages else []
        seen = [source for source in text if is_part_of(sketch_of([source], self.cache_root), sketch, self._own_text)]
        if seen:
            self.validates = len(seen) < len(text)
            self.validation_text = [source for source in text if source not in seen] or text
            caution(
                f"{model} was trained on the validation text of {listed((source.name for source in seen), 5)}, so "
                f"{'that is left out' if self.validates else 'there is no validation metric'}. "
                "Set data.valid to text that it has not seen."
            )

    @cached_property
    def validation_sample(self) -> tuple[Rows, np.ndarray]:
        rows, row_ids = self._validation_rows(self.validation_text)
        if (read := (rows.lengths[row_ids] + rows.bos).sum()) < FEW_WORDS <= words_of(self.corpus.valid):
            caution(
                f"validation reads only {read:,} tokens (validation.max_tokens={self.validation_tokens}), "
                "so its metrics are mostly chance."
            )
        return rows, row_ids

    def _sample_of(self, text: list[Source]) -> list[Source]:
        return (
            sample_of(text, _CHARACTERS_PER_TOKEN * self.validation_tokens) if self.text.validates_on_passages else text
        )

    def _validation_rows(self, text: list[Source]) -> tuple[Rows, np.ndarray]:
        """The rows of a sample of `text`, and their numbers from the shortest to the longest."""
        store = store_of(sample := self._sample_of(text), "validation", self.encoded.tokenizer_folder, self.cache_root)
        if self.language:
            store = self.language.applied(store, sample, "validation", self.prepared.tokenizer_folder)
        rows = self.packing.rows(store, self.batches.max_seq_len, keep_rest=True)
        require(len(rows), f"data.valid gives no row to validate on ({rows.losses}).")
        sizes, row_ids = rows.lengths + rows.bos, np.arange(len(rows))
        require(
            sizes[0] <= self.validation_tokens, f"validation.max_tokens={self.validation_tokens} is less than one row."
        )
        if not self.text.validates_on_passages and sizes.sum() > self.validation_tokens:
            count = max(1, int(self.validation_tokens / sizes.mean()))
            row_ids = np.arange(count) * len(rows) // count
            row_ids = row_ids[np.cumsum(sizes[row_ids]) <= self.validation_tokens]
        return rows, row_ids[np.argsort(sizes[row_ids], kind="stable")]

    def validation_batches(self, rank: int = 0, world_size: int = 1) -> Iterator[Batch]:
        """This rank's share of the sample and of each language's, in order and without repeats. It may be empty."""
        text = self.validation_text
        samples = [(c, self._validation_rows([s for s in text if s.scan.language == c])) for c in languages_of(text)]
        for language, (rows, sample) in [(None, self.validation_sample), *samples]:
            for start in range(0, len(sample), _VALIDATION_ROWS)[rank::world_size]:
                row_ids = sample[start : start + _VALIDATION_ROWS]
                batch = self._batch(start, self._tokens(rows, row_ids), rows, row_ids)
                yield batch._replace(widths=torch.from_numpy(rows.read(rows.store.widths, row_ids)), language=language)

    def val_dataloader(self) -> DataLoader:
        return whole_batches(list(self.validation_batches()))

    def _tokens(self, rows: Rows, row_ids: np.ndarray) -> np.ndarray:
        vocabulary = self.prepared.vocabulary
        return rows.read(rows.store.tokens, row_ids, vocabulary.bos_id, vocabulary.pad_id)

    def _batch(self, number: int, tokens: np.ndarray, rows: Rows, row_ids: np.ndarray) -> Batch:
        real, ids = rows.real(row_ids), torch.from_numpy(tokens)
        attention_mask = None if real.all() else torch.from_numpy(real)
        documents = (ids == self.prepared.vocabulary.bos_id).cumsum(dim=1) if rows.marks_documents else None
        return Batch(number, ids, attention_mask, int(real.sum()), rows.words(row_ids), documents=documents)
