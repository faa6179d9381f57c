"""Which sources a name in the settings stands for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from babylm.corpus.sifting import listed
from babylm.errors import require


def goes_by(source: str, names: Iterable[str]) -> bool:
    """A source goes by its path, by each folder in it, and by its file's name with or without endings."""
    parts = source.casefold().split("/")
    own = {"/".join(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop)}
    own |= {path[:place] for path in own for place, char in enumerate(path) if char == "."}
    wanted = [name.casefold().strip("/") for name in names]
    return any(name in own or any(fnmatchcase(path, name) for path in own) for name in wanted)


def named(name: str, sources: Sequence[str], key: str) -> list[int]:
    """The places of the sources that go by `name`, of which there must be one."""
    found = [place for place, source in enumerate(sources) if goes_by(source, [name])]
    require(found, f"{key}: {name} matches no file of data.train, which has {listed(sources, 12)}.")
    return found
