import pytest

from babylm.errors import UserError
from tests.lab import read_summary

SMALL = ["experiment=multilingual", "data.valid=null", "data.valid_share=0.1", "data.micro_batch_size=null"]


@pytest.fixture(scope="module")
def corpus(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    (folder / "eng").mkdir()
    (folder / "eng/stories.txt").write_text("\n".join(lab.lines[:400]))
    (folder / "train.nld.txt").write_text("\n".join(f"De kat ziet {n} vogels in één boom." for n in range(400)))
    (folder / "zho.txt").write_text("\n".join(f"小猫看见树上有{n}只鸟。" for n in range(400)))
    return folder


def worth(data):
    premiums = {"eng": 1, "nld": 1.0516, "zho": 0.9360}
    sizes = [sum(len(line.encode()) + 1 for line in source.lines()) for source in data.corpus.train]
    return {code: size / (5.43 * premiums[code]) for code, size in zip(premiums, sizes, strict=True)}


def test_each_language_gets_its_share_of_a_budget_in_english_equivalent_words(lab, corpus, capsys):
    data = lab.data(
        *SMALL, f"data.train={corpus}", "data.max_words=2000", "data.languages.zho.share=2", "packing=documents"
    )
    assert worth(data) == pytest.approx({"eng": 500, "nld": 500, "zho": 1000}, rel=0.03)
    assert data.facts()["corpus_words"] == pytest.approx(total := sum(worth(data).values()), abs=3) and total <= 2000
    steps = data.order.steps_per_epoch
    assert sum(data.batch_at(step, steps).words for step in range(steps)) == pytest.approx(total, rel=0.003)
    assert "whitespace" not in (errors := capsys.readouterr().err) and "less text" not in errors


def test_each_language_has_the_validation_figures_of_its_text_alone(lab, corpus, tmp_path):
    settings = (*SMALL, f"data.train={corpus}", "objective=clm", "ema_decay=null")
    lab.whole(tmp_path / "all", *settings, "optimized_metric=valid/zho/bits_per_byte")
    summary = read_summary(tmp_path / "all")
    assert any("less text than the share" in warning for warning in summary["warnings"])
    (tmp_path / "zho.txt").write_text("\n".join(lab.data(*settings).corpus.valid[2].lines()))
    alone = lab.whole(
        tmp_path / "one",
        "objective=clm",
        f"init_from={tmp_path / 'all'}",
        f"data.valid={tmp_path / 'zho.txt'}",
        "trainer.max_steps=1",
    )
    first = alone.run_dir.joinpath("metrics.jsonl").read_text().splitlines()[0]
    assert f'"valid/bits_per_byte": {summary["valid/zho/bits_per_byte"]:.9f}'[:28] in first
    assert len({summary[f"valid/{code}bits_per_byte"] for code in ("", "eng/", "nld/", "zho/")}) == 4


def test_a_file_of_no_language_and_a_name_of_no_file_are_refused(lab, corpus):
    with pytest.raises(UserError, match=r"train.txt is in none of data.languages"):
        _ = lab.data(*SMALL).corpus
    with pytest.raises(UserError, match=r"data.languages.nld.sources: dutch matches no file"):
        _ = lab.data(*SMALL, f"data.train={corpus}", "data.languages.nld.sources=dutch").corpus
    assert lab.data(*SMALL, "data.languages.eng.sources=train").corpus.valid_languages == ["eng"]


def test_without_languages_unspaced_text_is_not_counted_in_silence(lab, corpus, capsys):
    _ = lab.data(f"data.train={corpus}").surveyed
    assert "zho.txt has a script without spaces, so its words are counted as bytes / 5.43" in capsys.readouterr().out
