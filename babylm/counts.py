"""python -m babylm.counts: writes how often each token id occurs."""

from pathlib import Path

from omegaconf import DictConfig

from babylm.cli.command import command, library_call


def _count(data_file: str, token_counts_dump: str, vocab_size: int, overwrite: bool) -> list[int]:
    from babylm.console import note
    from babylm.data.token_counts import count_ids, write_counts
    from babylm.errors import require
    from babylm.files import require_writable

    dump = Path(token_counts_dump).expanduser()
    require(not dump.is_dir(), f"token_counts_dump={dump} is a folder. Name a file.")
    require_writable(dump.parent, "the folder of token_counts_dump")
    table = count_ids(Path(data_file).expanduser(), vocab_size)
    write_counts(table, dump, overwrite)
    seen = sum(map(bool, table))
    note(f"{sum(table):,} tokens, with {seen:,} of {vocab_size:,} ids in use. Wrote {token_counts_dump}")
    return table


@library_call
def counts(config: DictConfig) -> list[int]:
    """Write how often each id occurs to `token_counts_dump`, and return that list."""
    from babylm.config.building import checked

    return checked(_count, config, "")


main = command("counts")(counts)

if __name__ == "__main__":
    main()
