import json
import math
import os
import shutil
import signal
import statistics
import time

import pytest
import torch
import yaml

from babylm import load_config
from babylm.errors import UserError
from babylm.evaluate import evaluate
from babylm.evaluation.finetuning.data import GLUE
from babylm.evaluation.score_store import Score
from babylm.evaluation.submission import entry, rules, sets
from babylm.evaluation.submission.entry import with_means
from babylm.evaluation.submission.rules import breaches, choose_track
from babylm.report import report
from babylm.submit import submit
from babylm.training.callbacks import exporting
from tests.commands import Running, call
from tests.evaluation.made_up import reading_rows, write_aoa, write_glue, write_table
from tests.evaluation.support import PAIRS, save, small_model, write_all_tasks, write_pairs

QUICK = ["finetune.epochs=1", "devices=cpu"]
STAGES = ["chck_1M", "chck_2M", "chck_3M"]


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The challenge's tree, with a few made-up rows in each set."""
    root = tmp_path_factory.mktemp("evaluation_data")
    fast, full = write_all_tasks(root / "fast_eval"), write_all_tasks(root / "full_eval")
    for name in ("blimp", "supplement", "ewok"):
        (full / f"{name}_fast").rename(full / f"{name}_filtered")
    (full / "entity_tracking_fast").rename(full / "entity_tracking")
    write_pairs(full / "blimp_filtered/more.jsonl", PAIRS[:2], UID="more")
    shutil.rmtree(fast / "comps")
    for folder in (fast, full):
        write_table(folder / "reading/reading_data.csv", reading_rows())
    write_aoa(full / "aoa")
    write_glue(full / "glue_filtered")
    return root


@pytest.fixture(scope="module")
def trained(lab, data, tmp_path_factory):
    """A run that has passed three milestones, and was scored on the full sets at its end."""
    folder = tmp_path_factory.mktemp("runs") / "first"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporting, "_MILLION", 200)
        patch.setattr(exporting, "_MILESTONES", (1, 2, 3))
        settings = ["model=rotary_tiny", "objective=clm", f"eval_data={data / 'full_eval'}", "trainer.max_steps=12"]
        return lab.whole(folder, *settings)


@pytest.fixture(scope="module")
def submitted(trained, data, tmp_path_factory):
    run = shutil.copytree(trained.run_dir, tmp_path_factory.mktemp("submitted") / "first")
    command = [f"model_path={run}", f"eval_data={data}", "keep_short=true", *QUICK]
    return run, command, call("babylm.submit", *command, cwd=run.parent).succeeded().output


def upload_of(run):
    return read(run / "submission/causal/all_full_preds_and_fast_scores_causal.json")


def test_training_scores_reading_and_acquisition_as_evaluate_does(trained, data, tmp_path):
    shutil.copytree(trained.run_dir / "model", tmp_path / "model")
    shutil.copytree(trained.run_dir / "milestones", tmp_path / "elsewhere")
    settings = [f"model_path={tmp_path}", f"eval_data={data / 'full_eval'}", f"output_dir={tmp_path / 'out'}"]
    found = evaluate(
        load_config("evaluate", [*settings, f"milestones={tmp_path / 'elsewhere'}", "tasks=[reading,aoa]"])
    )
    assert found.scores.keys() == {"reading", "reading/eye_tracking", "reading/self_paced", "aoa"}
    assert found.scores == pytest.approx({name: trained.summary[f"eval/{name}"] for name in found.scores}, abs=1e-3)
    assert (
        list(found.milestones) == STAGES and len({stage.scores["reading"] for stage in found.milestones.values()}) == 3
    )
    alone = evaluate(
        load_config(
            "evaluate", [f"model_path={tmp_path / 'elsewhere/chck_2M'}", settings[1], f"output_dir={tmp_path / 'one'}"]
        )
    )
    assert (
        "aoa" not in alone.scores
        and read(tmp_path / "out/milestones/chck_2M/scores.json").items() <= alone.scores.items()
    )


def test_the_file_has_the_keys_and_types_of_the_leaderboard(submitted):
    upload = upload_of(submitted[0])
    texts = {"blimp", "blimp_supplement", "ewok", "entity_tracking_filtered", "comps"}
    texts |= {"global_piqa_parallel", "global_piqa_nonparallel"}
    assert upload.keys() == texts | {"reading", "glue", "aoa", "aoa_surprisals", "fast_eval_results"}
    for key in [*texts, "glue"]:
        for subtask, content in upload[key].items():
            assert [row["id"] for row in content["predictions"]] == [
                f"{subtask}_{n}" for n in range(len(content["predictions"]))
            ]
            assert {type(row["pred"]) for row in content["predictions"]} == {int if key == "glue" else str}
    assert upload["glue"].keys() == {"boolq", "multirc", "rte", "wsc", "mrpc", "qqp", "mnli"}
    assert [len(upload["blimp"][name]["predictions"]) for name in ("number", "more")] == [6, 2]
    assert upload["ewok"]["space"]["predictions"][0]["pred"] in ("Zib is up. Zib is high.", "Zib is down. Zib is high.")
    assert upload["global_piqa_parallel"]["towel"]["predictions"][0]["pred"] in (
        " swim.",
        " use a towel.",
        " wait.",
        " dive.",
    )
    first, second, *_ = upload["reading"]["reading"]["predictions"]
    assert (first["id"], second["id"], second["prev_pred"]) == (0, 1, first["pred"]) and math.isnan(first["prev_pred"])

    assert upload["aoa_surprisals"]["metadata"] == {
        "model_name": "first",
        "use_bos_only": False,
        "total_steps": 19,
        "completed_steps": 3,
    }
    rows = upload["aoa_surprisals"]["results"]
    assert len(rows) == 3 * 8 and len({row["surprisal"] for row in rows}) == 3 * 8
    assert rows[-1] | {"surprisal": 0} == {
        "step": "chck_3M",
        "word_count": 3_000_000,
        "target_word": "shoe",
        "context_id": 1,
        "context": "I want a big",
        "surprisal": 0,
    }
    fast = upload["fast_eval_results"]
    assert fast.keys() == texts - {"comps"} | {"reading"}
    assert all([entry is None for entry in entries] == [False] * 3 + [True] * 16 for entries in fast.values())
    assert [fast[key][0].keys() for key in ("reading", "blimp", "global_piqa_parallel")] == [
        {"spr", "rt"},
        {"number"},
        {"global_piqa_parallel"},
    ]


def test_the_scores_are_those_that_a_server_would_take_from_the_file(submitted, data):
    run, _, output = submitted
    upload, scores = upload_of(run), read(run / "submission/causal/scores.json")
    right = [
        [row["pred"] == good for row, (good, _) in zip(each["predictions"], PAIRS, strict=False)]
        for each in upload["blimp"].values()
    ]
    assert scores["blimp"] == pytest.approx(100 * statistics.mean(map(statistics.mean, right)))
    labels = [
        json.loads(line)["label"]
        for line in (data / "full_eval/glue_filtered/rte.valid.jsonl").read_text().splitlines()
    ]
    assert scores["rte"] == 10 * sum(
        row["pred"] == label for row, label in zip(upload["glue"]["rte"]["predictions"], labels, strict=True)
    )
    assert scores["glue"] == pytest.approx(statistics.mean(scores[name] for name in upload["glue"]))
    nine = ["blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa", "glue", "reading", "aoa"]
    assert scores["overall"] == pytest.approx(statistics.mean(scores[name] for name in nine))
    assert f"{scores['overall']:.2f}" in output and "65.08" in output and " left." in output


def test_the_averages_are_those_of_a_published_entry_and_name_what_they_lack():
    published = {"blimp": 67.20, "supplement": 56.01, "ewok": 56.07, "entity_tracking": 28.45, "comps": 53.57}
    published |= {"global_piqa": 39.67, "glue": 69.79, "reading": 5.42}
    means = with_means({name: Score(name, score, name, name) for name, score in published.items()})
    found = [means[name].score for name in ("nlp_average", "human_average", "overall")]
    assert found == pytest.approx([52.97, 2.71, 41.80], abs=0.005)
    assert "aoa" not in means and "lacks aoa" in means["overall"].caveat and not means["nlp_average"].caveat


def test_ewok_is_in_the_file_to_upload_and_nowhere_else(submitted):
    run, _, output = submitted
    holding = [path.name for path in run.parent.rglob("*") if path.is_file() and b"Zib" in path.read_bytes()]
    assert (
        holding == ["all_full_preds_and_fast_scores_causal.json"] and "Zib" not in output and "never publish" in output
    )


def test_nothing_is_computed_twice_by_any_command(submitted, data):
    run, command, output = submitted
    assert "] blimp of chck_1M took" in output and "] blimp took" not in output and "] aoa of" not in output
    before = upload_of(run)
    assert " took " not in call("babylm.submit", *command, cwd=run.parent).succeeded().output
    assert json.dumps(upload_of(run)) == json.dumps(before)
    tuning = [command[0], f"eval_data={data}", "epochs=1", "output_dir=tuned"]
    assert " took " not in call("babylm.finetune", *tuning, cwd=run.parent).succeeded().output
    assert read(run.parent / "tuned/scores.json").items() <= read(run / "submission/causal/scores.json").items()


def test_the_runs_page_plots_each_task_against_the_words_seen(submitted):
    page = (submitted[0] / "report.html").read_text()
    assert 'alt="blimp (blimp_fast, causal)"' in page and 'alt="reading (' in page and "eval/overall" in page


def test_a_sweep_gets_a_verdict_on_overall(submitted, tmp_path, monkeypatch):
    # Drawing some seventy figures is not what this is about.
    monkeypatch.setattr("babylm.reporting.sweep_report.sweep_plots", lambda comparison: [])
    for lr, gain in [(0.01, 0), (0.02, 5)]:
        for seed, noise in enumerate([0.0, 0.3, -0.2]):
            run = shutil.copytree(
                submitted[0], tmp_path / f"{lr}_{seed}", ignore=shutil.ignore_patterns("m*", "work", "ch*", "subm*")
            )
            config, stored = yaml.safe_load((run / "config.yaml").read_text()), read(run / "scores/figures.json")
            config["seed"], config["optimizer"]["lr"] = seed, lr
            (run / "config.yaml").write_text(yaml.safe_dump(config))
            for figure in stored["figures"]:
                figure["score"] += (gain + noise * lr * 100) * (figure["name"] == "overall")
            (run / "scores/figures.json").write_text(json.dumps(stored))
    comparison = report(load_config("report", [f"runs={tmp_path}", "baseline=0.01"]))
    assert comparison.by_metric["eval/overall"][1].verdict == "better: distinguishable from noise"
    assert {
        "eval/glue",
        "eval/mrpc",
        "eval/aoa",
        "eval/reading/self_paced",
        "eval/blimp",
    } <= comparison.by_metric.keys()
    assert not any("item by item" in warning for warning in comparison.warnings)


def test_a_later_score_on_another_set_stands_beside_that_of_training(trained, data, tmp_path):
    run = shutil.copytree(trained.run_dir, tmp_path / "run")
    settings = [f"model_path={run}", f"eval_data={data / 'fast_eval'}", "tasks=blimp", f"output_dir={tmp_path / 'out'}"]
    later = evaluate(load_config("evaluate", settings)).scores["blimp"]
    means = {
        name: results[0].mean.value
        for name, results in report(load_config("report", [f"runs={run}"])).by_metric.items()
    }
    assert (means["eval/blimp"], means["eval/blimp (blimp_fast)"]) == (trained.summary["eval/blimp"], later)


@pytest.fixture
def foreign(tmp_path, data):
    """A model of another project, with its milestones inside, and only some of the sets."""
    model = small_model("bert", "mlm")
    for name in [*STAGES, "."]:
        torch.nn.init.normal_(model.cls.predictions.bias)
        save(tmp_path / "theirs" / name, model)
    for name in ("full_eval/blimp_filtered", "fast_eval/blimp_fast", "full_eval/aoa"):
        shutil.copytree(data / name, tmp_path / "some" / name)
    write_glue(tmp_path / "some/glue_filtered", ["rte"])
    return ["model_path=theirs", "eval_data=some", "finetune.epochs=1"]


def test_an_absent_set_is_named_and_gets_no_score_and_a_short_one_stays_out_of_the_file(foreign, tmp_path, monkeypatch):
    whole = {"blimp_filtered": rules.SETS["blimp_filtered"]._replace(subtasks=2, rows=8)}
    for module in (sets, entry):
        monkeypatch.setattr(module, "SETS", rules.SETS | whole)
    monkeypatch.setitem(GLUE, "rte", GLUE["rte"]._replace(valid_rows=10))
    output = call("babylm.submit", *foreign, cwd=tmp_path).succeeded().output
    assert "lacks ewok_filtered: accept the terms at huggingface.co/datasets/ewok-core" in output
    assert "blimp_fast has 6 rows in 1 of 67 parts, and the official set 13,400" in output
    assert "overall lacks supplement, ewok, entity_tracking, comps, global_piqa, reading" in output
    folder = tmp_path / "outputs/submit/theirs/mlm"
    assert read(folder / "scores.json").keys() == {
        "blimp",
        "aoa",
        "rte",
        "glue",
        "nlp_average",
        "human_average",
        "overall",
    }
    upload = read(folder / "all_full_preds_and_fast_scores_mlm.json")
    assert upload["blimp"] and list(upload["glue"]) == ["rte"]
    assert upload["ewok"] is upload["aoa"] is upload["fast_eval_results"]["blimp"][0] is None


@pytest.mark.slow
def test_after_a_kill_two_processes_finish_the_rest_with_the_results_of_one(foreign, tmp_path):
    call("babylm.submit", *foreign, "keep_short=true", "output_dir=one", cwd=tmp_path).succeeded()
    command = [*foreign, "keep_short=true", "output_dir=two"]
    running = Running("babylm.submit", *command, "finetune.epochs=100000", cwd=tmp_path)
    while running.process.is_alive() and len(list(tmp_path.glob("two/work/[!.]*"))) < 4:
        time.sleep(0.01)
    os.killpg(running.process.pid, signal.SIGKILL)
    assert running.wait().status == -signal.SIGKILL
    shutil.rmtree(next(tmp_path.glob("two/work/[!.]*")))  # so that two are left, however late the kill came
    output = Running("babylm.submit", *command, "devices=[cpu,cpu]", cwd=tmp_path).wait().succeeded().output
    assert "of 8 results are there already" in output and "cpu: rte" in output
    name = "all_full_preds_and_fast_scores_mlm.json"
    assert read(tmp_path / "two" / name) == read(tmp_path / "one" / name)


def test_a_milestone_that_does_not_load_is_refused_before_any_task(foreign, tmp_path):
    weights = tmp_path / "theirs/chck_3M/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    finished = call("babylm.submit", *foreign, cwd=tmp_path)
    finished.refused("the milestone chck_3M does not load")
    assert " took " not in finished.output


def test_check_fails_on_findings_and_other_results_are_not_overwritten(foreign, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tmp_path / "theirs/chck_2M")
    finished = call("babylm.submit", *foreign, "check=true", cwd=tmp_path)
    finished.refused("not complete")
    assert "the milestones chck_2M are missing" in finished.output and not (tmp_path / "outputs").exists()
    (tmp_path / "scores.json").write_text("{}")
    for folder, words in [(".", "holds the results of another"), ("theirs/out", "gets published")]:
        with pytest.raises(UserError, match=words):
            submit(load_config("submit", [*foreign, f"output_dir={folder}"]))


@pytest.mark.parametrize(
    "track, corpus, seen, words",
    [
        ("strict_small", 10_000_000, 100_000_000, None),
        ("strict_small", 10_000_001, 100_000_000, "the corpus has 10,000,001 words"),
        ("strict_small", 10_000_000, 100_000_001, "the model saw 100,000,001 words"),
        ("strict_small", 1_000_000, 100_000_000, "100.0 times"),
        ("strict", 100_000_000, 199_000_000, None),
        ("strict", 100_000_000, 300_000_000, "the milestones chck_200M, chck_300M are missing"),
    ],
)
def test_the_rules_hold_to_the_word(track, corpus, seen, words):
    names = [f"chck_{n}M" for n in (*range(1, 10), *range(10, 101, 10))]
    found = list(breaches(track, {}, {"corpus_words": corpus, "words_seen": seen}, names))
    assert [words in finding for finding in found] == [True] * bool(words)


def test_a_run_is_held_to_strict_small_unless_it_set_out_for_strict():
    assert choose_track(None, {"choices": {"data": "demo"}}, ["chck_200M"]) == "strict_small"
    assert choose_track(None, {"choices": {"data": "strict"}}, []) == choose_track(None, {}, ["chck_200M"]) == "strict"
    assert choose_track("strict-small", {}, ["chck_200M"]) == "strict_small"
    assert [len(track.milestones) for track in rules.TRACKS.values()] == [19, 28, 28]


def test_the_real_sets_have_the_counts_that_are_held_for_official(real_data, tmp_path):
    found = sets.load_sets(
        [str(real_data / "eval" / name) for name in ("fast", "reading", "aoa")], tmp_path, None, None
    )
    assert found.tasks.keys() == {"blimp_fast", "supplement_fast", "entity_tracking_fast", "reading", "aoa"}
    assert found.short == {}


def test_no_baseline_of_other_items_stands_beside_entity_tracking_and_the_address_is_given(submitted):
    assert "21.07" not in submitted[2] and "65.08" in submitted[2]
    assert "huggingface.co/spaces/BabyLM-community/BabyLM-Leaderboard-2026" in submitted[2]


def test_the_advice_on_absent_sets_has_every_step_of_the_challenges_readme():
    advice = " ".join(sets.Sets({}, [], []).findings(keep_short=False))
    steps = ["strict/", "scripts.download_evals", "punkt_tab", "-m evaluation_pipeline.ewok.dl_and_filter"]
    assert all(step in advice for step in [*steps, "global_piqa/dl.py", "fast_eval/ewok_fast.zip"])
