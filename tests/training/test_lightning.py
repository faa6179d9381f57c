"""What users of Lightning expect of a Trainer, its callbacks and its loggers."""

import logging
import warnings

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from babylm import UserError, load_config
from babylm.export import export
from babylm.training.tracking import Tracker
from tests.lab import column, read_last, read_metrics, without_speed

# No gain is as large as this, so patience runs out at the third validation.
IMPATIENT = (
    *("callbacks=early_stopping", "callbacks.early_stopping.min_delta=100", "callbacks.early_stopping.patience=2"),
    *("validation.every_steps=3", "trainer.max_steps=40"),
)


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


def test_a_run_that_stops_early_is_finished_exported_and_scored(lab, tmp_path):
    result = lab.whole(tmp_path, *IMPATIENT, "objective=clm", f"eval_data={lab.pairs}")
    assert result.finished and result.summary["steps"] == read_last(tmp_path)["global_step"] == 9
    assert result.summary["stopped_early"] and (tmp_path / "model/model.safetensors").exists()
    last = read_metrics(tmp_path)[-1]
    assert all(result.summary[name] == last[name] for name in ("train/loss", "valid/bits_per_byte", "eval/pairs"))


def test_early_stopping_keeps_its_patience_and_its_verdict_through_crashes(lab, tmp_path):
    settings = (*IMPATIENT, "checkpoint.every_steps=3")
    at_step_7 = LambdaCallback(on_train_batch_end=lambda trainer, *_: trainer.global_step == 7 and crash())
    for callback in (at_step_7, LambdaCallback(on_fit_end=crash)):
        with pytest.raises(Crash):
            lab.whole(tmp_path / "run", *settings, callbacks=[callback])
    assert lab.whole(tmp_path / "run", *settings).summary["steps"] == 9
    lab.fit(tmp_path / "undisturbed", *settings)
    assert without_speed(tmp_path / "run") == without_speed(tmp_path / "undisturbed")


def test_a_callback_may_stop_at_any_step_and_that_step_is_validated_and_logged(lab, tmp_path):
    stop = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", trainer.global_step == 5)
    )
    summary = lab.whole(tmp_path / "a", "trainer.log_every_n_steps=50", callbacks=[stop]).summary
    expected = lab.fit(tmp_path / "b", "validation.every_steps=5")[1][4]
    assert summary["steps"] == 5 and all(
        summary[name] == expected[name] for name in ("train/loss", "valid/masked_loss")
    )


def test_min_steps_holds_early_stopping_back(lab, tmp_path):
    assert lab.fit(tmp_path, *IMPATIENT, "+trainer.min_steps=14")[1][-1]["step"] == 14


def test_a_monitor_that_the_run_lacks_is_refused_before_training(lab, tmp_path):
    with pytest.raises(UserError, match=r"monitor=valid/masked_loss .* valid/bits_per_byte"):
        lab.whole(tmp_path / "run", "objective=clm", callbacks=[EarlyStopping("valid/masked_loss")])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("mode, best", [("min", min), ("max", max)])
def test_model_checkpoint_keeps_the_best_step_which_can_be_exported(lab, tmp_path, mode, best):
    keeper = ModelCheckpoint(monitor="valid/masked_loss", mode=mode, save_last=True, filename="best")
    _, rows = lab.fit(tmp_path, "validation.every_steps=2", callbacks=[keeper])
    expected = best(rows[1::2], key=lambda row: row["valid/masked_loss"])
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"best.ckpt", "latest.ckpt", "last.ckpt"}
    assert torch.load(keeper.best_model_path, weights_only=True)["global_step"] == expected["step"]
    export(load_config("export", [f"checkpoint={keeper.best_model_path}", f"output_dir={tmp_path / 'best'}"]))
    assert f"| Steps | {expected['step']} |" in (tmp_path / "best/README.md").read_text()


def test_the_learning_rate_monitor_sees_the_rate_of_each_step(lab, tmp_path):
    monitor = LearningRateMonitor("step")
    settings = ["optimizer.lr=0.01", "schedule.warmup=0.5", "schedule.cooldown=0.25", "schedule.final_ratio=0.2"]
    _, rows = lab.fit(tmp_path, *settings, callbacks=[monitor])
    rates = pytest.approx([0.01 * factor for factor in (0.25, 0.5, 0.75, 1, 1, 0.6, 0.2, 0.1)])
    assert monitor.lrs["lr-MuonOptimizer/hidden"] == rates and column(rows, "lr-MuonOptimizer/hidden") == rates


def test_what_a_callback_logs_reaches_the_loggers_and_the_summary(lab, tmp_path):
    def double(trainer, module, outputs, *_):
        assert outputs["loss"] == trainer.callback_metrics["train/loss"]
        module.log("mine/double", 2 * outputs["loss"])

    logger, callback = CSVLogger(tmp_path / "logs"), LambdaCallback(on_train_batch_end=double)
    result = lab.whole(tmp_path / "run", "trainer.log_every_n_steps=4", callbacks=[callback], loggers=[logger])
    doubled = pytest.approx([2 * loss for loss in column(read_metrics(result.run_dir), "train/loss")])
    assert column(read_metrics(result.run_dir), "mine/double") == doubled and "mine/double" in result.summary
    assert pd.read_csv(f"{logger.log_dir}/metrics.csv")["mine/double"].dropna().tolist() == doubled


@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
def test_a_logger_has_the_curves_of_the_run_in_its_folder(lab, tmp_path, logger):
    lab.whole(
        tmp_path, f"logger={logger}", f"eval_data={lab.pairs}", "trainer.log_every_n_steps=3", "objective.mntp_ratio=2"
    )
    for name in ("train/loss", "mask/realised", "valid/masked_loss", "eval/pairs"):
        if logger == "csv":
            found = pd.read_csv(tmp_path / "csv/version_0/metrics.csv")[["step", name]].dropna().values.tolist()
        else:
            found = [[e.step, e.value] for e in EventAccumulator(str(tmp_path / logger)).Reload().Scalars(name)]
        assert found == [pytest.approx([row["step"], row[name]]) for row in read_metrics(tmp_path) if name in row] != []


HEARD = []


class Listener(Tracker):
    def __init__(self, name: str):
        self.name = name

    def start(self, folder, config):
        HEARD[:] = [config["seed"]]

    def log(self, row):
        HEARD.append(row)

    def log_table(self, step, name, rows):
        HEARD.append(name)

    def finish(self, summary):
        HEARD.append(summary["steps"])


def test_a_tracker_hears_the_start_each_row_the_tables_and_the_end(lab, tmp_path):
    settings = ["seed=3", "masking=amlm", "masking.amlm_update_interval=8"]
    lab.whole(tmp_path, *settings, f"logger._target_={__name__}.Listener", "+logger.name=mine")
    *rows, last = read_metrics(tmp_path)
    assert [3, *rows, "amlm/tokens", last, 8] == HEARD


def test_a_time_limit_saves_and_each_further_attempt_gets_as_long_again(lab, tmp_path):
    settings = ["trainer.max_steps=3", "validation.every_steps=2"]
    results = [lab.whole(tmp_path / "run", *settings, "+trainer.max_time=00:00:00:00") for _ in range(2)]
    assert [(result.finished, result.summary["step"]) for result in results] == [(False, 1), (False, 2)]
    assert not (tmp_path / "run/model").exists()
    assert lab.whole(tmp_path / "run", *settings, "+trainer.max_time={hours:1}").finished
    lab.fit(tmp_path / "undisturbed", *settings)
    assert without_speed(tmp_path / "run") == without_speed(tmp_path / "undisturbed")


def test_a_resumed_run_gives_callbacks_the_batch_numbers_and_intervals_of_an_unbroken_one(lab, tmp_path):
    lab.whole(tmp_path, "+trainer.max_time=00:00:00:00")
    seen = []
    watch = LambdaCallback(on_train_batch_end=lambda *arguments: seen.append(arguments[-1]))
    lab.fit(tmp_path, "trainer.log_every_n_steps=4", callbacks=[watch, LearningRateMonitor("step")])
    assert seen == list(range(1, 8))
    assert [row["step"] for row in read_metrics(tmp_path) if "lr-MuonOptimizer/hidden" in row] == [4, 8]


def test_a_fast_dev_run_does_one_batch_of_each_kind_and_keeps_nothing(lab, tmp_path):
    seen = []
    watch = LambdaCallback(
        on_train_batch_end=lambda *_: seen.append("train"), on_validation_batch_end=lambda *_: seen.append("valid")
    )
    result = lab.whole(tmp_path / "run", "+trainer.fast_dev_run=true", "logger=csv", callbacks=[watch])
    assert seen == ["train", "valid"] and not result.finished and not (tmp_path / "run").exists()


def test_the_profiler_reports_and_lightnings_adverts_do_not(lab, tmp_path, caplog):
    logging.getLogger("lightning.pytorch").addHandler(caplog.handler)
    try:
        lab.whole(tmp_path, "+trainer.profiler=simple")
    finally:
        logging.getLogger("lightning.pytorch").removeHandler(caplog.handler)
    assert "run_training_batch" in caplog.text and "Tip" not in caplog.text and "available" not in caplog.text


def test_only_the_named_warnings_of_lightning_are_hidden(lab, tmp_path):
    freeze = LambdaCallback(on_fit_start=lambda _, module: module.model.eval())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lab.fit(tmp_path, callbacks=[freeze])
    assert ["in eval mode" in str(found.message) for found in caught if "lightning" in found.filename] == [True]
