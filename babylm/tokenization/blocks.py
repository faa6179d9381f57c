"""Regroups lines into blocks of bounded size, whether they are two words long or a whole corpus."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

BLOCK_CHARS = 1 << 18


class Block(NamedTuple):
    """Whole lines, or one stretch of a long line that lies between spaces or the line's ends.

    A stretch is longer than a block only if it has no space. `continued` says that it follows another.
    """

    lines: list[str]
    continued: bool = False


def blocks(lines: Iterable[str]) -> Iterator[Block]:
    group: list[str] = []
    room = BLOCK_CHARS
    for line in lines:
        if (size := len(line)) > room:
            yield from [Block(group)] * bool(group)
            group, room = [], BLOCK_CHARS
            if size > BLOCK_CHARS:
                yield from _stretches(line)
                continue
        group.append(line)
        room -= size + 1
    if group:
        yield Block(group)


def _stretches(line: str) -> Iterator[Block]:
    start = 0
    while len(line) - start > BLOCK_CHARS:
        end = line.rfind(" ", start, start + BLOCK_CHARS + 1)
        end = line.find(" ", start) if end < 0 else end
        if end < 0:
            break
        yield Block([line[start:end]], continued=start > 0)
        start = end + 1
    yield Block([line[start:]], continued=start > 0)
