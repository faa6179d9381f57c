import shutil

import pytest

from babylm.reporting.comparison import compare
from babylm.reporting.sweep_report import write_sweep_report
from tests.reporting.simulated import save, save_items, simulated


def grouped(runs, **options):
    return {setting.label: [run.seed for run in setting.runs] for setting in compare(runs, **options).settings}


def text(content):
    return {"text_fingerprint": content}


def speech(content):
    return {"task": "speech", "text_fingerprint": None, "data_fingerprint": content}


@pytest.mark.parametrize(
    ("key", "summary"),
    [
        ("data.train", text),
        ("data.valid", lambda content: text(f"both {content}") | {"valid_fingerprint": content}),
        ("tokenizer.path", lambda content: {"tokenizer_fingerprint": content}),
        ("tokenizer.morfessor_model_path", lambda content: {"tokenizer_fingerprint": content}),
        ("eval_data", lambda content: {"evaluation": {"demo": {"fingerprint": content}}}),
        ("data.train", speech),
        ("data.parallel_text_data", speech),
        ("data.valid", lambda content: speech("train") | {"valid_fingerprint": content}),
    ],
)
def test_settings_follow_the_content_and_not_the_path(key, summary):
    read = [("here", "old"), ("here", "new"), ("there", "old"), ("here", "new")]
    runs = [simulated(seed, summary(content), {key: path}) for seed, (path, content) in enumerate(read, 1)]
    (changed, seeds), moved = grouped(runs).items()
    assert changed.startswith(f"{key}=here (content ") and " " not in changed.partition("content ")[2]
    assert (seeds, moved) == (["2", "4"], (f"{key}=there", ["1", "3"]))


def test_a_changed_text_with_the_same_seed_is_no_repeat_and_its_label_has_its_size():
    runs = [simulated(1, text(c) | {"corpus_words": n}, {"data.train": ["a", "b"]}) for c, n in [("x", 9), ("y", 1200)]]
    assert set(grouped(runs)) == {"data.train=[a,b] (9 words, content x)", "data.train=[a,b] (1,200 words, content y)"}


def test_samples_of_one_corpus_are_not_taken_for_changed_files():
    runs = [
        simulated(seed, text(f"{words} {seed}"), {"data.train": "a", "data.max_words": words, "data.sample_seed": seed})
        for words in (10, 20)
        for seed in (1, 2)
    ]
    assert grouped(runs) == {"data.max_words=10": ["1", "2"], "data.max_words=20": ["1", "2"]}


def test_the_users_corpus_is_never_labelled_as_the_demo_and_any_of_its_paths_names_the_baseline():
    runs = [
        simulated(seed, text(content), {"choices.data": "demo", "data.name": "demo", "data.train": path})
        for seed, path, content in [(1, None, "demo"), (1, "a.txt", "own"), (2, "copy.txt", "own")]
    ]
    found = grouped(runs, baseline=["data.train=copy.txt"])
    assert list(found.items()) == [("data.train=a.txt", ["1", "2"]), ("data.train=<demo>", ["1"])]


def test_a_run_from_before_a_key_existed_has_its_default():
    later = [simulated(2, config={"masking.added": None}), simulated(1, config={"masking.added": 3})]
    assert grouped([simulated(1), *later]) == {"masking.added=3": ["1"], "masking.added=null": ["1", "2"]}


def test_copies_of_a_task_are_one_metric_whatever_their_folders_are_called(tmp_path):
    for task, rate, score in [("mine", 1, 0), ("copy", 2, 100)]:
        summary = {f"eval/{task}": score, "evaluation": {task: {"fingerprint": "same"}}}
        run = simulated(1, summary, {"optimizer.lr": rate, "eval_data": task})
        save_items(save(tmp_path, run) / run.name, [score / 100], task=task)
    comparison = write_sweep_report([tmp_path])
    assert [(r.metric, r.setting.label) for r in comparison.results] == [
        ("eval/mine", f"optimizer.lr={n}") for n in "12"
    ]
    assert comparison.results[1].difference.estimate.value == 100
    assert not comparison.warnings and (tmp_path / "items.csv").exists()


def test_speech_runs_with_other_validation_sets_are_not_compared():
    runs = [simulated(1, speech("train") | {"valid/wer": 9}, {"data.valid": path}) for path in "ab"]
    assert compare(runs).results[1].verdict == "not compared: different validation text"


def test_real_runs_on_copies_of_their_text_are_seeds_of_one_setting(lab, tmp_path):
    shutil.copy(lab.train, tmp_path / "copy.txt")
    shutil.copy(lab.valid, tmp_path / "dev.txt")
    moved = [f"data.train={tmp_path / 'copy.txt'}", f"data.valid={tmp_path / 'dev.txt'}"]
    lab.whole(tmp_path / "1", "trainer.max_steps=1", "seed=1")
    lab.whole(tmp_path / "2", "trainer.max_steps=1", "seed=2", *moved)
    (tmp_path / "dev.txt").write_text("\n".join(lab.lines[300:400]))
    lab.whole(tmp_path / "3", "trainer.max_steps=1", "seed=3", *moved)
    settings = write_sweep_report([tmp_path], baseline=["1"]).settings
    assert [[run.seed for run in setting.runs] for setting in settings] == [["1", "2"], ["3"]]


def test_a_run_that_is_told_where_lines_end_is_not_compared_in_validation_with_one_that_is_not():
    runs = [simulated(1, {"valid/bits_per_byte": 2}, {"packing.line_starts": told}) for told in (False, True)]
    verdicts = [result.verdict for result in compare(runs).results if result.metric == "valid/bits_per_byte"]
    assert verdicts[1] == "not compared: only one is told where lines end"
