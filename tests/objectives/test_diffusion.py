import itertools
import json
import math
from statistics import NormalDist, fmean

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from babylm import Scorer, load_config
from babylm.config.text import build_masking
from babylm.evaluate import evaluate
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.masking.standard import StandardMasker
from babylm.objectives.base import NO_TARGET, Scoring, Step, examples_of
from babylm.objectives.diffusion import Diffusion
from babylm.tokenization.vocabulary import Vocabulary
from tests.lab import column, options, read_metrics, read_summary

VOCABULARY = Vocabulary(50, 1, 2, 3, 4, (0, 1, 2, 3, 4))
TOKENS = torch.randint(5, 50, (4000, 64), generator=torch.Generator().manual_seed(0))


def examples(objective, masker=None, number=0, tokens=TOKENS):
    noise, masker = Noise(tokens, 0, number), masker or StandardMasker()
    return examples_of(objective, Step(tokens, None, number, 100, 0.15, noise, masker, Corruption(VOCABULARY)))


def uniform(inputs, attention_mask, causal, positions):
    return torch.zeros(len(positions), VOCABULARY.size)


@pytest.mark.parametrize("schedule, mean_rate", [("linear", 0.5), ("cosine", 1 - 2 / math.pi)])
def test_a_uniform_models_loss_is_the_log_of_the_vocabulary(schedule, mean_rate):
    found = examples(objective := Diffusion(schedule))
    loss = objective.loss(uniform, found, Scoring()).losses / found.counts()
    assert found.counts() == TOKENS.numel() and loss.item() == pytest.approx(math.log(50), rel=0.015)
    assert found.was_masked.float().mean() == pytest.approx(mean_rate, abs=0.005)
    assert torch.equal(found.inputs == VOCABULARY.mask_id, found.targets != NO_TARGET)


def test_each_stretch_of_time_has_one_row():
    rates = examples(Diffusion("linear"), tokens=TOKENS[:16]).attached["mask_rate"]
    assert sorted((rates * 16).long().tolist()) == list(range(16))


@pytest.mark.parametrize("number", [0, 50])
def test_the_bimodal_schedule_has_its_two_modes_and_softened_weights(number):
    attached = examples(Diffusion("bimodal"), number=number).attached
    rates, is_low = attached["mask_rate"], attached["mask_rate"] < 0.19
    high = 0.4 + 0.45 * (1 - math.exp(-number / 100))
    assert is_low.float().mean() == pytest.approx(0.6, abs=0.03)
    for own, mode in [(is_low, (0.12, 0.02)), (~is_low, (high, 0.08))]:
        assert (rates[own].mean().item(), rates[own].std().item()) == pytest.approx(mode, rel=0.07)
        row = own.nonzero()[0, 0]
        weight = (1 / NormalDist(*mode).pdf(rates[row].item())) ** 0.1 / rates[row]
        assert attached["loss_weight"][row].item() == pytest.approx(weight.item(), rel=1e-3)


@pytest.mark.parametrize("name", options("masking"))
def test_any_masker_keeps_each_rows_rate(name):
    masker, _ = build_masking({"masking": dict(load_config("train", [f"masking={name}"]).masking)})
    masker.setup(torch.arange(1, 51) ** 2, 0.15)
    found = examples(Diffusion("linear"), masker)
    order = found.attached["mask_rate"].argsort()
    realised, wanted = (
        x[order].view(10, -1).mean(dim=1) for x in (found.was_masked.float(), found.attached["mask_rate"])
    )
    assert realised.tolist() == pytest.approx(wanted.tolist(), abs=0.01)
    if name in ("frequency", "smoothed"):
        assert found.was_masked[TOKENS < 10].float().mean() > found.was_masked[TOKENS > 45].float().mean() + 0.05


@pytest.mark.slow
def test_validation_is_the_same_bound_for_every_schedule_and_masker_and_the_logs_are_true(lab, tmp_path, capsys):
    # The head of a new rotary model is all but zero.
    uniform_model = ["objective=diffusion", "model=rotary_tiny", "model.unigram_bias=false", "data.batch_size=64"]
    lab.whole(tmp_path / "a", *uniform_model, "validation.max_tokens=9000")
    more = ["objective.schedule=bimodal", "masking=frequency", "masking.mask_ratio=0.5"]
    lab.whole(tmp_path / "b", *uniform_model, "validation.max_tokens=9000", *more)
    assert "masking.mask_ratio has no effect" in capsys.readouterr().err
    first, second = (read_metrics(tmp_path / name) for name in "ab")
    assert (
        first[0]["valid/diffusion_bound"]
        == second[0]["valid/diffusion_bound"]
        == pytest.approx(math.log(400), rel=0.08)
    )
    assert column(first, "mask/target") == pytest.approx([1 - 2 / math.pi] * 8, abs=0.02)
    assert column(second, "mask/realised") == pytest.approx(column(second, "mask/target"), abs=0.05)
    card = (tmp_path / "b/model/README.md").read_text()
    assert "`frequency`, at a rate for each row; 100% masks, 0% random tokens" in card


def test_training_evaluate_and_scorer_score_by_the_bound(lab, tmp_path):
    settings = ["objective=diffusion", "objective.scoring=bound", "trainer.max_steps=30", f"eval_data={lab.pairs}"]
    lab.whole(run := tmp_path / "run", *settings, "objective.draws=4", "data.max_seq_len=64")

    def items(folder):
        return [json.loads(line) for line in (folder / "items.jsonl").read_text().splitlines()]

    own = items(run / "evaluation")
    good, scores = [item["sentences"][0] for item in own], [item["log_probs"][0] for item in own]
    assert read_summary(run)["evaluation"]["pairs"]["backend"] == "Bound(draws=4)"
    assert Scorer(run).sentences(good).log_prob.tolist() == pytest.approx(scores, abs=1e-3)
    assert Scorer(run).tokens(good[0]).surprisal.sum() == pytest.approx(-scores[0], abs=1e-3)
    plain = Scorer(run, backend="mlm").sentences(good).log_prob.tolist()
    assert plain != pytest.approx(scores, abs=0.01)
    (run / "model").rename(tmp_path / "model")  # away from the run's stored results
    for name, more, wanted in [("own", [], scores), ("told", ["backend=mlm"], plain)]:
        given = [f"model_path={tmp_path / 'model'}", f"eval_data={lab.pairs}", f"output_dir={tmp_path / name}"]
        evaluate(load_config("evaluate", [*given, *more]))
        assert [item["log_probs"][0] for item in items(tmp_path / name)] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
def test_the_bound_of_a_sentence_is_the_mean_over_all_orders_of_unmasking(lab, tmp_path):
    lab.whole(tmp_path, "objective=diffusion", "objective.scoring=bound", "objective.draws=600", "trainer.max_steps=60")
    model = AutoModelForMaskedLM.from_pretrained(tmp_path / "model", trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    ids, totals = torch.tensor([tokenizer("The boy is.").input_ids]), []
    for order in itertools.permutations(range(1, ids.shape[1])):
        rows = torch.cat(
            [ids.index_fill(1, torch.tensor(order[n:]), tokenizer.mask_token_id) for n in range(len(order))]
        )
        totals.append(model(rows).logits.log_softmax(-1)[range(len(order)), order, ids[0, order]].sum().item())
    assert Scorer(tmp_path).sentences("The boy is.").log_prob[0] == pytest.approx(fmean(totals), rel=0.03)
