"""python -m babylm.counts: writes how often each token id occurs."""

from pathlib import Path

from omegaconf import DictConfig

from babylm.cli.command import command


def _count(data_file: str, token_counts_dump: str, vocab_size: int, overwrite: bool) -> None:
    from babylm.console import note
    from babylm.data.token_counts import count_ids, write_counts

    counts = count_ids(Path(data_file).expanduser(), vocab_size)
    write_counts(counts, Path(token_counts_dump).expanduser(), overwrite)
    seen = sum(map(bool, counts))
    note(f"{sum(counts):,} tokens, with {seen:,} of {vocab_size:,} ids in use. Wrote {token_counts_dump}")


@command("counts")
def main(config: DictConfig) -> None:
    from babylm.config.building import checked

    checked(_count, config, "")


if __name__ == "__main__":
    main()
