"""What a model has seen, through parents, teachers and merges."""

import json
import math
import random
import shutil
from dataclasses import replace

import pytest

from babylm import load_config
from babylm.errors import UserError
from babylm.evaluate import evaluate
from babylm.evaluation.submission.rules import breaches, choose_track
from babylm.export import export
from babylm.hf import stages
from babylm.hf.stages import Stage
from babylm.merge import merge
from babylm.training.callbacks import exporting
from tests.commands import call
from tests.evaluation.support import write_pairs
from tests.lab import column, read_metrics

pytestmark = pytest.mark.slow

BITS, QUICK = "valid/bits_per_byte", ["objective=clm", "trainer.max_steps=2"]
ALL = [f"chck_{n}M" for n in (*range(1, 10), *range(10, 101, 10))]


@pytest.fixture(scope="module")
def texts(lab, tmp_path_factory):
    """Three texts that share words and nothing longer, and a parent that has trained on all of the first."""
    root, words, chance = tmp_path_factory.mktemp("texts"), " ".join(lab.lines).split(), random.Random(0)
    for name in "abc":
        (root / f"{name}.txt").write_text("\n".join(" ".join(chance.choices(words, k=9)) for _ in range(200)))
    lab.whole(root / "parent", *QUICK, f"data.train={root / 'a.txt'}")
    return root


def child(lab, root, folder, *settings):
    usual = [s for s in lab.settings(*QUICK, f"run_dir={folder}", *settings) if "vocab_size" not in s]
    own = ["tokenizer=pretrained", "tokenizer.path=parent/model"]
    result = call("babylm.train", *(s for s in usual if s != "tokenizer=bpe"), *own, cwd=root)
    return result, json.loads((folder / "summary.json").read_text()) if result.status == 0 else None


@pytest.mark.parametrize("way", ["parent", "teacher", "export", "merge", "earlier release"])
def test_text_that_another_model_trained_on_gives_no_validation_figure(lab, texts, tmp_path, way):
    other = texts / "parent"
    if way == "export":
        other = export(other, tmp_path / "export")
    elif way == "merge":
        other = merge(load_config("merge", [f"models=[{other},{other}]", f"output_dir={tmp_path / 'merge'}"]))
    elif way == "earlier release":
        other = shutil.copytree(other, tmp_path / "earlier", ignore=shutil.ignore_patterns(stages.SKETCH_FILE))
    key = "distill.teachers" if way == "teacher" else "init_from"
    held_out = ["data.train=a.txt", "data.valid=null", "data.valid_share=0.15"]
    result, summary = child(lab, texts, tmp_path / "run", f"{key}={other}", *held_out)
    assert "no validation metric" in result.succeeded().stderr
    assert BITS not in summary and not column(read_metrics(tmp_path / "run"), BITS)


def test_a_grandchild_validates_on_the_sources_that_no_earlier_stage_has_seen(lab, texts, tmp_path):
    child(lab, texts, tmp_path / "child", "init_from=parent", "data.train=b.txt")[0].succeeded()
    stage = [f"init_from={tmp_path / 'child'}", "data.train=b.txt"]
    (_, mixed), (clean, alone) = (
        child(lab, texts, tmp_path / str(n), *stage, f"data.valid={valid}")
        for n, valid in enumerate(["[a.txt,c.txt]", "c.txt"])
    )
    assert mixed[BITS] == alone[BITS] and "was trained on" not in clean.output
    watched = child(lab, texts, tmp_path / "watched", *stage, "data.valid=a.txt", f"optimized_metric={BITS}")[0]
    watched.refused("not a metric of this run")


def test_a_teachers_further_words_are_not_the_students(lab, elders, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_MILLION", 200)
    teacher, settings = elders("clm"), ["model=rotary_tiny", "objective=clm", "trainer.max_steps=4"]
    settings.append(f"init_from={teacher.run_dir / 'milestones/chck_1M'}")
    alone = lab.whole(tmp_path / "alone", *settings)
    taught = lab.whole(tmp_path / "taught", *settings, f"distill.teachers={teacher.run_dir}")
    inherited = read_metrics(alone.run_dir)[0]["words_seen"]
    assert taught.summary["words_seen"] == alone.summary["words_seen"]
    assert taught.summary["ancillary_words"] == teacher.summary["words_seen"] - inherited > 0
    names = [sorted(path.name for path in run.run_dir.glob("milestones/*")) for run in (alone, taught)]
    assert names[0] == names[1] != ["chck_1M"]


def test_an_inherited_milestone_is_scored_as_it_was_trained(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_MILLION", 200)
    parent = lab.whole(tmp_path / "parent", "objective=clm", "trainer.max_steps=5").run_dir
    stage = lab.whole(tmp_path / "stage", "objective=mlm", "trainer.max_steps=4", f"init_from={parent}").run_dir
    write_pairs(tmp_path / "sets/blimp_fast/a.jsonl")
    call("babylm.submit", f"model_path={stage}", "eval_data=sets", cwd=tmp_path).succeeded()
    figures = json.loads((stage / "scores/figures.json").read_text())["figures"]
    assert {f["milestone"]: f["backend"] for f in figures} == {"chck_1M": "causal", "chck_2M": "mlm"}
    monkeypatch.chdir(tmp_path)
    own, inherited = (
        evaluate(load_config("evaluate", [f"model_path={run}", "eval_data=sets", "milestones=true"]))
        for run in (parent, stage)
    )
    assert inherited.milestones["chck_1M"].results[0].log_probs == own.milestones["chck_1M"].results[0].log_probs


def test_the_check_reads_the_card_of_an_export(texts, tmp_path):
    card = export(texts / "parent", tmp_path / "export") / "README.md"
    words = json.loads((texts / "parent/summary.json").read_text())["words_seen"]
    card.write_text(card.read_text().replace(f"words_seen: {words}", "words_seen: 129000000", 1))
    write_pairs(tmp_path / "sets/blimp_filtered/a.jsonl")
    result = call("babylm.submit", "model_path=export", "eval_data=sets", "check=true", cwd=tmp_path)
    assert result.status and "saw 129,000,000 words, and track=strict_small allows 100,000,000" in result.stderr


def test_repeated_text_breaks_the_rules_whatever_else_the_corpus_or_validation_holds():
    def found(*history, **summary):
        return " ".join(breaches("strict_small", {}, summary, ALL, history))

    run = Stage("a", 1_020_000, corpus_words=100_000, text_fingerprint="small")
    assert found(run) == ""
    assert "30.0 times" in found(replace(run, words_seen=3_000_000), valid_words=500_000)
    assert "28 times" in found(replace(run, most_exposures=28))
    large = Stage("b", 1_000_000, corpus_words=1_000_000, text_fingerprint="large")
    assert "30.0 times" in found(replace(run, words_seen=3_000_000), large)


def test_a_run_records_how_often_a_curriculum_shows_its_easiest_text(lab, tmp_path):
    settings = ["curriculum=length", "curriculum.pacing=step", "curriculum.first_share=0.01", "trainer.max_steps=12"]
    module = lab.module(tmp_path, *settings)
    # Ten steps of eight rows draw from a hundredth of the rows.
    rows = math.ceil(0.01 * len(module.data.order.rows))
    assert module.facts()["lineage"][-1]["most_exposures"] >= 80 // rows > 10


def test_a_multilingual_run_and_its_exports_are_not_taken_for_strict():
    config = {"choices": {"experiment": "multilingual"}, "budget": {"max_corpus_words": 100_000_000}}
    assert choose_track(None, config, []) == choose_track(None, {}, [], [Stage("a", 1, track="multilingual")])
    assert choose_track(None, config, []) == "multilingual"


@pytest.mark.parametrize("recipe", ["strict_small", "strict", "speedrun", "multilingual"])
def test_a_tracks_recipe_is_long_enough_for_its_last_milestone(recipe):
    config = load_config("train", [f"experiment={recipe}", "data.train=any"])
    trained_on = config.budget.max_corpus_words * (1 - config.data.valid_share)
    assert config.trainer.max_epochs * trained_on > config.budget.max_words_seen


def test_text_without_spaces_is_counted_by_its_bytes_beside_text_that_has_them(lab, tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    chance = random.Random(0)
    lines = ["".join(chr(0x4E00 + chance.randrange(50)) for _ in range(40)) for _ in range(100)]
    (folder / "zho.txt").write_text("\n".join(lines), encoding="utf-8")
    shutil.copy(lab.train, folder)
    expected = round(100 * 121 / 5.43) + len(lab.train.read_text().split())
    data = lab.data(f"data.train={folder}", "packing=documents")
    epoch = sum(data.batch_at(step, 1000).words for step in range(data.order.steps_per_epoch))
    assert data.facts()["corpus_words"] == expected and epoch == pytest.approx(expected, rel=0.005)
    with pytest.raises(UserError, match=f"{expected:,} words, over budget"):
        _ = lab.data(f"data.train={folder}", f"budget.max_corpus_words={expected - 1}").corpus
