import math
from collections import Counter

import numpy as np
import pytest

from babylm.corpus.documents import Column
from babylm.data.curriculum import Units
from babylm.data.difficulties import Length, Rarity
from babylm.errors import UserError
from tests.evaluation.made_up import write_table
from tests.lab import column, read_summary
from tests.reporting.pages import Page

STEPS = 320


def number_in(text):
    return int(text.split()[1])


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """A thousand lines, each of which spells its own score."""
    rows = [{"text": f"item {n} ends", "grade": n} for n in np.random.default_rng(0).permutation(1000)]
    file = write_table(tmp_path_factory.mktemp("numbered") / "rows.csv", rows)
    return [f"data.train={file}", "packing=sentence", "data.batch_size=100"]


BY_GRADE = ("curriculum=column", "curriculum.column=grade")


def drawn(data, step, total=STEPS):
    return [number_in(text) for text in data.loaded_tokenizer.batch_decode(data.batch_at(step, total).tokens, True)]


@pytest.mark.parametrize(
    ("pacing", "grown"),
    [
        *{"linear": 0.5, "quadratic": 0.25, "root": 0.5**0.5, "step": 0}.items(),
        ("exp", (math.exp(5) - 1) / (math.exp(10) - 1)),
        ("log", 1 + math.log(0.5 + math.exp(-10)) / 10),
    ],
)
def test_at_46_875_percent_draws_come_from_the_easiest_share_and_reach_its_edge(lab, numbered, pacing, grown):
    data, edge = lab.data(*numbered, *BY_GRADE, f"curriculum.pacing={pacing}"), 1000 * (0.1 + 0.9 * grown)
    assert 0.98 * edge - 1 <= max(drawn(data, 150)) < edge and min(drawn(data, 150)) < 0.02 * edge
    assert max(drawn(data, 0)) < 100 and max(drawn(data, 20)) < 101 and max(drawn(data, 280)) > 980
    assert data.batch_at(150, STEPS).metrics["data/difficulty"] == pytest.approx(edge / 2, rel=0.08)


def test_the_controls_keep_the_pacing_and_change_only_the_ranks(lab, numbered):
    def early(*settings):
        data = lab.data(*numbered, *BY_GRADE, *settings)
        return {number for step in range(10) for number in drawn(data, step)}

    assert early("curriculum.order=reverse") == set(range(900, 1000))
    one, other = (early("curriculum.order=random", f"seed={seed}") for seed in (1, 2))
    assert len(one) == len(other) == 100 and 400 < np.mean(list(one)) < 600 and len(one & other) < 30
    assert early("curriculum.first_share=0.3", "curriculum.grow_from=0.5") == set(range(300))


def test_sorted_pacing_goes_through_all_text_in_each_epoch_by_the_users_function(lab, numbered):
    own = ("curriculum=function", f"curriculum.function={__name__}.number_in", "curriculum.pacing=sorted")
    data = lab.data(*numbered, *own)
    assert [number for step in range(20) for number in drawn(data, step)] == 2 * list(range(1000))


@pytest.mark.parametrize("packing", ["concat", "documents"])
def test_full_rows_are_cut_from_sorted_text_so_that_early_ones_hold_only_easy_units(lab, numbered, packing):
    data = lab.data(*numbered, *BY_GRADE, f"packing={packing}", "data.batch_size=8", "data.max_seq_len=32")
    words = " ".join(data.loaded_tokenizer.batch_decode(data.batch_at(0, STEPS).tokens, True)).split()
    assert len(numbers := [int(word) for word in words if word.isdigit()]) > 20 and max(numbers) < 130


def test_length_and_rarity_follow_their_definitions(lab):
    data = lab.data()
    store, lines = data.prepared.train, lab.lines[:300]
    ids = data.loaded_tokenizer(lines, add_special_tokens=False)["input_ids"]
    counts, units = Counter(id_ for line in ids for id_ in line), Units(store, np.array([0, 1, 4, 300]))
    groups = [[id_ for line in ids[a:b] for id_ in line] for a, b in ((0, 1), (1, 4), (4, 300))]
    rarity = [np.mean([-math.log(counts[id_] / counts.total()) for id_ in group]) for group in groups]
    assert Rarity().difficulty(units) == pytest.approx(rarity)
    assert Length().difficulty(units) == pytest.approx(np.array(list(map(len, groups))) / [1, 3, 296])
    assert Length(unit="document").difficulty(units).tolist() == list(map(len, groups))
    by_line = lab.data("curriculum=length", "curriculum.unit=line", "packing=sentence", "data.max_seq_len=64")
    assert by_line.batch_at(0, 9).tokens.shape[1] - 1 <= np.quantile(list(map(len, ids)), 0.11)
    kinds = [
        len(set(lab.data("curriculum=rarity", f"curriculum.passage_tokens={n}").ranking._by_line)) for n in (64, 256)
    ]
    assert kinds == [math.ceil(store.line_starts[-2] / n) for n in (64, 256)]


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    folder = tmp_path_factory.mktemp("official")
    for name, word in {"gutenberg.train": "book", "childes.train.txt": "talk", "simple_wiki.train": "fact"}.items():
        (folder / name).write_text("\n".join(f"{word} {word} {word} {n}" for n in range(200)))
    return f"data.train={folder}"


def words_in(data, steps, total):
    texts = (data.loaded_tokenizer.batch_decode(data.batch_at(step, total).tokens) for step in steps)
    return Counter(word for batch in texts for word in " ".join(batch).split() if word in ("book", "talk", "fact"))


def test_sources_come_in_the_official_order_or_in_the_users(lab, official):
    data = lab.data(official, "packing=sentence", "curriculum=sources")
    assert [set(words_in(data, [step], STEPS)) for step in (0, 150)] == [{"talk"}, {"talk", "fact"}]
    data = lab.data(official, "packing=sentence", "curriculum=sources", "curriculum.sources=[[Gutenberg,simple*]]")
    assert set(words_in(data, range(9), STEPS)) == {"book", "fact"}


@pytest.mark.parametrize("more", [(), ("curriculum=rarity", "curriculum.first_share=1")])
def test_weights_multiply_the_sources_shares(lab, official, more):
    data = lab.data(official, "packing=sentence", "data.source_weights={childes:3,gutenberg:0}", *more)
    seen = words_in(data, range(300), 300)
    assert seen["book"] == 0 and seen["talk"] / seen["fact"] == pytest.approx(3, rel=0.03)


def test_the_page_shows_what_was_seen_when_and_warns_of_text_seen_over_ten_times(lab, official, tmp_path):
    lab.whole(tmp_path, official, "curriculum=sources", "curriculum.first_share=0.01", "trainer.max_steps=30")
    page, (warning,) = (
        Page(tmp_path / "report.html"),
        (w for w in read_summary(tmp_path)["warnings"] if "10 times" in w),
    )
    assert warning in page.text and " childes.train.txt" in page.texts
    assert {"Each source's share of the tokens", "Mean difficulty"} <= dict(page.plots).keys()


def test_exposures_are_counted_exactly_and_ten_are_no_warning(lab, numbered, capsys):
    data = lab.data(*numbered, *BY_GRADE, "curriculum.pacing=sorted")
    assert data.run_length(100, None) and "times" not in capsys.readouterr().err
    assert data.run_length(101, None) and "some 11 times" in capsys.readouterr().err


def test_the_limit_of_exposure_holds_although_a_shorter_run_reaches_other_text(lab, tmp_path):
    _, rows = lab.fit(
        tmp_path,
        "curriculum=length",
        "curriculum.unit=line",
        "packing=sentence",
        "budget.max_words_seen=500",
        "trainer.max_steps=99",
    )
    assert 350 < rows[-1]["words_seen"] <= 500
    assert column(rows, "data/difficulty")[-1] > column(rows, "data/difficulty")[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["curriculum=column", "curriculum.column=level"], r"curriculum.column=level: .*no column 'level'.*'grade'"),
        (["curriculum=column", "curriculum.column=text"], r"rows.csv, line 2 has 'item \d+ ends' there"),
        (["curriculum=sources", "curriculum.sources=[rose]"], "curriculum.sources: rose matches no file .* rows.csv"),
        (["curriculum=sources"], "knows the order of the official files only"),
        (["data.source_weights={rose:2}"], "data.source_weights: rose matches no file"),
        (["curriculum=function", "curriculum.function=math.sqrt"], "curriculum.function gives no number for 'item"),
        (["curriculum=function", "curriculum.function=no.such"], "curriculum.function=no.such"),
        (["curriculum=length", "packing=documents", "packing.shuffle=true"], "would undo the curriculum"),
    ],
)
def test_a_mistake_is_named_before_a_tokenizer_is_trained(lab, numbered, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        lab.module(tmp_path / "run", *numbered, f"cache_dir={tmp_path}", *settings)
    assert not (tmp_path / "tokenizers").exists()


def test_a_curriculum_that_would_order_nothing_is_refused(lab):
    with pytest.raises(UserError, match="nothing to order"):
        lab.data("curriculum=length", "curriculum.unit=document").batch_at(0, 9)


def test_a_decimal_comma_is_read_unless_it_could_part_thousands(lab, tmp_path):
    (file := tmp_path / "rows.csv").write_text("text;grade\nOne.;1,5\nTwo.;0,125\n")
    assert lab.data(f"data.train={file}").prepared.train.column(Column("grade", "key")).tolist() == [1.5, 0.125]
    file.write_text("text;grade\nOne.;1,5\nTwo.;1,200\n")
    with pytest.raises(UserError, match="line 3 has '1,200'"):
        lab.data(f"data.train={file}").prepared.train.column(Column("grade", "key"))
