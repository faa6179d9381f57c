"""The utterances of a transcript in CHAT, the format of CHILDES and TalkBank."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from babylm.corpus.reading import ReadOptions, read_lines
from babylm.errors import UserError

_NAME = re.compile(r".*\.cha(\.(gz|xz|bz2))?", re.IGNORECASE)
# A mark may carry a code: `+...` trails off, `+/?` is a broken-off question. ‡ and „ set off vocatives and tags.
_PUNCTUATION = re.compile(r"(?:\+\S*?)?(\.\.\.|[.?!,;。？！，‡„])")
# How a word was said, and not the word: the marks of conversation analysis, stress, pauses and underlining, and the
# sounds that a stutter repeats.
_PROSODY = re.compile("↫[^↫]*↫|[\x00-\x1f↑↓⇗↗→↘⇘≈≋≡∞°∆∇☺⁇◉▔▁∬∮♋⁎§↻≠ˈˌ^#⌈⌉⌊⌋ϔΫ]|^∙h*$|∙|Ἡ")
_STRAY_LINE = re.compile(r"^(?:[^@*%\s]|\*(?![^\s:]+:)).*", re.MULTILINE)


def is_chat(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def read_utterances(path: Path, options: ReadOptions, speakers: Sequence[str], heard: Counter[str]) -> list[str]:
    """A line for each utterance of the `speakers`, empty if it has no word. `heard` counts those of everyone.

    No `speakers` stands for all, and a code after a minus leaves that one out.
    """
    from rustling.chat import CHAT

    text = "\n".join(read_lines(path, options))
    # The parser would pass over such a line, or add it to the utterance before.
    if stray := _STRAY_LINE.search(text):
        number = text.count("\n", 0, stray.start()) + 1
        raise UserError(
            f"{path}, line {number}: {stray[0][:40]!r} is not CHAT, whose lines begin with @, %, a tab or a speaker "
            "such as *MOT:. Mend the line or, if the file is plain text, rename it to .txt."
        )
    # Strict parsing refuses a whole transcript for one missing full stop.
    transcript = CHAT.from_strs([text], parallel=False, strict=False, mor_tier=None, gra_tier=None)
    wanted = {code for code in speakers if not code.startswith("-")}
    lines = []
    for utterance in transcript.utterances():
        if code := (utterance.participant or "").upper():
            heard[code] += 1
            if (code in wanted or not wanted) and f"-{code}" not in speakers:
                words = (token.word for token in utterance.tokens or ())
                lines.append(_spelt(_PROSODY.sub("", word) if options.rules > 2 else word for word in words))
    return lines


def _spelt(tokens: Iterable[str]) -> str:
    """Marks join the word before them, or each would count as a word."""
    line = ""
    for token in tokens:
        if mark := _PUNCTUATION.fullmatch(token):
            line += re.sub("[‡„]", ",", mark[1]) if line else ""
        else:
            # ice+cream and Mr_Big are compounds, and no:: is drawn out.
            line += " " + re.sub("[+_]", " ", token).replace(":", "")
    return " ".join(line.split())
