"""python -m babylm.prepare: fills the cache, and shows what training would see."""

from omegaconf import DictConfig

from babylm.cli.command import command


@command("prepare")
def main(config: DictConfig) -> None:
    from babylm.cli.data import build_data_module
    from babylm.config.building import convert
    from babylm.console import note
    from babylm.data.preview import show_cuts, show_overlap, show_sizes
    from babylm.evaluation.tasks import load_tasks

    data = build_data_module(config)
    # Read first, so that a mistake in them does not wait for Morfessor.
    eval_data = convert(config.eval_data, str | None, "eval_data") or data.corpus.eval_data
    encoding = convert(config.eval_encoding, str | None, "eval_encoding")
    tasks = load_tasks(eval_data, data.cache_root, encoding=encoding) if eval_data else []

    prepared = data.prepared
    show_sizes(prepared, data.source_shares())
    show_cuts(prepared, data.corpus.train)
    if tasks:
        show_overlap({task.name: [item.sentences for item in task.items] for task in tasks}, data.corpus.train)
    note(f"\nTokenizer:        {prepared.tokenizer_folder}")
    note(f"Training store:   {prepared.train.folder}")
    note(f"Validation store: {prepared.valid.folder}")


if __name__ == "__main__":
    main()
