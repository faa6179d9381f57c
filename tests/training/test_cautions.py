"""A run says so when a figure, a key or a device is not what it seems."""

import os
import shutil
import signal

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from babylm import UserError
from babylm.training.health import Guessing, doubts
from tests.lab import column, read_metrics


def said_everywhere(result, capsys, words):
    places = [
        capsys.readouterr().err,
        " ".join(result.summary["warnings"]),
        (result.run_dir / "report.html").read_text(),
    ]
    return [words in place for place in places]


@pytest.mark.parametrize("objective, rate, expected", [("mlm", 10, True), ("clm", 10, True), ("clm", 1e-9, False)])
def test_a_diverged_run_says_so_and_one_that_has_hardly_begun_does_not(
    lab, tmp_path, capsys, objective, rate, expected
):
    result = lab.whole(tmp_path, f"objective={objective}", "optimizer=adamw", f"optimizer.lr={rate}")
    assert said_everywhere(result, capsys, "has diverged") == [expected] * 3


@pytest.mark.parametrize(
    "curve, words",
    [
        ({0: 8.1, 500: 6.5}, "token frequencies"),
        ({100: 3.0, 500: 4.0}, "3.000 at step 100"),
        ({0: 8.1, 500: 4.0}, None),
    ],
)
def test_a_long_run_that_learns_nothing_or_unlearns_it_is_doubted(curve, words):
    found = list(doubts([{"step": s, "valid/loss": loss} for s, loss in curve.items()], {"valid/loss": Guessing(8, 6)}))
    assert [words in sentence for sentence in found] == [True] if words else found == []


def test_a_step_without_targets_has_no_loss_and_is_counted_through_a_pause(lab, tmp_path, capsys):
    settings = ["objective=mlm", "masking.mask_ratio=0.005", "masking.mask_ratio_end=0.005", "trainer.max_steps=12"]
    for _ in range(3):
        lab.whole(tmp_path, *settings, "+trainer.max_time=00:00:00:00")
    result, rows = lab.whole(tmp_path, *settings), read_metrics(tmp_path)[1:]
    empty = [row["mask/realised"] == 0 for row in rows]
    assert any(empty[:3]) and not all(empty) and ["train/loss" not in row for row in rows] == empty
    assert result.summary["steps_without_targets"] == sum(empty)
    assert result.summary.get("train/loss") == rows[-1].get("train/loss")
    assert all(said_everywhere(result, capsys, f"{sum(empty)} of 12 steps had no target"))


@pytest.mark.parametrize("key, meant", [("lr", "optimizer.lr"), ("validation.every", "validation.every_steps")])
def test_a_key_that_nothing_reads_is_refused(lab, tmp_path, key, meant):
    with pytest.raises(UserError, match=f"{key} is not a setting: nothing reads it. Did you mean {meant}"):
        lab.whole(tmp_path, f"+{key}=1")
    assert not (tmp_path / "config.yaml").exists()


def test_a_key_that_another_refers_to_is_read(lab, tmp_path):
    lab.whole(tmp_path, "+rate=0.0123", "optimizer.lr=${rate}", "objective=clm")
    assert "lr: 0.0123" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize("section", "data budget checkpoint evaluation schedule logger masking model packing".split())  # noqa: SIM905
def test_an_unknown_key_of_a_built_part_is_refused(lab, tmp_path, section):
    with pytest.raises(UserError, match=f"{section}.odd is not a setting"):
        lab.whole(tmp_path, f"+{section}.odd=1")


def test_a_finished_run_says_when_its_text_has_changed_or_gone(lab, tmp_path, capsys):
    text = shutil.copy(lab.train, tmp_path / "text.txt")
    summary = lab.whole(tmp_path / "run", f"data.train={text}").summary
    text.write_text("\n".join(lab.lines[:200]))
    with pytest.raises(UserError, match="has changed since"):
        lab.whole(tmp_path / "run", f"data.train={text}")
    text.unlink()
    assert lab.whole(tmp_path / "run", f"data.train={text}").summary == summary
    assert "cannot be told" in capsys.readouterr().err


def test_a_folder_that_cannot_be_made_is_refused_before_preparing(lab, tmp_path):
    with pytest.raises(UserError, match=r"run_dir=.* is a file"):
        lab.whole(lab.train / "run", f"cache_dir={tmp_path / 'cache'}")
    assert not (tmp_path / "cache").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU has to be unusable")
@pytest.mark.parametrize("claims_to_be_available", [False, True])
def test_an_unusable_gpu_gives_a_warning_and_a_run_on_the_cpu(monkeypatch, capsys, claims_to_be_available):
    from babylm.training.placement import place

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: claims_to_be_available)
    assert place()["accelerator"] == "cpu" and "cannot be used" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"trainer\.accelerator=cuda"):
        place("cuda")


def test_a_failed_compile_gives_a_warning_and_the_same_losses(lab, tmp_path, capsys):
    def broken(graph, inputs):
        raise OSError("no C++ compiler")

    _, plain = lab.fit(tmp_path / "plain", "model.dropout=0")
    with pytest.MonkeyPatch.context() as patch:
        compile = torch.compile
        patch.setattr(torch, "compile", lambda function, **options: compile(function, backend=broken))
        _, rows = lab.fit(tmp_path / "compiled", "model.dropout=0", "trainer.compile=true")
    assert capsys.readouterr().err.count("goes on uncompiled") == 1
    assert column(rows, "train/loss") == pytest.approx(column(plain, "train/loss"), abs=1e-4)


def test_each_job_of_a_process_is_compiled_afresh(lab, tmp_path):
    graphs = []
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph.forward):
        for job in "ab":
            lab.fit(tmp_path / job, "trainer.compile=true", "trainer.max_steps=1")
    assert len(graphs) == 4  # each has a layer, and the head with the loss


def test_a_run_under_nohup_outlives_its_terminal(lab, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        hang_up = LambdaCallback(on_train_batch_end=lambda *_: os.kill(os.getpid(), signal.SIGHUP))
        assert lab.fit(tmp_path, callbacks=[hang_up])[1][-1]["step"] == 8
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_signal_during_the_first_validation_is_not_lost(lab, tmp_path):
    stop = LambdaCallback(on_validation_batch_end=lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        lab.whole(tmp_path, callbacks=[stop])
    assert (tmp_path / "checkpoints/last.ckpt").exists()
