import pytest
import torch
from torch import nn

from babylm import UserError
from babylm.models.base import CAUSAL
from babylm.objectives.base import Scoring
from babylm.objectives.clm import Clm, look_ahead
from babylm.objectives.mlm import Mlm
from babylm.objectives.prediction import TokenObjective
from babylm.objectives.rtd import Rtd
from babylm.objectives.shapes import arranged
from tests.lab import column, read_metrics


class Halving:
    def loss(self, model, examples, scoring):
        result = super().loss(model, examples, scoring)
        return result._replace(losses=result.losses / 2)


class HalvedClm(Halving, Clm):
    pass


class HalvedMlm(Halving, Mlm):
    pass


class HalvedRtd(Halving, Rtd):
    pass


class TwoAhead(Clm):
    def examples(self, step):
        return look_ahead(step, 2)


class FromScratch(TokenObjective):
    """It keeps the default `metrics`, which name a masked loss."""

    attention, scorer, uses_masking = CAUSAL, "causal", False

    def examples(self, step):
        return look_ahead(step, 3)


class Smoothed(Clm):
    def loss_terms(self, scored):
        return {"likelihood": 0.9 * scored.cross_entropy, "uniform": -0.1 * scored.log_probs.mean(dim=1)}


def own(kind):
    return f"objective._target_={__name__}.{kind.__name__}"


@pytest.mark.parametrize(
    "option, kind",
    [
        ("clm", HalvedClm),
        ("mlm", HalvedMlm),
        ("rtd", HalvedRtd),
        ("clm", TwoAhead),
        ("clm", FromScratch),
        ("clm", Smoothed),
    ],
)
def test_the_same_weights_have_the_same_validation_figures_whatever_the_loss(lab, tmp_path, option, kind):
    for name, more in [("plain", []), ("own", [own(kind)])]:
        lab.fit(tmp_path / name, f"objective={option}", "trainer.max_steps=1", *more)
    (plain_start, plain_step), (own_start, own_step) = (read_metrics(tmp_path / name) for name in ("plain", "own"))
    assert own_start == plain_start and own_step["train/loss"] != plain_step["train/loss"]


def test_an_objectives_own_figure_is_validated_by_its_own_loss_beside_the_built_in_one(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(HalvedMlm, "metrics", ("valid/half",))
    # Its masks are at the run's rate, and those of the built-in metric at 15%.
    last = lab.fit(tmp_path, "objective=mlm", own(HalvedMlm), "masking.mask_ratio=0.15")[1][-1]
    assert last["valid/half"] == pytest.approx(last["valid/masked_loss"] / 2)


@pytest.mark.parametrize("fixed_room", [False, True])
def test_terms_add_up_to_torchs_own_label_smoothing(lab, tmp_path, fixed_room):
    module = lab.module(tmp_path, "objective=clm", "packing=sentence", "model.dropout=0")
    examples = Smoothed().examples(module._step(module.data.batch_at(0, 8), module.masker, 0.1, 0))
    logits = module.model(examples.inputs, examples.attention_mask, True, None)
    expected = nn.functional.cross_entropy(logits, examples.targets.flatten(), label_smoothing=0.1, reduction="sum")
    result = Smoothed().loss(module.model, arranged([examples])[0] if fixed_room else examples, Scoring())
    torch.testing.assert_close(result.losses[0], expected)


def test_terms_are_logged_by_name_and_do_not_depend_on_micro_batches(lab, tmp_path):
    settings = ["objective=clm", own(Smoothed), "packing=sentence", "model.dropout=0"]
    whole, split = (lab.fit(tmp_path / n, *settings, f"data.micro_batch_size={n}")[1] for n in "83")
    assert [row["train/likelihood"] + row["train/uniform"] for row in whole] == pytest.approx(
        column(whole, "train/loss")
    )
    assert column(split, "train/uniform") == pytest.approx(column(whole, "train/uniform"), abs=1e-4)


@pytest.mark.parametrize(
    "terms, words",
    [
        (lambda _, scored: {"mean": scored.cross_entropy.mean()}, "one loss for each position"),
        (lambda _, scored: scored.cross_entropy, "by name"),
        (lambda _, scored: {"loss": scored.cross_entropy}, "another metric"),
    ],
)
def test_terms_that_would_give_a_wrong_figure_are_refused(lab, tmp_path, monkeypatch, terms, words):
    monkeypatch.setattr(Smoothed, "loss_terms", terms)
    with pytest.raises(UserError, match=words):
        lab.fit(tmp_path, "objective=clm", own(Smoothed))
