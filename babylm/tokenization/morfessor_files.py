"""Reads a user's Morfessor model: the package's binary file or its segmentation text."""

import bz2
import gzip
import lzma
import pickle
import re
from pathlib import Path
from typing import Any

import morfessor

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError, require
from babylm.tokenization.segmenter import Lexicon

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_HARMLESS = {
    ("collections", "Counter"),
    ("re", "_compile"),
    ("copyreg", "_reconstructor"),
    ("builtins", "object"),
}
# No setting names this file's encoding, so the reader's advice to change one is replaced.
_NO_KEY = "\0"
_SEGMENTATION = re.compile(r"([0-9]+)\s+(\S+(?: \+ \S+)*)")


class _ModelUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        candidate = vars(morfessor.baseline).get(name)
        is_class = isinstance(candidate, type) and candidate.__module__ == module == "morfessor.baseline"
        if is_class or (module, name) in _HARMLESS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no part of one")


def read_morfessor_model(path: Path) -> Lexicon:
    with _OPENERS.get(path.suffix, open)(path, "rb") as file:
        try:
            if file.peek(1)[:1] == pickle.PROTO:
                return _lexicon(_ModelUnpickler(file).load())
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(f"{path} is not a Morfessor Baseline model: {str(error).rstrip('.')}.") from None
    return _lexicon(_from_segmentations(path))


def _from_segmentations(path: Path) -> morfessor.BaselineModel:
    model = morfessor.BaselineModel()
    try:
        lines = list(read_lines(path, ReadOptions(encoding_key=_NO_KEY)))
    except UserError as error:
        if _NO_KEY not in str(error):
            raise
        raise UserError(f"{str(error).rpartition('. ')[0]}. Save the file as UTF-8.") from None
    for number, line in enumerate(lines, start=1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        match = _SEGMENTATION.fullmatch(line)
        if not match or not int(match[1]):
            raise UserError(
                f"{path}, line {number}: {line[:60]!r} is not a Morfessor segmentation. "
                "Expected a count and morphs, as in '3 walk + ing'."
            )
        morphs = match[2].split(" + ")
        model.load_segmentations([(int(match[1]), "".join(morphs), morphs)])
    require(model.tokens, f"{path} holds no segmentations.")
    return model


def _lexicon(model: morfessor.BaselineModel) -> Lexicon:
    if not isinstance(model, morfessor.BaselineModel):
        raise TypeError(f"it holds a {type(model).__name__}")
    constructions = model.get_constructions()
    if any(len(atom) != 1 for morph, _ in constructions for atom in morph):
        raise ValueError("it segments sequences of words, not of letters")
    if not constructions:
        raise ValueError("it has no morphs")
    return Lexicon(
        morphs={"".join(morph): count for morph, count in constructions},
        compounds=model._corpus_coding.boundaries,
        corpus_weight=model.get_corpus_coding_weight(),
        nosplit=model.nosplit_re.pattern if model.nosplit_re else None,
    )
