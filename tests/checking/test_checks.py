import re
from dataclasses import replace

import pytest
import torch
import yaml
from torch import nn

from babylm.checks import check_parts
from babylm.config.building import build
from babylm.errors import UserError
from babylm.masking.standard import StandardMasker
from babylm.models.gpt_bert import GptBert
from babylm.models.plain import Plain
from babylm.objectives.base import NO_TARGET
from babylm.objectives.clm import Clm, look_ahead
from babylm.objectives.gpt_bert import GptBertObjective
from babylm.objectives.mlm import Mlm
from babylm.training.optimizers.adamw import AdamW
from tests.checking import networks

NAMES = ["targets", "causality", "padding", "gradients", "overfitting", "export"]
SMALL = {"layers": 1, "width": 32, "heads": 2, "feed_forward": 64}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    defaults = {
        "objective": Clm(),
        "masker": StandardMasker(),
        "rate": 0.3,
        "architecture": GptBert(**SMALL),
        "optimizer": AdamW(lr=0.02),
        "max_seq_len": 128,
        "cache_root": tmp_path_factory.mktemp("cache"),
        "seed": 0,
    }
    return lambda **parts: check_parts(**defaults | parts)


@pytest.fixture
def faults(check):
    """What each failed check found, by its name."""

    def run(**parts):
        with pytest.raises(UserError) as caught:
            check(**parts)
        assert "\n" not in str(caught.value)
        _, *pieces = re.split(r"check/(\w+) failed: ", str(caught.value))
        return dict(zip(pieces[::2], pieces[1::2], strict=True))

    return run


@pytest.fixture
def shipped(pytestconfig):
    def part(group, option, **settings):
        section = yaml.safe_load((pytestconfig.rootpath / "conf" / group / f"{option}.yaml").read_text())
        section.pop("amlm_update_interval", None)  # an interpolation, which only Hydra resolves
        return build(section | settings, group)

    return part


def plain(name):
    return Plain(getattr(networks, name), {})


@pytest.mark.parametrize(
    "model, objective, masking, optimizer",
    [
        ("tiny", "gpt_bert", "standard", "muon"),
        ("tiny", "gpt_bert rows", "span", "lamb"),
        ("tiny", "mlm", "frequency", "adamw"),
        ("tiny", "mntp", "smoothed", "muon"),
        ("tiny", "rtd", "amlm", "muon"),
        ("tiny", "clm", "standard", "adamw"),
        ("tiny", "mtp", "standard", "lamb"),
        ("deberta", "mlm", "amlm_paper", "muon"),
        ("deberta", "mntp", "amlm_soft", "muon"),
        ("deberta", "rtd", "standard", "muon"),
        ("gpt2", "mtp", "standard", "muon"),
        ("llama", "clm", "standard", "adamw"),
        ("hf", "clm", "standard", "lamb"),
    ],
)
def test_shipped_parts_raise_no_alarm(check, shipped, model, objective, masking, optimizer):
    name, _, mix = objective.partition(" ")
    verdicts = check(
        objective=shipped("objective", name, **({"mix": mix} if mix else {})),
        masker=shipped("masking", masking),
        architecture=shipped("model", model, layers=1),
        optimizer=shipped("optimizer", optimizer),
    )
    expected = {f"check/{check}": "passed" for check in NAMES}
    if name in ("mlm", "mntp", "rtd"):
        expected["check/causality"] = "not applicable"
    assert {key: verdict.partition(":")[0] for key, verdict in verdicts.items()} == expected


def test_a_sound_network_passes_though_its_zero_head_holds_back_the_first_gradients(check):
    assert set(check(architecture=plain("StartsAtZero")).values()) == {"passed"}


def test_rows_so_short_that_some_are_all_masks_raise_no_alarm(check):
    assert check(objective=Mlm(), max_seq_len=3, rate=0.5)["check/overfitting"] == "passed"


class LeavesHalf(StandardMasker):
    def corruption_noise(self, maskable, noise):
        return torch.where(noise("corruption") < 0.5, 0.0, 0.85)


class ShowsOriginals(Mlm):
    def examples(self, step):
        return replace(super().examples(step), inputs=step.tokens)


class Unshifted(Clm):
    def examples(self, step):
        return look_ahead(step, 0)


class LateUnshifted(Clm):
    def examples(self, step):
        return look_ahead(step, int(step.number < 0.9 * step.total))


class ForgetsItsCausalRows(GptBertObjective):
    def examples(self, step):
        return replace(super().examples(step), causal=False)


@pytest.mark.parametrize(
    "parts, found",
    [
        ({"objective": Mlm(), "masker": LeavesHalf()}, r"bidirectional attention; (4[5-9]|5[0-5])% of the targets"),
        ({"objective": ShowsOriginals()}, r"position (\d+) predicts the token at \1,"),
        ({"objective": Unshifted()}, r"position (\d+) predicts the token at \1,.*causal attention; 100%"),
        ({"objective": LateUnshifted()}, r"position (\d+) predicts the token at \1,"),
        ({"objective": ForgetsItsCausalRows(mix="rows"), "rate": 0.6}, "bidirectional attention"),
    ],
    ids=["masker", "originals", "unshifted", "late in the run", "one row in sixteen"],
)
def test_a_visible_target_fails_that_check_alone(faults, parts, found):
    failed = faults(**parts)
    assert list(failed) == ["targets"] and re.search(found, failed["targets"])


@pytest.mark.parametrize("network", ["PeeksBehindAZeroGate", "PeeksAndRulesATokenOut"])
def test_a_network_that_peeks_is_caught_and_every_check_still_reports(faults, capsys, network):
    failed = faults(architecture=plain(network))
    assert {"targets", "causality"} <= set(failed)
    assert re.search(r"at position (\d+) move by [\d.]+ with the tokens after position \1 ", failed["causality"])
    assert re.findall(r"^check/(\w+): ", capsys.readouterr().out, re.MULTILINE) == NAMES


class ObeysTheFirstRow(GptBert):
    def build(self, *args, **kwargs):
        model = super().build(*args, **kwargs)
        model.register_forward_pre_hook(lambda _, x: (*x[:2], bool(torch.as_tensor(x[2]).flatten()[0]), x[3]))
        return model


class CountsLeftPadding(GptBert):
    def build(self, *args, **kwargs):
        model = super().build(*args, **kwargs)
        model.register_forward_pre_hook(lambda _, x: (x[0], None if x[2] is True else x[1], *x[2:]))
        return model


@pytest.mark.parametrize(
    "parts, name, found",
    [
        ({"architecture": plain("PeeksInTraining")}, "causality", "training mode"),
        ({"architecture": plain("MixesRows")}, "causality", "of row 3 .* other rows"),
        ({"architecture": ObeysTheFirstRow(**SMALL), "objective": GptBertObjective()}, "causality", "rows among"),
        ({"architecture": plain("ReadsPadding"), "objective": Mlm()}, "padding", "on the right"),
        ({"architecture": CountsLeftPadding(**SMALL)}, "padding", "on the left"),
        ({"architecture": plain("HasASpareLayer")}, "gradients", r"reaches \S*spare.weight, \S*spare.bias\.$"),
        ({"architecture": plain("KeepsUnsavedNoise")}, "export", "other logits"),
    ],
    ids=["training mode", "rows", "mixed rows", "right", "left", "spare layer", "unsaved state"],
)
def test_a_fault_in_a_network_fails_the_check_of_its_kind(faults, parts, name, found):
    assert re.search(found, faults(**parts)[name])


class TwoScales(GptBertObjective):
    """One parameter is used in causal steps only, and the other never."""

    def __init__(self):
        super().__init__()
        self.rare, self.forgotten = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def loss_terms(self, scored):
        return {"scaled": scored.cross_entropy * (self.rare if scored.examples.causal else 1)}


def test_an_objectives_parameter_needs_a_gradient_in_one_kind_of_step(faults):
    assert faults(objective=TwoScales()) == {"gradients": "no gradient reaches objective.forgotten."}


def test_checking_leaves_the_parts_and_the_random_state_as_they_were(faults):
    objective, state = TwoScales(), torch.get_rng_state()
    faults(objective=objective)
    assert objective.rare == 1 and objective.rare.grad is None
    assert torch.equal(torch.get_rng_state(), state)


class WrongSign(Clm):
    def loss_terms(self, scored):
        return {"likelihood": (-scored.cross_entropy).exp()}


class HighFloor(Clm):
    def loss_terms(self, scored):
        return {"raised": scored.cross_entropy + 1000}


@pytest.mark.parametrize("parts", [{"objective": WrongSign()}, {"optimizer": AdamW(lr=1e-9)}], ids=["sign", "rate"])
def test_a_batch_that_is_not_learnt_fails_that_check_alone(faults, parts):
    failed = faults(architecture=plain("Sound"), **parts)
    assert list(failed) == ["overfitting"] and re.search(r", \d of its 60 targets", failed["overfitting"])


def test_a_loss_that_stays_high_passes_if_the_batch_is_slowly_learnt(check):
    verdicts = check(architecture=plain("Sound"), objective=HighFloor(), optimizer=AdamW(lr=1e-3))
    assert verdicts["check/overfitting"] == "passed"


class NoTargets(Clm):
    def examples(self, step):
        return replace(super().examples(step), targets=torch.full_like(step.tokens, NO_TARGET))


def test_an_objective_without_targets_does_not_pass(faults):
    assert "has a target" in faults(objective=NoTargets())["targets"]
