import math

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from safetensors.torch import load_file

from babylm.errors import UserError
from babylm.training.settings import Schedule
from tests.lab import column, options, read_last, read_metrics, read_summary, slow_but

CAUSAL_MODELS, MASKED_MODELS = ["gpt2", "llama"], ["deberta"]
MASKED_OBJECTIVES = ["amlm", "diffusion", "mlm", "mntp", "rtd"]


class AfterEachStep(lightning.Callback):
    def __init__(self, look):
        self.look, self.seen = look, []

    def on_train_batch_end(self, trainer, module, *_):
        self.seen.append(self.look(module))


def flat_weights(module):
    return torch.nn.utils.parameters_to_vector(module.model.parameters()).detach().clone()


@pytest.mark.parametrize(
    "masking, objective",
    [
        pytest.param(masking, objective, marks=() if masking == "amlm" or objective == "mlm" else pytest.mark.slow)
        for masking in options("masking")
        for objective in options("objective")
    ],
)
def test_every_masking_trains_with_every_objective(lab, tmp_path, capsys, masking, objective):
    adaptive, masks = masking.startswith("amlm"), objective not in ("clm", "mtp")
    settings = [f"masking={masking}", f"objective={objective}", "optimizer=adamw", "optimizer.lr=0.02"]
    _, rows = lab.fit(tmp_path, *settings, "masking.amlm_update_interval=3")
    start = read_metrics(tmp_path)[0]
    assert all(rows[-1][name] < start[name] for name in start if name.startswith("valid/"))
    assert column(rows, "amlm/updates") == ([0, 0, 1, 1, 1, 2, 2, 2] if adaptive and masks else [])
    assert rows[-1].get("amlm/spread", 2) > 1
    warnings = capsys.readouterr().err.replace("Warning: ", "").splitlines()
    idle = [sentence for sentence in warnings if sentence.startswith(f"masking={masking} has no effect")]
    assert len(idle) == (not masks and masking != "standard")
    assert any(sentence.startswith("masking.amlm_update_interval has no") for sentence in warnings) != adaptive


@pytest.mark.parametrize("objective", options("objective"))
@pytest.mark.parametrize("model", slow_but(CAUSAL_MODELS + MASKED_MODELS, "gpt2", "deberta"))
def test_a_model_trains_with_the_objectives_that_fit_and_is_refused_with_the_rest(lab, tmp_path, model, objective):
    fitting = ["clm", "mtp"] if model in CAUSAL_MODELS else MASKED_OBJECTIVES
    settings = [f"model={model}", f"objective={objective}", "optimizer=adamw", "optimizer.lr=0.02"]
    if objective not in fitting:
        with pytest.raises(UserError, match=f"fits model=.*tiny.*model={model} fits objective=") as refusal:
            lab.whole(tmp_path, *settings, f"cache_dir={tmp_path / 'cache'}")
        assert str(refusal.value).endswith("|".join(fitting) + ".")
        assert not (tmp_path / "cache").exists()
        return
    summary = lab.whole(tmp_path, *settings, f"eval_data={lab.pairs}", "packing=sentence").summary
    start = read_metrics(tmp_path)[0]
    assert all(summary[name] < start[name] for name in start if name.startswith("valid/"))
    assert "eval/pairs" in summary and not list((tmp_path / "model").glob("modeling*"))


@pytest.mark.parametrize("named, expected", [([], "AmlmMasker"), (["masking=span"], "SpanMasker")])
def test_the_amlm_objective_masks_adaptively_unless_told_otherwise(lab, tmp_path, named, expected):
    assert type(lab.module(tmp_path, "objective=amlm", *named).masker).__name__ == expected


@pytest.mark.parametrize("masking", ["standard", "amlm"])
@pytest.mark.slow
def test_the_realised_rate_follows_its_schedule_with_and_without_loader_workers(lab, tmp_path, masking):
    settings = [f"masking={masking}", "objective=mlm", "data.batch_size=128", "trainer.max_steps=21"]
    settings += ["masking.mask_ratio=0.6", "masking.mask_ratio_end=0.1"]
    settings += ["masking.amlm_update_interval=5"] * (masking == "amlm")
    alone, helped = (lab.fit(tmp_path / str(n), *settings, f"data.num_workers={n}")[1] for n in (0, 2))
    schedule = [0.6 - 0.025 * step for step in range(21)]
    assert column(helped, "mask/target") == pytest.approx(schedule)
    assert column(helped, "mask/realised") == pytest.approx(schedule, abs=0.04)
    assert column(helped, "train/loss") == column(alone, "train/loss")


def test_amlm_tallies_each_masked_token_once_and_nothing_from_causal_steps_or_validation(lab, tmp_path):
    totals = AfterEachStep(lambda module: int(module.masker.tally[1].sum()))
    settings = ["masking=amlm", "objective.mntp_ratio=2", "validation.every_steps=1", "data.micro_batch_size=3"]
    _, rows = lab.fit(tmp_path, *settings, callbacks=[totals])
    masked = [round(row.get("mask/realised", 0) * 8 * 15) for row in rows]
    assert masked[2] == masked[5] == 0 and all(masked[:2])
    assert totals.seen == [sum(masked[: step + 1]) for step in range(8)]


def test_validation_masks_are_the_same_for_every_strategy_and_rate(lab, tmp_path):
    lab.fit(tmp_path / "a", "trainer.max_steps=1")
    lab.fit(tmp_path / "b", "trainer.max_steps=1", "masking=span", "masking.mask_ratio=0.7", "data.batch_size=3")
    assert read_metrics(tmp_path / "a")[0] == read_metrics(tmp_path / "b")[0]


def test_a_model_that_knows_nothing_has_the_validation_figures_of_the_formulas(lab, tmp_path):
    forget = LambdaCallback(on_fit_start=lambda _, module: [weight.data.zero_() for weight in module.parameters()])
    module, _ = lab.fit(tmp_path, "validation.max_tokens=100000", "trainer.max_steps=1", callbacks=[forget])
    start, tokenizer = read_metrics(tmp_path)[0], module.data.loaded_tokenizer
    types, tokens = len(tokenizer), sum(map(len, tokenizer(lab.lines[300:500], add_special_tokens=False)["input_ids"]))
    assert start["valid/masked_loss"] == pytest.approx(math.log(types))
    assert start["valid/bits_per_byte"] == pytest.approx(tokens * math.log2(types) / (lab.valid.stat().st_size + 1))


def test_the_learning_rate_warms_up_follows_a_cosine_and_cools_down():
    factors = [Schedule().factor(step, 1000) for step in range(1000)]
    assert factors[:16] == pytest.approx([(step + 1) / 16 for step in range(16)])
    assert [factors[16], factors[16 + 242], factors[500]] == pytest.approx([1, 0.1 + 0.45 * (1 + 0.5**0.5), 0.55])
    assert factors[984:] == pytest.approx([0.1 * left / 16 for left in range(16, 0, -1)])


def test_the_schedule_reaches_the_weights(lab, tmp_path):
    weights = AfterEachStep(flat_weights)
    settings = ["optimizer=adamw", "optimizer.lr=0.01", "optimizer.weight_decay=0", "optimizer.betas=[0,0]"]
    settings += ["schedule.warmup=0.5", "schedule.cooldown=0.25", "schedule.final_ratio=0.2"]
    _, rows = lab.fit(tmp_path, *settings, callbacks=[weights])
    rates = [0.01 * factor for factor in (0.25, 0.5, 0.75, 1, 1, 0.6, 0.2, 0.1)]
    assert column(rows, "train/lr") == pytest.approx(rates)
    # Without momentum, Adam moves a weight by exactly the rate.
    assert torch.stack(weights.seen).diff(dim=0).abs().amax(dim=1).tolist() == pytest.approx(rates[1:], rel=1e-3)


@pytest.mark.parametrize("more, order", [([], 2), (["+trainer.gradient_clip_algorithm=value"], math.inf)])
def test_gradients_are_clipped_to_the_set_norm(lab, tmp_path, more, order):
    norms = []

    class Watch(lightning.Callback):
        def on_train_start(self, trainer, module):
            gradients = lambda: torch.cat([weight.grad.flatten() for weight in module.parameters()])  # noqa: E731
            trainer.optimizers[0].register_step_post_hook(lambda *_: norms.append(float(gradients().norm(order))))

    lab.fit(tmp_path, "trainer.gradient_clip_val=0.01", *more, callbacks=[Watch()])
    assert norms == pytest.approx([0.01] * 8, rel=1e-3)


def test_the_export_is_the_warmed_up_average_of_the_weights_and_training_is_undisturbed(lab, tmp_path):
    name, settings = "embedding", ["ema_decay=0.3", "validation.every_steps=2"]
    untrained = lab.module(tmp_path / "untrained", *settings).model.pretrained.state_dict()
    key = next(key for key in untrained if name in key)
    average, summary = untrained[key], lab.whole(tmp_path / "averaged", *settings).summary
    weights = AfterEachStep(lambda module: module.model.pretrained.state_dict()[key].clone())
    _, plain = lab.fit(tmp_path / "plain", callbacks=[weights])
    for step, weight in enumerate(weights.seen, 1):
        decay = min(0.3, step / (step + 9))
        average = decay * average + (1 - decay) * weight
    torch.testing.assert_close(load_file(tmp_path / "averaged/model/model.safetensors")[key], average)
    assert column(read_metrics(tmp_path / "averaged"), "train/loss") == column(plain, "train/loss")
    assert summary["valid/masked_loss"] != plain[-1]["valid/masked_loss"]


def test_the_z_loss_pulls_the_normaliser_down_and_is_not_reported(lab, tmp_path):
    def normaliser(module):
        return module.model.eval()(module.data.batch_at(0, 8).tokens, None, False, None).logsumexp(dim=1).mean()

    (plain, plain_rows), (pulled, pulled_rows) = (
        lab.fit(tmp_path / str(z), f"z_loss={z}", "optimizer=adamw", "optimizer.lr=0.03") for z in (0, 1)
    )
    assert pulled_rows[0]["train/loss"] == plain_rows[0]["train/loss"]
    assert normaliser(pulled) < normaliser(plain) - 0.05


def test_rtd_reports_the_generators_loss_plus_the_weighted_binary_loss(lab, tmp_path):
    losses = {
        weight: lab.fit(tmp_path / str(weight), "objective=rtd", f"objective.discriminator_weight={weight}")[1][0]
        for weight in (1, 50)
    }
    binary = (losses[50]["train/loss"] - losses[1]["train/loss"]) / 49
    assert binary == pytest.approx(math.log(2), abs=0.3)
    assert losses[1]["train/loss"] - binary == pytest.approx(math.log(400), abs=1)


def test_epochs_set_the_length_unless_steps_are_given(lab, tmp_path):
    module = lab.module(tmp_path / "epochs", "trainer.max_steps=null", "trainer.max_epochs=3")
    assert module.total_steps == module.trainer.max_steps == 3 * (len(module.data.prepared.train.tokens) // 15 // 8)
    assert lab.module(tmp_path / "steps", "trainer.max_epochs=3").total_steps == 8


@pytest.mark.parametrize("rows", ["[]", "[[4,0.5]]"])
def test_a_run_ends_with_its_schedule_at_the_last_step_within_the_word_budget(lab, tmp_path, rows):
    settings = ["trainer.max_steps=30", "budget.max_words_seen=1000", f"data.seq_len_schedule={rows}"]
    _, steps = lab.fit(tmp_path, *settings)
    assert 1000 - 16 * 8 < steps[-1]["words_seen"] <= 1000
    assert steps[-1]["mask/target"] == pytest.approx(0.15)


def test_milestones_are_exported_as_their_word_counts_pass_and_at_the_limit(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("babylm.training.callbacks.exporting._MILLION", 200)
    key = "model.embedding.weight"
    weights = AfterEachStep(lambda module: module.model.pretrained.state_dict()[key].clone())
    lab.fit(tmp_path, "trainer.max_steps=30", "budget.max_words_seen=600", callbacks=[weights])
    words = column(read_metrics(tmp_path)[1:], "words_seen")
    assert sorted(path.name for path in (tmp_path / "milestones").iterdir()) == ["chck_1M", "chck_2M", "chck_3M"]
    for name, step in [("chck_1M", sum(seen < 200 for seen in words)), ("chck_3M", -1)]:
        assert torch.equal(load_file(tmp_path / "milestones" / name / "model.safetensors")[key], weights.seen[step])
    lab.fit(tmp_path / "off", "budget.milestones=false")
    assert not (tmp_path / "off/milestones").exists()


def test_validation_and_evaluation_keep_their_intervals_across_short_epochs(lab, tmp_path):
    settings = ["data.batch_size=100", "validation.every_steps=3", "evaluation.every_steps=5", f"eval_data={lab.pairs}"]
    lab.call(*settings, "trainer.log_every_n_steps=7", "validation.at_start=false", f"run_dir={tmp_path}").succeeded()
    rows = read_metrics(tmp_path)
    assert column(rows, "step") == [3, 5, 6, 7, 8]
    assert [row["step"] for row in rows if "valid/masked_loss" in row] == [3, 6, 8]
    assert [row["step"] for row in rows if "eval/pairs" in row] == [5, 8]
    assert read_summary(tmp_path)["eval/pairs"] == rows[-1]["eval/pairs"]
    assert read_last(tmp_path)["global_step"] == 8


def test_mixed_precision_changes_the_losses_a_little(lab, tmp_path):
    settings = ["masking=amlm_soft", "masking.amlm_update_interval=3", "optimizer=muon"]
    exact, mixed = (lab.fit(tmp_path / p, *settings, f"trainer.precision={p}")[1] for p in ("32-true", "bf16-mixed"))
    assert column(mixed, "train/loss") != column(exact, "train/loss")
    assert column(mixed, "train/loss") == pytest.approx(column(exact, "train/loss"), abs=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("objective", options("objective"))
def test_a_gpu_with_its_defaults_follows_the_losses_of_the_cpu(lab, tmp_path, objective):
    settings = [f"objective={objective}", "masking=amlm", "masking.amlm_update_interval=3", "model.dropout=0"]
    cpu, gpu = (lab.fit(tmp_path / kind, *settings, f"trainer.accelerator={kind}")[1] for kind in ("cpu", "cuda"))
    assert column(gpu, "train/loss") == pytest.approx(column(cpu, "train/loss"), rel=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("choice", ["model=tiny", "model=rotary_tiny", "optimizer=normuon", "experiment=speedrun"])
def test_cuda_graphs_follow_the_losses_of_the_cpu_through_two_row_lengths(lab, tmp_path, choice):
    settings = [choice, "model.layers=3", "model.dropout=0", "data.seq_len_schedule=[[8,0.5]]"]
    (_, cpu), (module, gpu) = (lab.fit(tmp_path / k, *settings, f"trainer.accelerator={k}") for k in ("cpu", "cuda"))
    assert module.replays_steps
    assert column(gpu, "train/loss") == pytest.approx(column(cpu, "train/loss"), rel=0.03)


def test_a_compiled_run_has_one_graph_for_both_kinds_of_attention_and_the_same_losses(lab, tmp_path):
    graphs = []
    settings = ["masking=amlm", "objective.mntp_ratio=1", "model.dropout=0", "validation.max_tokens=128"]
    _, plain = lab.fit(tmp_path / "plain", *settings)
    settings += ["trainer.compile=true", "validation.at_start=false"]
    counts = AfterEachStep(lambda _: len(graphs))
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph.forward):
        lab.fit(tmp_path / "compiled", *settings, callbacks=[counts])
    # The layer, and the head with the loss: a step this small has room for all its positions.
    assert counts.seen == [2] * 8
    compiled = read_metrics(tmp_path / "compiled")
    assert column(compiled, "train/loss") == pytest.approx(column(plain, "train/loss"), abs=1e-4)
