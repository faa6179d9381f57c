"""Morfessor Baseline: trains a model, or reads the user's."""

import bz2
import gzip
import lzma
import math
import pickle
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import morfessor
from morfessor.baseline import Encoding

from babylm.console import progress_bar
from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError, require
from babylm.tokenization.segmenter import Lexicon

# Trains Morfessor Baseline: the package's own training, with its inner loop written out for speed.


def train_morfessor(words: Sequence[str], seed: int) -> Lexicon:
    """What `BaselineModel.train_batch()` learns from distinct `words`, each counted once."""
    if not words:
        return Lexicon({}, 0)
    state, shows_progress = random.getstate(), morfessor.utils.show_progress_bar
    random.seed(seed)
    morfessor.utils.show_progress_bar = False
    try:
        with progress_bar() as bar:
            task = bar.add_task("Morfessor", total=len(words))

            def report(done: int) -> None:
                epoch, completed = divmod(done, len(words))
                bar.update(task, completed=completed, description=f"Morfessor, epoch {epoch + 1}")

            model = _FastBaseline(words, report)
            model.train_batch()
    finally:
        random.setstate(state)
        morfessor.utils.show_progress_bar = shows_progress
    return Lexicon(dict(model.get_constructions()), len(words))


class _FastBaseline(morfessor.BaselineModel):
    """Recursive splitting on plain dictionaries and tables.

    Many splits cost the same on paper, and the package's choice among them rests on the rounding errors in
    its running sums. To learn the same model, this class makes the same additions in the same order, those
    that try a split and take it back included.
    """

    def __init__(self, words: Sequence[str], report: Callable[[int], None]) -> None:
        super().__init__()
        for word in words:
            self._add_compound(word, 1)
        self._report, self._done = report, 0
        self._counts = dict.fromkeys(words, 1)
        self._halves: dict[str, tuple[str, str]] = {}
        self._atoms = dict(self._lexicon_coding.atoms)
        limit = self._lexicon_coding.tokens * 2 + len(words) + 2
        self._n_log_n = [0.0, *(n * math.log(n) for n in range(1, limit))]
        # The zeros at the end answer for the negative arguments that a tiny lexicon leads to.
        self._log_factorial = [*map(Encoding._logfactorial, range(limit)), *[0.0] * (len(self._atoms) + 1)]

    def get_constructions(self) -> list[tuple[str, int]]:
        return sorted(entry for entry in self._counts.items() if entry[0] not in self._halves)

    def _recursive_optimize(self, compound: str) -> list[str]:
        self._optimize(compound)
        self._done += 1
        if self._done % 256 == 0:
            self._report(self._done)
        return [compound]  # the package only logs it

    def _optimize(self, construction: str) -> None:
        if len(construction) == 1:
            return
        count = self._counts[construction]
        self._change(construction, -count)
        cut = self._best_cut(construction, count)
        if not cut:
            self._change(construction, count)
            return
        prefix, suffix = self._halves[construction] = construction[:cut], construction[cut:]
        self._change(construction, count)
        self._optimize(prefix)
        if suffix != prefix:
            self._optimize(suffix)

    def _change(self, construction: str, step: int) -> None:
        counts, n_log_n = self._counts, self._n_log_n
        old = counts.get(construction, 0)
        new = old + step
        halves = self._halves.get(construction)
        if new:
            counts[construction] = new
        else:
            del counts[construction]
            self._halves.pop(construction, None)
        if halves:
            self._change(halves[0], step)
            self._change(halves[1], step)
            return
        corpus = self._corpus_coding
        corpus.tokens += step
        corpus.logtokensum = corpus.logtokensum - n_log_n[old] + n_log_n[new]
        if not (old and new):
            lexicon, atoms, sign = self._lexicon_coding, self._atoms, 1 if new else -1
            lexicon.boundaries += sign
            lexicon.tokens += sign * len(construction)
            total = lexicon.logtokensum
            for atom in construction:
                before = atoms[atom]
                atoms[atom] = after = before + sign
                total = total - n_log_n[before] + n_log_n[after]
            lexicon.logtokensum = total

    def _morphs(self, construction: str) -> tuple[str, ...]:
        halves = self._halves.get(construction)
        return self._morphs(halves[0]) + self._morphs(halves[1]) if halves else (construction,)

    def _best_cut(self, construction: str, count: int) -> int:
        """Add each analysis to the model, price it and remove it. Cut 0 leaves the construction whole."""
        counts, halves, atoms = self._counts, self._halves, self._atoms
        n_log_n, log_factorial = self._n_log_n, self._log_factorial
        corpus, lexicon = self._corpus_coding, self._lexicon_coding
        corpus_sum, lexicon_sum = corpus.logtokensum, lexicon.logtokensum
        words, alphabet = corpus.boundaries, len(atoms) + 1
        best_cost, best_cut = math.inf, 0
        morphs: tuple[str, ...]
        for cut in range(len(construction)):
            if cut:
                morphs = prefix, suffix = construction[:cut], construction[cut:]
                if prefix in halves or suffix in halves:
                    morphs = self._morphs(prefix) + self._morphs(suffix)
            else:
                morphs = (construction,)

            types, spelled = lexicon.boundaries, lexicon.tokens
            for morph in morphs:
                old = counts.get(morph, 0)
                counts[morph] = new = old + count
                corpus_sum = corpus_sum - n_log_n[old] + n_log_n[new]
                if not old:
                    types += 1
                    spelled += len(morph)
                    for atom in morph:
                        old = atoms[atom]
                        atoms[atom] = new = old + 1
                        lexicon_sum = lexicon_sum - n_log_n[old] + n_log_n[new]

            tokens, symbols = corpus.tokens + count * len(morphs), spelled + types
            cost = (
                (n_log_n[tokens + words] - n_log_n[words] - corpus_sum)
                + (log_factorial[tokens - 1] - log_factorial[types - 1] - log_factorial[tokens - types])
            ) + (
                (n_log_n[symbols] - n_log_n[types] - lexicon_sum - log_factorial[types])
                + (log_factorial[symbols - 1] - log_factorial[alphabet - 1] - log_factorial[symbols - alphabet])
            )
            if cost <= best_cost:
                best_cost, best_cut = cost, cut

            for morph in morphs:
                old = counts[morph]
                new = old - count
                corpus_sum = corpus_sum - n_log_n[old] + n_log_n[new]
                if new:
                    counts[morph] = new
                else:
                    del counts[morph]
                    for atom in morph:
                        old = atoms[atom]
                        atoms[atom] = new = old - 1
                        lexicon_sum = lexicon_sum - n_log_n[old] + n_log_n[new]
        corpus.logtokensum, lexicon.logtokensum = corpus_sum, lexicon_sum
        return best_cut


# Reads a user's Morfessor model: the package's binary file or its segmentation text.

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
