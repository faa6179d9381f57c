"""Reads the two sides of a language pair, from plain or binarised files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError, require
from babylm.speech.fairseq_files import read_binarised, read_dictionary
from babylm.speech.vocabulary import BOS, PAD, Vocabulary, join_symbols, language_of


@dataclass(frozen=True)
class PlainText:
    path: Path
    sentences: list[str]

    def texts(self) -> Iterator[str]:
        return iter(self.sentences)

    def ids(self, vocabulary: Vocabulary) -> list[np.ndarray]:
        return vocabulary.encode(self.sentences)


@dataclass(frozen=True)
class BinarisedText:
    path: Path
    sentences: list[np.ndarray]
    symbols: list[str]

    def _content(self) -> Iterator[np.ndarray]:
        """The sentences without start tokens and tags, which the decoder gets anyway."""
        is_text = np.array([language_of(symbol) is None for symbol in self.symbols])
        is_text[[BOS, PAD]] = False
        return (ids[is_text[ids]] for ids in self.sentences)

    def texts(self) -> Iterator[str]:
        pieces = any(symbol.startswith("▁") for symbol in self.symbols)
        return (join_symbols([self.symbols[i] for i in ids], pieces) for ids in self._content())

    def ids(self, vocabulary: Vocabulary) -> list[np.ndarray]:
        if not vocabulary.holds(self.symbols):
            return vocabulary.encode(list(self.texts()))
        table = vocabulary.ids_of(self.symbols)
        return [table[ids] for ids in self._content()]


Side = PlainText | BinarisedText


def read_pair(
    folder: Path, pair: tuple[str, str], dictionaries: tuple[Path | None, Path | None], options: ReadOptions
) -> tuple[Side, Side]:
    """`dictionaries` serve binarised files whose folder has no dict.{language}.txt."""
    require(folder.is_dir(), f"data.parallel_text_data={folder} is not a folder.")
    source, target = (
        _read_side(folder / f"train.{pair[0]}-{pair[1]}.{language}", language, dictionary, options)
        for language, dictionary in zip(pair, dictionaries, strict=True)
    )
    shorter, longer = sorted([source, target], key=lambda side: len(side.sentences))
    # Blank lines at the very end put nothing out of step.
    if isinstance(longer, PlainText) and not any(longer.sentences[len(shorter.sentences) :]):
        del longer.sentences[len(shorter.sentences) :]
    count = len(shorter.sentences)
    require(
        count == len(longer.sentences),
        f"{longer.path}, line {count + 1}: it has no partner. This file has {len(longer.sentences)} lines "
        f"and {shorter.path} has {count}. Parallel files need one sentence a line, in the same order.",
    )
    require(count, f"{source.path} and {target.path} are empty.")
    return source, target


def _read_side(path: Path, language: str, dictionary: Path | None, options: ReadOptions) -> Side:
    if path.is_file():
        return PlainText(path, [line.strip() for line in read_lines(path, options)])
    index, data = Path(f"{path}.idx"), Path(f"{path}.bin")
    require(
        index.is_file() and data.is_file(),
        f"{path} is missing, and so is {data.name} with {index.name}. Check data.langpairs.",
    )
    beside = path.with_name(f"dict.{language}.txt")
    dictionary = beside if beside.is_file() else dictionary
    if dictionary is None:
        raise UserError(
            f"{data} needs its dictionary: put it at {beside}, or name it in data.config_yaml "
            "or as data.src_dict and data.tgt_dict."
        )
    symbols, sentences = read_dictionary(dictionary), read_binarised(index, data)
    for number, ids in enumerate(sentences, start=1):
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(symbols):
            raise UserError(
                f"{data}, sentence {number}: it has ids that {dictionary} lacks, which has {len(symbols)}. "
                "Use the dictionary that the text was binarised with."
            )
    return BinarisedText(data, sentences, symbols)
