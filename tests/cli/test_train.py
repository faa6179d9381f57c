import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import commands
from tests.lab import column, options, read_metrics, read_summary

ROOT = Path(__file__).parents[2]


def run_demo(tmp_path, *settings):
    """As a new user, without a cache or an account. Returns the scores and the summary."""
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "WANDB_MODE": "", "WANDB_API_KEY": "", "HOME": str(tmp_path)}
    result = commands.run("babylm.train", *settings, cwd=tmp_path, env=env).succeeded()
    (folder,) = (tmp_path / "outputs").iterdir()
    scores, summary = column(read_metrics(folder), "eval/demo"), read_summary(folder)
    assert {path.name for path in folder.iterdir() if not path.name.startswith(".")} == {
        *("config.yaml", "metrics.jsonl", "summary.json", "report.html"),
        *("checkpoints", "model", "evaluation", "scores", "wandb"),
    }
    assert result.stderr == "" and re.search(rf"eval/demo +{scores[0]:.1f}% +{scores[-1]:.1f}%", result.stdout)
    assert summary["versions"]["torch"] and summary["data_fingerprint"] and "git_commit" in summary
    return scores, summary


@pytest.mark.slow
def test_the_demo_learns_its_minimal_pairs_and_leaves_a_whole_run_folder(tmp_path):
    scores, summary = run_demo(tmp_path, "masking=amlm", "objective=gpt_bert")
    assert 40 < scores[0] < 60 and scores[-1] >= 90 and summary["amlm/updates"] >= 4


def test_a_few_steps_of_the_demo_leave_a_whole_run_folder(tmp_path):
    _, summary = run_demo(tmp_path, "objective=clm", "model.layers=1", "model.width=16", "trainer.max_steps=4")
    assert summary["steps"] == 4


@pytest.mark.parametrize(
    "setting, words",
    [
        ("data.train=absent.txt", ["absent.txt"]),
        ("data.train={}/empty.txt", ["empty.txt", "empty"]),
        ("data.train={}/binary.txt", ["binary.txt", "binary"]),
        ("data.train={}/short.txt", ["too little text"]),
        ("masking.mask_rato=0.2", ["masking.mask_rato", "Did you mean masking.mask_ratio?"]),
        ("masking.amlm_lambda=0.2", ["masking.amlm_lambda", "another option"]),
        ("+trainer.max_stepz=3", ["trainer.max_stepz"]),
        ("trainer.profiler=simple", ["+trainer.profiler="]),
        ("+trainer.profiler=simpel", ["trainer.profiler", "simple"]),
        ("+trainer.accumulate_grad_batches=4", ["trainer.accumulate_grad_batches", "data.micro_batch_size"]),
        ("+trainer.val_check_interval=5", ["validation.every_steps"]),
        ("+trainer.limit_val_batches=0", ["validation.max_tokens"]),
        ("+trainer.limit_train_batches=5", ["trainer.max_steps"]),
        ("+trainer.enable_checkpointing=false", ["checkpoint.every_steps"]),
        ("+trainer.default_root_dir=elsewhere", ["run_dir"]),
        ("+trainer.strategy=fsdp", ["trainer.strategy=fsdp", "trainer.devices"]),
        ("+trainer.max_time=soon", ["trainer.max_time=soon", "DD:HH:MM:SS"]),
        ("optimized_metric=valid/bpb", ["optimized_metric=valid/bpb", "valid/bits_per_byte"]),
        ("+callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping", ["callbacks.stop", "monitor"]),
        ("+callbacks.odd._target_=pathlib.Path", ["not a lightning.Callback"]),
        ("--optimizer.lr=0.01", ["Leave out the dashes", "args_no_hyphens"]),
        ("masking=amlmm", ["masking=amlmm", "amlm_soft"]),
        ("masking.mask_ratio=1.5", ["masking.mask_ratio=1.5"]),
        ("optimizer.lr=fast", ["optimizer.lr=fast", "number"]),
        ("data.batch_size=0", ["data.batch_size=0"]),
        ("data.train=a=b,c d.txt", ["data.train", "quote"]),
        ("model=gpt2", ["objective=gpt_bert needs", "model=gpt2 fits objective=clm|mtp"]),
        ("evaluation.backend=mlm", ["evaluation.backend=mlm", "causal or mntp"]),
        ("eval_data={}/nowhere", ["nowhere"]),
    ],
)
def test_a_mistake_is_one_line_before_any_training(lab, tmp_path, setting, words):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "binary.txt").write_bytes(bytes(range(256)) * 20)
    (tmp_path / "short.txt").write_text("Too few words.\nFar too few.\n")
    result = lab.call(setting.format(tmp_path), f"run_dir={tmp_path / 'run'}", f"cache_dir={tmp_path / 'cache'}")
    result.refused(*words)
    assert len(result.stderr.splitlines()) == 1 and not (tmp_path / "run").exists()
    assert "Training BPE" not in result.stdout or "short.txt" in setting


def test_two_jobs_on_an_empty_cache_build_it_once_and_a_third_with_another_masking_not_at_all(lab, tmp_path):
    settings = ["tokenizer=morfessor_bpe", f"cache_dir={tmp_path / 'cache'}"]
    jobs = [lab.start(*settings, f"run_dir={tmp_path / name}") for name in "ab"]
    output = "".join(job.wait().succeeded().stdout for job in jobs)
    stages = ["Training Morfessor", "Training BPE", "Encoding the training text"]
    assert [output.count(stage) for stage in stages] == [1, 1, 1]
    assert column(read_metrics(tmp_path / "a"), "train/loss") == column(read_metrics(tmp_path / "b"), "train/loss")
    third = lab.call(*settings, "masking=span", "seed=3", f"run_dir={tmp_path / 'c'}").succeeded()
    assert not any(stage in third.output for stage in stages)


def test_the_stored_config_repeats_the_run_and_the_next_command_works_for_an_awkward_path(lab, tmp_path):
    first, again = tmp_path / "a=b, é [red]", tmp_path / "again"
    result = lab.call("masking=span", "seed=4", f"eval_data={lab.pairs}", f"run_dir='{first}'").succeeded()
    repeat = ["--config-dir", first, "--config-name", "config", f"run_dir={again}"]
    commands.call("babylm.train", *repeat, cwd=tmp_path).succeeded()
    assert column(read_metrics(again), "train/loss") == column(read_metrics(first), "train/loss")
    _, _, module, *arguments = shlex.split(result.stdout.partition("Next:")[2])
    commands.call(module, *arguments, cwd=tmp_path).succeeded()
    assert (tmp_path / "my-model/model.safetensors").read_bytes() == (first / "model/model.safetensors").read_bytes()


def test_files_of_the_user_are_not_overwritten_by_a_run(lab, tmp_path):
    (tmp_path / "model").mkdir()
    lab.call(f"run_dir={tmp_path}").refused("model", "in the way")


@pytest.mark.parametrize(
    "text",
    [
        " ".join(f"word{n % 97} and" for n in range(3000)),
        "我们今天去公园玩了很久然后回家吃饭" * 900,
        "a <mask> b </s> <script> [red]{x} =cmd()\n" * 200,
    ],
    ids=["one line", "Chinese", "markup"],
)
def test_odd_corpora_train_without_validation_text(lab, tmp_path, text):
    (tmp_path / "odd.txt").write_text(text, encoding="utf-8")
    settings = [f"data.train={tmp_path / 'odd.txt'}", "data.valid=null", "tokenizer=morfessor_bpe", "data.batch_size=2"]
    module, rows = lab.fit(tmp_path / "run", *settings, "tokenizer.vocab_size=280")
    assert np.isfinite(column(rows, "train/loss")).all() and module.data.prepared.train.tokens.min() > 4


@pytest.mark.parametrize("recipe", options("experiment"))
def test_each_recipe_names_its_source_trains_and_keeps_the_limits_of_its_track(lab, tmp_path, recipe):
    assert re.search(r"# Source.*\n(#.*\n)*", (ROOT / f"conf/experiment/{recipe}.yaml").read_text())
    settings = [f"experiment={recipe}", "data.seq_len_schedule=[[8,0.5]]", "data.batch_size=16"]
    if recipe == "multilingual":
        for language, start in (("eng", 0), ("nld", 200), ("zho", 400)):
            (tmp_path / f"{language}.txt").write_text("\n".join(lab.lines[start : start + 200]))
        settings += [f"data.train={tmp_path}/*.txt", "data.valid=null", "data.valid_share=0.1", "data.max_words=2000"]
    module, rows = lab.fit(tmp_path, *settings)
    if recipe in ("cpu_speedrun", "laptop"):  # they are of no track, and causal
        assert rows[-1]["valid/bits_per_byte"] < read_metrics(tmp_path)[0]["valid/bits_per_byte"]
        return
    corpus = 100_000_000 if recipe in ("strict", "multilingual") else 10_000_000
    assert (module.data.budget.max_corpus_words, module.data.budget.max_words_seen) == (corpus, 10 * corpus)
    assert rows[-1]["valid/masked_loss"] < read_metrics(tmp_path)[0]["valid/masked_loss"]


@pytest.mark.parametrize(
    "module",
    ["train", "prepare", "counts", "evaluate", "export", "report", "curate", "speech.train", "speech.transcribe"],
)
def test_help_imports_nothing_heavy_and_leaves_no_files(module, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", f"babylm.{module}", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "== Settings ==" in done.stdout and not list(tmp_path.iterdir())
    assert f"python -m babylm.{module} " in "".join(done.stdout.splitlines(keepends=True)[:4])
    assert not re.search(r"\| +(torch|transformers|lightning|pandas)$", done.stderr, re.MULTILINE)


def test_the_package_lists_its_commands_and_the_script_runs_them_with_the_users_files(tmp_path):
    listed = commands.call("babylm.__main__", cwd=tmp_path).succeeded().stdout
    assert all(f"\n  {name} " in listed for name in ("train", "prepare", "report", "speech.transcribe"))
    commands.call("babylm.__main__", "trian", cwd=tmp_path).refused("trian", "train")
    (tmp_path / "mine.py").write_text("raise ImportError('mine was found')")
    command = [Path(sys.executable).with_name("babylm"), "curate", "+filters.mine._target_=mine.Filter"]
    required = ["dataset_pq_path=a", "model_dir=b", "export_dir=c"]
    done = subprocess.run([*command, *required], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("babylm ") and "mine was found" in done.stderr


def test_showing_the_config_prints_nothing_else(tmp_path):
    shown = commands.call("babylm.train", "--cfg", "job", "--resolve", cwd=tmp_path).succeeded().stdout
    assert shown.startswith("seed: 0\n")


@pytest.mark.slow
def test_a_wheel_trains_in_any_folder(lab, tmp_path):
    pip = [sys.executable, "-m", "pip", "-q"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "install", *offline, "--target", tmp_path / "site", ROOT], check=True)
    script = "import babylm.train as train, babylm.cli.command as command; print(command.CONF); train.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *lab.settings("run_dir=run")],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site/babylm/conf")) and read_summary(tmp_path / "run")["steps"] == 8


@pytest.mark.parametrize("backend", ["mntp", "causal"])
def test_a_run_scores_its_chosen_tasks_as_the_evaluate_command_scores_its_export(lab, tmp_path, backend):
    for task in ("blimp_fast", "supplement_fast"):
        shutil.copytree(lab.pairs, tmp_path / "tasks" / task)
    tasks, run = f"eval_data={tmp_path / 'tasks'}", tmp_path / "run"
    chosen = ["evaluation.tasks=[supplement]", *[f"evaluation.backend={backend}"] * (backend == "causal")]
    lab.call(tasks, *chosen, "ema_decay=0.9", f"run_dir={run}").succeeded()
    again = [f"model_path={run}", tasks, "tasks=[supplement]", f"backend={backend}", "output_dir=again"]
    commands.call("babylm.evaluate", *again, cwd=tmp_path).succeeded()
    during, after = ((folder / "items.jsonl").read_text() for folder in (run / "evaluation", tmp_path / "again"))
    assert during == after and [key for key in read_summary(run) if key.startswith("eval/")] == ["eval/supplement"]


def test_help_lists_the_options_of_each_group_and_the_settings_of_those_chosen(tmp_path):
    plain, adaptive = (commands.call("babylm.train", "--help", *more, cwd=tmp_path) for more in ([], ["masking=amlm"]))
    assert "\npacking: concat, documents, sentence\n" in plain.succeeded().stdout
    assert "amlm_lambda: 0.2" in adaptive.succeeded().stdout and "amlm_lambda" not in plain.stdout
