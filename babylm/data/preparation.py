"""From a corpus to a tokenizer and token stores, each built once and then found in the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from babylm.cache import cached, fingerprint
from babylm.console import note, progress_bar
from babylm.corpus.sources import Corpus, Source
from babylm.data.encoding import LineEncoder, WordEncoder, encodes_by_word
from babylm.data.store import FORMAT_VERSION, CorpusStore, Encoded, write_store
from babylm.tokenization.folder import folder_without_dropout, read_parts, read_vocabulary, tokenizer_fingerprint
from babylm.tokenization.recipes import TokenizerRecipe
from babylm.tokenization.vocabulary import Vocabulary
from babylm.tokenization.word_counts import TrainingText


@dataclass(frozen=True)
class Prepared:
    """`fingerprint` covers the other two: the training and validation text, and the tokenizer."""

    train: CorpusStore
    valid: CorpusStore
    tokenizer_folder: Path
    vocabulary: Vocabulary
    fingerprint: str
    text_fingerprint: str
    tokenizer_fingerprint: str


def text_fingerprint(corpus: Corpus) -> str:
    return fingerprint([[source.fingerprint for source in part] for part in (corpus.train, corpus.valid)])


def prepare(corpus: Corpus, recipe: TokenizerRecipe, cache_root: Path) -> Prepared:
    return encode(corpus, recipe.folder(TrainingText(corpus.train), cache_root), cache_root)


def encode(corpus: Corpus, given: Path, cache_root: Path, known_as_given: bool = False) -> Prepared:
    """`given` is a tokenizer's folder. `known_as_given` takes its fingerprint with any BPE dropout in it."""
    folder = folder_without_dropout(given, cache_root).absolute()
    vocabulary, tokenizer_key = read_vocabulary(folder), tokenizer_fingerprint(given if known_as_given else folder)
    text_key = text_fingerprint(corpus)
    return Prepared(
        train=store_of(corpus.train, "training", folder, cache_root, tokenizer_key),
        valid=store_of(corpus.valid, "validation", folder, cache_root),
        tokenizer_folder=folder,
        vocabulary=vocabulary,
        fingerprint=fingerprint(text_key, tokenizer_key),
        text_fingerprint=text_key,
        tokenizer_fingerprint=tokenizer_key,
    )


def store_of(
    sources: Sequence[Source], label: str, tokenizer_folder: Path, cache_root: Path, tokenizer_key: str | None = None
) -> CorpusStore:
    def build(draft: Path) -> None:
        note(f"Encoding the {label} text")
        write_store(draft, _encode(sources, load_encoder(tokenizer_folder)), read_vocabulary(tokenizer_folder).size)

    tokenizer_key = tokenizer_key or tokenizer_fingerprint(tokenizer_folder)
    key = fingerprint(FORMAT_VERSION, tokenizer_key, [(s.name, s.fingerprint) for s in sources])
    return CorpusStore(cached(cache_root, "stores", key, build), sources, tokenizer_folder, cache_root)


def load_encoder(tokenizer_folder: Path) -> WordEncoder | LineEncoder:
    backend, segmenter = read_parts(tokenizer_folder)
    return (WordEncoder if encodes_by_word(backend) else LineEncoder)(backend, segmenter)


def _encode(sources: Sequence[Source], encoder: WordEncoder | LineEncoder) -> Iterator[tuple[str, Iterator[Encoded]]]:
    with progress_bar() as bar:
        for source in bar.track(sources, description="Encoding sources"):
            yield source.name, encoder.encode(source.lines())
