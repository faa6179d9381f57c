"""The flat schedule, the mean over a run's last steps, and the forecast of its end."""

import re
import time

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from safetensors.torch import load_file

from babylm import UserError
from tests.lab import column, read_metrics, two_ranks, without_speed

SETTINGS = (
    "model=rotary_tiny",
    "optimizer=normuon",
    "tail_average=0.5",
    "objective.mix=rows",
    "objective.mntp_ratio=1",
)
KEY = "model.network.blocks.0.attention.query.weight"


def exported(folder):
    return load_file(folder / "model/model.safetensors")


@pytest.mark.parametrize("warmup, cooldown, final", [(0, 0.4, 0), (0.2, 0.6, 0.05)])
def test_the_flat_schedule_follows_its_formula(lab, tmp_path, warmup, cooldown, final):
    shape = [f"schedule.warmup={warmup}", f"schedule.cooldown={cooldown}", f"schedule.final_ratio={final}"]
    _, rows = lab.fit(tmp_path, "schedule.shape=flat", *shape, "trainer.max_steps=10", "optimizer.lr=0.01")
    rising = [(n + 1) / 10 / warmup if warmup else 1 for n in range(10)]
    expected = [0.01 * min(1, rising[n], final + (1 - final) * (1 - n / 10) / cooldown) for n in range(10)]
    assert column(rows, "train/lr") == pytest.approx(expected)


@pytest.mark.slow
def test_the_export_is_the_mean_of_the_tail_also_after_a_pause_in_it_and_on_two_ranks(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("babylm.training.callbacks.exporting._MILLION", 100)
    seen = []
    watch = LambdaCallback(
        on_train_batch_end=lambda _, m, *__: seen.append(m.model.pretrained.state_dict()[KEY].clone())
    )
    lab.whole(tmp_path / "whole", *SETTINGS, callbacks=[watch])
    torch.testing.assert_close(exported(tmp_path / "whole")[KEY], torch.stack(seen[4:]).mean(dim=0))
    words = column(read_metrics(tmp_path / "whole")[1:], "words_seen")
    for hundreds in (1, 3):
        done = sum(count < 100 * hundreds for count in words) + 1
        milestone = load_file(tmp_path / f"whole/milestones/chck_{hundreds}M/model.safetensors")[KEY]
        assert (done > 5) == (hundreds == 3)
        torch.testing.assert_close(milestone, torch.stack(seen[min(4, done - 1) : done]).mean(dim=0))

    crash = LambdaCallback(on_train_batch_end=lambda trainer, *_: 1 / (trainer.global_step - 7))
    with pytest.raises(ZeroDivisionError):
        lab.whole(tmp_path / "paused", *SETTINGS, "checkpoint.every_steps=6", callbacks=[crash])
    lab.whole(tmp_path / "paused", *SETTINGS)
    torch.testing.assert_close(exported(tmp_path / "paused"), exported(tmp_path / "whole"), rtol=0, atol=0)

    for rank in two_ranks(lab, "srun", *SETTINGS, f"run_dir={tmp_path / 'two'}"):
        rank.succeeded()
    assert without_speed(tmp_path / "two") == [
        pytest.approx(row, abs=1e-3) for row in without_speed(tmp_path / "whole")
    ]


def test_two_kinds_of_average_are_refused(lab, tmp_path):
    with pytest.raises(UserError, match="alternatives"):
        lab.whole(tmp_path, "tail_average=0.2", "ema_decay=0.9")


def test_the_forecast_comes_early_and_is_the_steps_times_their_time(lab, tmp_path, monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    two_seconds = LambdaCallback(on_after_backward=lambda *_: clock.append(clock.pop() + 2))
    stop = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", trainer.global_step > 6)
    )
    lab.fit(tmp_path, "trainer.max_steps=300", callbacks=[two_seconds, stop])
    assert re.findall(r"training takes (.*) in all", capsys.readouterr().out) == ["10.0 min"]


@pytest.mark.parametrize("has_bfloat16, precision", [(True, "bf16-mixed"), (False, "32-true")])
def test_the_fastest_precision_follows_the_cpu_and_is_named(
    lab, tmp_path, monkeypatch, capsys, has_bfloat16, precision
):
    monkeypatch.setattr("babylm.training.placement.has_bfloat16", lambda: has_bfloat16)
    kinds = []

    def watch(_, module):
        module.model.pretrained.model.network.blocks[0].feed_forward.register_forward_hook(
            lambda *a: kinds.append(a[2].dtype)
        )

    lab.fit(tmp_path, "experiment=cpu_speedrun", callbacks=[LambdaCallback(on_fit_start=watch)])
    assert set(kinds) == {torch.bfloat16 if has_bfloat16 else torch.float32} and precision in capsys.readouterr().out
