"""Scripts that are written without spaces, whose words are counted by their bytes."""

from itertools import filterfalse

import numpy as np
import regex

# BabyBabelLM's measure of an English word, with its space.
BYTES_PER_WORD = 5.43
# In UTF-8, of all these scripts.
BYTES_PER_CHARACTER = 3
_CHUNK_CHARACTERS = 1 << 18
_THAI = 0xE00  # the first of them in Unicode
# Runs of each, and a length that the mean word of segmented text stays under.
_SCRIPTS = [
    (regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}ー]+"), 3),
    (regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Tai_Tham}\p{Javanese}\p{Balinese}]+"), 9),
]


def chunks(lines: list[str]) -> list[str]:
    text = "\n".join(lines)
    return [text[start : start + _CHUNK_CHARACTERS] for start in range(0, len(text), _CHUNK_CHARACTERS)]


def unspaced_characters(lines: list[str]) -> int:
    """None count where the text has been cut into words."""
    total = 0
    for chunk in chunks(list(filterfalse(str.isascii, lines))):
        # Most text has nothing beyond accents and quotes, and this is quicker than a search by script.
        codes = np.frombuffer(chunk.encode("utf-32-le", "surrogatepass"), "<u4")
        if not ((codes >= _THAI) & (codes >> 8 != 0x20)).any():
            continue
        for script, word_length in _SCRIPTS:
            if characters := sum(map(len, script.findall(chunk))):
                words = sum(map(bool, map(script.search, chunk.split())))
                total += characters * (characters > word_length * words)
    return total


def are_miscounted(characters: int, words: int) -> bool:
    """Whether so many such characters are worth over 1% of the `words` between spaces."""
    return characters * BYTES_PER_CHARACTER / BYTES_PER_WORD > 0.01 * words
