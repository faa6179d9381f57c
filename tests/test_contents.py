"""Code, other models and test items are known by their content."""

import importlib
import shutil
import sys
import uuid

import pytest
from safetensors.torch import load_file, save_file

from babylm import load_config
from babylm.errors import UserError
from babylm.hf.code_identity import code_fingerprint
from babylm.report import report
from tests.commands import call, run
from tests.evaluation.support import PAIRS, write_pairs
from tests.lab import read_summary

NETWORK = """
from torch import nn

from {helper} import scale

class Net(nn.Module):
    def __init__(self, vocab_size: int):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocab_size, 8), nn.Linear(8, vocab_size)

    def forward(self, input_ids):
        return self.head(scale(self.embedding(input_ids)))
"""
HELPER = "FACTOR = 1.0\ndef scale(x):\n    return FACTOR * x\ndef other():\n    return 1\n"


@pytest.fixture
def code(tmp_path, monkeypatch):
    """Writes a network and its helper, as a new process would find them, and gives the network's path."""
    names = [f"{stem}_{uuid.uuid4().hex}" for stem in ("network", "helper")]
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        for name, text in zip(names, (NETWORK.format(helper=names[1]), HELPER), strict=True):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new) if old else text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        importlib.import_module(names[0])
        return f"{names[0]}.Net"

    return write


def labels(folder):
    return {
        s.label: sorted(run.seed for run in s.runs) for s in report(load_config("report", [f"runs={folder}"])).settings
    }


@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("1.0", "4.0", True),
        ("FACTOR * x", "FACTOR + x", True),
        ("nn.Linear(8, vocab_size)", "nn.Linear(8, vocab_size, False)", True),
        ("def other():\n    return 1", "def other():\n    global FACTOR\n    FACTOR = 2\nother()", True),
        ("return 1", "return 2", False),
        (
            "class Net(nn.Module):",
            'import os\nclass Spare: pass\n\n# Mine.\nclass Net(nn.Module):\n    """Mine."""',
            False,
        ),
        ("self.head(scale(", "self.head(\n            scale( ", False),
    ],
)
def test_a_fingerprint_follows_the_code_that_runs_and_nothing_else(code, old, new, counts):
    before = code_fingerprint(code())
    assert (code_fingerprint(code(old, new)) != before) == counts


def test_a_file_that_is_edited_after_its_import_keeps_the_fingerprint_of_what_runs(code, tmp_path):
    before = code_fingerprint(path := code())
    for file in tmp_path.glob("helper*.py"):
        file.write_text(HELPER.replace("1.0", "4.0"))
    assert code_fingerprint(path) == before


def test_a_scripts_constants_count_but_not_what_its_classes_log(tmp_path):
    script = "from babylm.hf.code_identity import code_fingerprint\nRATE, LOG = 1, []\n"
    script += "def f():\n    LOG.append(RATE)\n"
    script += "for step in ('', 'f()', 'RATE = 2'):\n    exec(step)\n    print(code_fingerprint('__main__.f'))\n"
    (tmp_path / "script.py").write_text(script)
    first, logged, edited = run("script", cwd=tmp_path).succeeded().stdout.split()
    assert first == logged != edited


def test_a_run_neither_continues_nor_is_finished_under_other_code_and_the_report_tells_them_apart(lab, code, tmp_path):
    def train(seed, *more):
        given = [s for s in lab.settings("objective=clm", "trainer.max_steps=2") if not s.startswith("model.")]
        own = ["model=own", f"model._target_={path}", f"seed={seed}", f"run_dir=runs/{seed}"]
        return call("babylm.train", *given, *own, *more, cwd=tmp_path)

    path = code()
    train(1).succeeded()
    train(2, "+trainer.max_time={seconds:0}").succeeded()
    code("class Net", "# A comment.\nclass Net")
    assert "finished already" in train(1).succeeded().stdout
    code("1.0", "4.0")
    for seed in (1, 2):
        train(seed).refused("other code", path)
    train(3).succeeded()
    found = labels(tmp_path / "runs")
    assert sorted(found.values()) == [["1"], ["3"]] and all(f"{path} (content" in label for label in found)


@pytest.mark.parametrize("key", ["init_from", "distill.teachers"])
def test_a_retrained_parent_or_teacher_is_another_setting(lab, tmp_path, key):
    def train(folder, *more):
        return lab.whole(tmp_path / folder, "objective=clm", "trainer.max_steps=2", *more)

    train("other")
    train("runs/1", f"{key}={tmp_path / 'other'}", "seed=1")
    shutil.rmtree(tmp_path / "other")
    train("other", "optimizer.lr=0.001")
    with pytest.raises(UserError, match="other code or weights"):
        train("runs/1", f"{key}={tmp_path / 'other'}", "seed=1")
    train("runs/2", f"{key}={tmp_path / 'other'}", "seed=2")
    assert sorted(labels(tmp_path / "runs").values()) == [["1"], ["2"]]


def test_a_parent_for_each_seed_is_one_setting_only_if_the_parents_are(lab, tmp_path):
    for seed, rate in [(1, 0.02), (2, 0.02), (3, 0.001)]:
        usual = ["objective=clm", "trainer.max_steps=1", f"seed={seed}"]
        lab.whole(tmp_path / f"seed-{seed}", *usual, f"optimizer.lr={rate}")
        lab.whole(tmp_path / f"runs/{seed}", *usual, f"init_from={tmp_path}/seed-{seed}")
    assert sorted(labels(tmp_path / "runs").values()) == [["1", "2"], ["3"]]


def test_a_curriculum_follows_its_scorers_weights_when_they_change_in_place(lab, tmp_path):
    scorer = lab.whole(tmp_path / "scorer", "objective=clm", "trainer.max_steps=1").run_dir

    def digest(*more):
        return lab.data("curriculum=model", f"curriculum.model_path={scorer}", *more).ranking.digest

    before, file = digest(), scorer / "model/model.safetensors"
    save_file({name: 3 * weight for name, weight in load_file(file).items()}, file, {"format": "pt"})
    assert before != digest() == digest(f"cache_dir={tmp_path / 'fresh'}")


def test_a_finished_run_is_not_taken_for_one_on_edited_items_or_documents(lab, tmp_path):
    pairs, text = write_pairs(tmp_path / "pairs.jsonl"), tmp_path / "text.txt"
    text.write_text("\n".join(lab.lines[:200]))
    settings = [f"run_dir={tmp_path / 'run'}", "trainer.max_steps=1", f"eval_data={pairs}", f"data.train={text}"]
    settings += ["packing=documents", "packing.blank_lines=true"]
    lab.call(*settings).succeeded()
    write_pairs(pairs, [pair[::-1] for pair in PAIRS])
    lab.call(*settings).refused("the items of pairs have changed")
    write_pairs(pairs)
    assert "finished already" in lab.call(*settings).succeeded().stdout
    text.write_text("\n\n".join(lab.lines[:200]))
    lab.call(*settings).refused("data has changed")


def test_an_edited_corpus_is_noticed_also_where_each_seed_draws_its_own_sample(lab, tmp_path):
    for seed in (1, 2, 3):
        (tmp_path / "text.txt").write_text("\n".join(lab.lines[: 200 + 50 * (seed == 3)]))
        sample = [f"data.train={tmp_path / 'text.txt'}", "data.max_words=500", f"data.sample_seed={seed}"]
        lab.whole(tmp_path / f"runs/{seed}", *sample, f"seed={seed}", "trainer.max_steps=1")
    assert sorted(labels(tmp_path / "runs").values()) == [["1", "2"], ["3"]]


def test_a_users_option_wins_over_ours_of_the_same_name(lab, tmp_path):
    (folder := tmp_path / "conf/optimizer").mkdir(parents=True)
    (folder / "lamb.yaml").write_text("_target_: babylm.training.optimizers.adamw.AdamW\nlr: 0.125\n")
    assert load_config("train", ["optimizer=lamb"], folder.parent).optimizer.lr == 0.125
    settings = lab.settings("optimizer=lamb", "trainer.max_steps=1", "run_dir=run", "schedule.shape=flat")
    call("babylm.train", "--config-dir", "conf", *settings, cwd=tmp_path).succeeded()
    assert read_summary(tmp_path / "run")["train/lr"] == 0.125
    with pytest.raises(UserError, match=r"hides .*lamb\.yaml"):
        load_config("train", ["optimizer=lamb", f"hydra.searchpath=[file://{folder.parent}]"])
