import json
import math
import random
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from babylm import Scorer, UserError
from babylm.corpus.reading import ReadOptions
from babylm.evaluation.formats import Columns
from babylm.evaluation.reading import ReadingResult, read_table
from babylm.evaluation.stimuli import read_stimuli
from babylm.reporting.stimuli_page import region_means
from tests.commands import call
from tests.evaluation.made_up import SENTENCES
from tests.evaluation.support import byte_tokenizer, run_evaluation, save, small_model
from tests.test_docs import commands

EXAMPLE = Path(__file__).parents[2] / "examples/filler_gap"
DESIGN = pd.read_csv(EXAMPLE / "stimuli.csv", keep_default_na=False).query("item <= 3")
WHOLE = DESIGN.groupby(["item", "filler", "gap"]).text.transform(lambda parts: " ".join(filter(None, parts)))
NUMBERED = DESIGN.assign(region_number=DESIGN.groupby(["item", "filler", "gap"]).cumcount() + 1, whole=WHOLE)
BY_WORD = DESIGN.assign(whole=WHOLE, word=DESIGN.text.str.split()).explode("word").dropna().drop(columns="text")
BY_WORD = BY_WORD.reset_index(drop=True).assign(zone=lambda t: t.groupby(["item", "filler", "gap"]).cumcount() + 1)


def read(tmp_path, frame, **columns):
    frame.drop(columns="whole", errors="ignore").to_csv(tmp_path / "t.csv", index=False)
    return read_stimuli(tmp_path / "t.csv", ReadOptions(), Columns(**columns)).table


LAYOUTS = {
    "regions": DESIGN.assign(whole=WHOLE),
    "empty regions left out": NUMBERED.query("text != ''"),
    "sorted by region": NUMBERED.sort_values("region"),
    "words": BY_WORD.drop(columns="zone"),
    "words without regions": BY_WORD.drop(columns=["zone", "region"]),
    "a flag and a tag": BY_WORD.assign(critical=BY_WORD.region == "verb", pos=BY_WORD.word.str[0]).drop(
        columns=["zone", "region"]
    ),
    "shuffled": BY_WORD.drop(columns="region").sample(frac=1, random_state=0),
    "no item": BY_WORD.drop(columns=["zone", "item"]),
    "item holds the sentence": BY_WORD.assign(item=BY_WORD.whole).drop(columns="zone").query("word != 'the'"),
    "sentences": NUMBERED.query("region == 'end'").assign(text=WHOLE).drop(columns=["region", "region_number"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_row_is_found_in_its_own_sentence(tmp_path, layout):
    table = read(tmp_path, frame := LAYOUTS[layout])
    assert [word.text for word in table.words] == list(frame.whole)
    assert [word.spelling for word in table.words] == list(frame[table.text])
    assert table.conditions == ["filler", "gap"]


@pytest.mark.parametrize(
    "frame, words, key",
    [
        (BY_WORD[["word"]].assign(item=BY_WORD.index), "item numbers the rows.*eval_columns.item", {"item": []}),
        (
            BY_WORD.assign(half=BY_WORD.zone > 4).drop(columns=["zone", "region"]),
            "line 6: half changes here.*eval_columns.conditions",
            {"conditions": ["filler", "gap"]},
        ),
        (BY_WORD.query("zone != 3"), "line 4: the word before zone 4.*missing_words", {"missing_words": "skip"}),
        (DESIGN.drop(columns=["filler", "gap"]), "prefix comes a second time.*conditions", {"conditions": []}),
        (DESIGN.sort_values("region"), "continues a text.*eval_columns.position", None),
        (BY_WORD.drop(columns="filler"), "other text at zone 3.*eval_columns.conditions", None),
        (pd.DataFrame({"text": ["A b.", "C d."], "sentence": ["E f.", "G h."]}), "eval_columns.text", {"text": "text"}),
        (DESIGN.assign(item=DESIGN.item.where(DESIGN.region == "prefix")), "line 3: item is blank", None),
        (DESIGN.rename(columns={"text": "x"}), "eval_columns.text", None),
    ],
)
def test_a_table_that_can_be_read_in_two_ways_names_the_key_that_settles_it(tmp_path, frame, words, key):
    with pytest.raises(UserError, match=words):
        read(tmp_path, frame)
    assert key is None or len(read(tmp_path, frame, **key).words) == len(frame)


def test_regions_have_the_sum_of_their_words_and_every_column_stays(tmp_path):
    model, given = small_model("gpt2", "causal"), DESIGN.assign(note="=1+1", surprisal="mine")
    given.to_csv(tmp_path / "t.csv", index=False)
    path = save(tmp_path / "m", model, byte_tokenizer(start_token=False))
    folder = run_evaluation(path, stimuli=str(tmp_path / "t.csv"), output_dir=str(tmp_path / "out")).folder
    found = pd.read_csv(folder / "stimuli.csv", keep_default_na=False)
    ours = ["run", "seed", "words_seen", "milestone", "surprisal", "n_tokens"]
    assert list(found) == [*DESIGN, "note", "surprisal_given", *ours] and set(found.note) == {"'=1+1"}
    words = iter(Scorer(model, byte_tokenizer()).words(WHOLE[DESIGN.region == "end"]).surprisal)
    expected = [sum(next(words) for _ in text.split()) for text in DESIGN.text]
    assert list(found.surprisal) == pytest.approx(expected, abs=1e-3) and not found.surprisal[found.text == ""].any()
    own = found.query("filler == 'what' and gap == 'gap' and region == 'end'").surprisal
    means = region_means(read(tmp_path, DESIGN), [list(found.surprisal)])["what, gap"]
    assert list(means) == list(DESIGN.region[:6])
    assert (means["end"].low, means["end"].high) == pytest.approx(stats.ttest_1samp(own, 0).confidence_interval())
    assert "what, no gap" in (folder / "figures/stimuli.svg").read_text() and (folder / "report.html").exists()


def reading_times(stories=8):
    chance = random.Random(0)
    words = " ".join(SENTENCES).split()
    rows = [
        {"word": word, "zone": zone, "item": story, "meanItemRT": chance.gauss(300, 30), "count": 3 ** len(word) + zone}
        for story in range(stories)
        for zone, word in enumerate(chance.sample(words, len(words)), 1)
    ]
    return pd.DataFrame(rows).round(1)


def scores_of(path, **columns):
    task = read_table(path, ReadOptions(), Columns(**columns))
    # Of the context as well as the word, so that a scrambled context shows.
    surprisals = [sum(map(ord, word.text[: word.end])) % 17 for word in task.words]
    return ReadingResult(task, {"pred": surprisals}).scores, task, surprisals


@pytest.mark.parametrize("form", ["sorted", "deviations", "logarithms", "commas", "title", "FFD", "sent_nr", "beside"])
def test_reading_times_as_they_are_published_score_as_a_clean_table_does(tmp_path, form):
    clean, path = reading_times(), tmp_path / "other/t.csv"
    clean.to_csv(tmp_path / "t.csv", index=False)
    path.parent.mkdir()
    frames = {
        "sorted": clean.sort_values("word"),
        "deviations": clean.assign(sdItemRT=clean.zone, nItem=clean.zone % 5, gsdItemRT=1.5),
        "logarithms": clean.assign(log_frequency=np.log10(clean["count"])).drop(columns="count"),
        "FFD": clean.rename(columns={"meanItemRT": "FFD"}),
        "sent_nr": clean.rename(columns={"item": "sent_nr"}).drop(columns="zone"),
    }
    if form == "beside":
        counts = clean.groupby("word")["count"].first()
        counts.to_csv(path.with_name("counts.tsv.gz"), sep="\t")
        clean.assign(count=clean.word.map(counts)).to_csv(tmp_path / "t.csv", index=False)
        frames[form] = clean.drop(columns="count")
    text = frames.get(form, clean).to_csv(index=False, **{"sep": ";", "decimal": ","} if form == "commas" else {})
    path.write_text("Experiment 1\n" * (form == "title") + text)
    assert scores_of(path)[0] == pytest.approx(scores_of(tmp_path / "t.csv")[0]) and len(scores_of(path)[0]) == 2


def test_a_word_that_one_reader_lacks_stays_in_that_readers_contexts(tmp_path):
    clean = reading_times()
    both = pd.concat(
        [clean.assign(subject="A").query("zone % 3 > 0"), clean.assign(subject="B").query("zone % 3 != 1")]
    )
    both.to_csv(tmp_path / "t.csv", index=False)
    stories = clean.groupby("item").word.agg(" ".join)
    assert [word.text for word in scores_of(tmp_path / "t.csv")[1].words] == list(both.item.map(stories))


@pytest.mark.parametrize("spillover", [0, 2])
def test_the_held_out_gain_is_that_of_the_planted_effect(tmp_path, spillover):
    frame = reading_times(200)
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame["s"] = scores_of(tmp_path / "t.csv")[2]
    lagged = frame.groupby("item").s.shift(2).fillna(8)
    frame.assign(meanItemRT=frame.meanItemRT + 6 * lagged).drop(columns="s").to_csv(tmp_path / "t.csv", index=False)
    # Of two normal densities, by the variances that they leave.
    expected = math.log(1 + 36 * frame.s.var() / 900) / 2 if spillover else 0
    assert scores_of(tmp_path / "t.csv", spillover=spillover)[0]["t/delta_ll"] == pytest.approx(expected, abs=0.03)


def test_natural_stories_is_read_without_editing(real_data):
    task = read_table(real_data / "eval/natural_stories/processed_wordinfo.tsv", ReadOptions())
    stories = {word.text for word in task.words}
    assert (len(task.words), len(stories), task.baseline[0]) == (10_256, 10, "count")
    assert any(story.startswith("If you were to journey to the North of England,") for story in stories)


@pytest.fixture(scope="module")
def gaps(lab, tmp_path_factory):
    """The example's commands, on a small corpus and with a short run."""
    root = tmp_path_factory.mktemp("gaps")
    (root / "corpus").mkdir()
    (root / "corpus/a.txt").write_text("\n".join(lab.lines[:1500]))
    (root / "examples").symlink_to(EXAMPLE.parent)
    small = ["trainer.max_steps=6", "data.max_seq_len=32", "tokenizer.vocab_size=400", "model.width=16", "logger=none"]
    small += [f"cache_dir={lab.cache}", f"eval_data={root / 'pairs.csv'}", "evaluation.every_steps=3"]
    pairs = [
        (a, b, "first" if n % 2 else "second")
        for n, (a, b) in enumerate(zip(lab.lines[:20], lab.lines[20:], strict=False))
    ]
    pd.DataFrame(pairs, columns=["good", "bad", "phenomenon"]).to_csv(root / "pairs.csv", index=False)
    for name, arguments in commands(EXAMPLE / "README.md"):
        call(f"babylm.{name}", *arguments, *small * (name == "train"), cwd=root).succeeded()
    return root


def test_the_example_gives_one_table_over_seeds_and_true_milestones_and_a_plot(gaps):
    found, run = pd.read_csv(gaps / "outputs/gaps/stimuli.csv", keep_default_na=False), gaps / "multirun/gaps/seed-2"
    assert (
        len(found) == 3 * 5 * 384
        and set(found.seed) == {1, 2, 3}
        and (gaps / "outputs/gaps/figures/stimuli.pdf").exists()
    )
    own = found.query("seed == 2").groupby("milestone", sort=False).words_seen.first()
    assert list(own.index[:-1]) == [f"chck_{words}" for words in own[:-1]] and own.iloc[0] == 0
    logged = pd.read_json(run / "metrics.jsonl", lines=True).set_index("step").words_seen
    assert own["final"] == logged[6] and list(own[1:4] / logged[6]) == pytest.approx([1 / 6, 2 / 6, 4 / 6], rel=0.1)
    for name in own.index[[1, -1]]:
        scorer = Scorer(run if name == "final" else run / "milestones" / name)
        rows = found.query("seed == 2 and milestone == @name")[:6]
        assert rows.surprisal.sum() == pytest.approx(scorer.words(WHOLE[0]).surprisal.sum(), abs=1e-3)


def test_a_sweep_continues_and_its_report_has_each_phenomenons_curve(gaps):
    command = shlex.split("model_path=multirun/gaps eval_data=pairs.csv milestones=true")
    first = call("babylm.evaluate", *command, "output_dir=one", cwd=gaps).succeeded().output
    again = call("babylm.evaluate", *command, "output_dir=two", cwd=gaps).succeeded().output
    assert "3 of 15 results are there" in first and "[12/12]" in first and "15 of 15 results are there" in again
    assert (gaps / "one/items.csv").read_bytes() == (gaps / "two/items.csv").read_bytes()
    items = pd.read_csv(gaps / "one/items.csv")
    assert list(items)[:6] == ["good", "bad", "phenomenon", "run", "seed", "words_seen"]
    assert list(items.correct) == list(np.sign(items.log_prob_1 - items.log_prob_2) / 2 + 0.5)
    call("babylm.report", "runs=multirun/gaps", cwd=gaps).succeeded()
    curves = (
        pd.read_csv(gaps / "multirun/gaps/curves.csv").dropna().set_index(["seed", "phenomenon", "words_seen"]).value
    )
    expected = 100 * items.groupby(["seed", "phenomenon", "words_seen"]).correct.mean()
    # Step 3 was scored during training.
    assert len(curves) == len(expected) + 3 * 2 and list(curves[expected.index]) == pytest.approx(list(expected))
    assert (gaps / "multirun/gaps/figures/eval-pairs-learning-second.pdf").exists()


def test_the_keys_that_vary_are_columns_and_a_list_of_counts_gives_milestones(lab, tmp_path, capsys):
    for rate in (0.01, 0.02):
        keys = [f"optimizer.lr={rate}", "budget.milestones=[0,200,1e6]", "trainer.max_steps=6"]
        run = lab.whole(tmp_path / f"sweep/{rate}", *keys).run_dir
    assert "has none at 1,000,000" in capsys.readouterr().err
    reached = next(
        row["words_seen"] for row in map(json.loads, (run / "metrics.jsonl").open()) if row["words_seen"] >= 200
    )
    assert sorted(path.name for path in (run / "milestones").iterdir()) == ["chck_0", f"chck_{reached}"]
    (tmp_path / "t.txt").write_text("The cat")
    keys = {"surprisal": str(tmp_path / "t.txt"), "milestones": True, "output_dir": str(tmp_path / "out")}
    found = pd.read_csv(run_evaluation(str(tmp_path / "sweep"), **keys).folder / "surprisal.csv")
    assert list(zip(found["optimizer.lr"], found.words_seen, strict=True))[:8:2] == [
        (0.01, 0),
        (0.01, reached),
        (0.01, found.words_seen.max()),
        (0.02, 0),
    ]


def test_keys_name_the_columns_that_have_no_usual_name(tmp_path):
    clean = reading_times()
    clean.to_csv(tmp_path / "t.csv", index=False)
    expected = scores_of(tmp_path / "t.csv")[0]
    clean.set_axis(list("abcde"), axis=1).sort_values("a").to_csv(tmp_path / "t.csv", index=False)
    keys = dict(zip(("text", "position", "item", "measures", "frequency"), "abcde", strict=True))
    assert scores_of(tmp_path / "t.csv", **keys)[0] == pytest.approx(expected)


def test_regions_that_are_given_as_eval_data_get_their_surprisals(tmp_path):
    DESIGN.to_csv(table := tmp_path / "t.csv", index=False)
    model = save(tmp_path / "m", small_model("gpt2", "causal"))
    one, other = (
        run_evaluation(model, **{key: str(table)}, output_dir=str(tmp_path / key)) for key in ("eval_data", "stimuli")
    )
    assert (one.folder / "stimuli.csv").read_bytes() == (other.folder / "stimuli.csv").read_bytes()
