"""What is said of a corpus before any long work: its files, and what makes its figures mean less."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from babylm.console import caution, note
from babylm.corpus.files import listed
from babylm.corpus.scanning import Scan
from babylm.corpus.sources import Corpus, Source
from babylm.corpus.survey import Survey

MOST_ROWS = 20
FEW_WORDS = 500
_LINE_CHARS = 60
# Talk repeats its short lines by nature, but hardly ever a whole passage.
_HIGH_LINE_OVERLAP = 0.2
_HIGH_PASSAGE_OVERLAP = 0.05


def words_of(sources: Sequence[Source]) -> int:
    return sum(source.words for source in sources)


def list_files(corpus: Corpus) -> None:
    total, trained = _words(corpus.train_files), words_of(corpus.train)
    use = f", of which {trained:,} are trained on" if trained < total else ""
    held_out = "" if corpus.valid_files else f" and {words_of(corpus.valid):,} held out"
    note(f"data.train: {total:,} words in {_files(corpus.train_files)}{use}{held_out}")
    _list(corpus.train_files)
    if corpus.valid_files:
        note(f"data.valid: {_words(corpus.valid_files):,} words in {_files(corpus.valid_files)}")
        _list(corpus.valid_files)


def _words(scans: Sequence[Scan]) -> int:
    return sum(int(scan.words.sum()) for scan in scans)


def _files(scans: Sequence[Scan]) -> str:
    return f"{len(scans):,} file{'s' * (len(scans) != 1)}"


def _list(scans: Sequence[Scan]) -> None:
    # By suffix too, so that an odd file does not hide among thousands.
    groups: defaultdict[Path, list[Scan]] = defaultdict(list)
    for scan in scans:
        suffix = scan.path.suffix if scan.path.suffix[1:].isalpha() else ""
        groups[scan.path if len(scans) <= MOST_ROWS else scan.path.with_name(f"*{suffix}")].append(scan)
    rows = [(f"{name} ({_files(group)})" if group[1:] else str(group[0].path), group) for name, group in groups.items()]
    if len(rows) > MOST_ROWS:
        rows.sort(key=lambda row: -_words(row[1]))
        rest = [scan for _, group in rows[MOST_ROWS - 1 :] for scan in group]
        rows[MOST_ROWS - 1 :] = [(f"{_files(rest)} elsewhere", rest)]
    width = max(len(name) for name, _ in rows)
    for name, group in rows:
        line = group[0].first_line()
        opening = line[:_LINE_CHARS].expandtabs(1) + "…" * (len(line) > _LINE_CHARS)
        options = group[0].options
        column = "" if options.form(group[0].path) in (None, "chat") else f"column {options.text_field}: "
        note(f"{_words(group):>13,}  {name:<{width}}  {column}{opening}")


def judge_validation(corpus: Corpus, found: Survey) -> None:
    shared = (
        f"{found.shared_lines / found.valid_lines:.1%} of the validation lines are also in data.train "
        f"({found.shared_lines:,} of {found.valid_lines:,}: {found.line_overlap:.1%} of the text), "
        f"as are {found.passage_overlap:.1%} of its longer passages"
    )
    if found.line_overlap >= _HIGH_LINE_OVERLAP or found.passage_overlap >= _HIGH_PASSAGE_OVERLAP:
        caution(f"{shared}. Validation will look too good. Remove the repeats, or set data.valid to other text.")
    else:
        note(f"{shared}.")
    if (words := words_of(corpus.valid)) < FEW_WORDS:
        fix = "Add text to data.valid" if corpus.valid_files else "Raise data.valid_share, or set data.valid"
        caution(f"the validation text has only {words:,} words, so its figures are mostly chance. {fix}.")


def judge_training(corpus: Corpus, found: Survey) -> None:
    if found.repeated:
        names = listed((corpus.train[place].name for place in found.repeated), 8)
        caution(f"most of each of these sources is also in another, and so is trained on more than once: {names}.")
    if unmeasured := sorted({s.scan.language for s in corpus.train if s.scan.language} - {*corpus.valid_languages}):
        caution(f"the validation text has nothing in {', '.join(unmeasured)}, which so has no figures of its own.")
