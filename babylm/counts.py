"""python -m babylm.counts: writes how often each token id occurs."""

from pathlib import Path

from omegaconf import DictConfig

from babylm.cli.command import command, library_call
from babylm.console import note
from babylm.errors import require
from babylm.files import require_writable


@library_call
def counts(config: DictConfig) -> list[int]:
    """Write how often each id occurs to `token_counts_dump`, and return that list."""
    from babylm.config.schema import CountsConfig
    from babylm.data.token_counts import count_ids, write_counts

    settings = CountsConfig.of(config)
    dump = Path(settings.token_counts_dump).expanduser()
    require(not dump.is_dir(), f"token_counts_dump={dump} is a folder. Name a file.")
    require_writable(dump.parent, "the folder of token_counts_dump")
    table = count_ids(Path(settings.data_file).expanduser(), settings.vocab_size)
    write_counts(table, dump, settings.overwrite)
    seen = f"{sum(map(bool, table)):,} of {settings.vocab_size:,}"
    note(f"{sum(table):,} tokens, with {seen} ids in use. Wrote {settings.token_counts_dump}")
    return table


main = command("counts")(counts)

if __name__ == "__main__":
    main()
