from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from babylm.masking.amlm_soft import SoftAmlmMasker
from babylm.masking.base import Masker
from babylm.masking.corruption import Corruption
from babylm.masking.frequency import FrequencyMasker
from babylm.masking.noise import Noise
from babylm.masking.smoothed import SmoothedMasker
from babylm.masking.span import SpanMasker
from babylm.masking.standard import StandardMasker
from babylm.models.gpt_bert import GptBert
from babylm.objectives.base import NO_TARGET as NO
from babylm.objectives.base import Scoring, Step
from babylm.objectives.clm import Clm
from babylm.objectives.gpt_bert import GptBertObjective
from babylm.objectives.mlm import Mlm
from babylm.objectives.mntp import Mntp
from babylm.objectives.mtp import Mtp
from babylm.objectives.prediction import head_and_loss
from babylm.objectives.rtd import Rtd
from babylm.objectives.shapes import arranged, padded
from babylm.tokenization.vocabulary import Vocabulary

BOS, PAD, MASK, A, B, C = 1, 3, 4, 10, 11, 12
VOCABULARY = Vocabulary(size=200, bos_id=BOS, eos_id=2, pad_id=PAD, mask_id=MASK, special_ids=(0, 1, 2, 3, 4))
OBJECTIVES = [Clm(), Mtp(), Mlm(), Mntp(), GptBertObjective(), GptBertObjective(3, "rows"), Rtd()]
every_objective = pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda objective: type(objective).__name__)


class MaskOnly(Masker):
    """Always shows the mask, at the given tokens."""

    def __init__(self, *tokens):
        self.tokens = torch.tensor(tokens, dtype=torch.long)

    def choose(self, tokens, maskable, rate, noise):
        return torch.isin(tokens, self.tokens)

    def corruption_noise(self, maskable, noise):
        return torch.zeros(maskable.shape)


def step_of(tokens, masker=None, number=0, total=100):
    tokens = torch.as_tensor(tokens)
    mask = tokens != PAD if (tokens == PAD).any() else None
    noise = Noise(tokens, 0, number)
    return Step(tokens, mask, number, total, 0.3, noise, masker or StandardMasker(), Corruption(VOCABULARY))


def random_rows(rows=8, length=24):
    tokens = torch.randint(5, 200, (rows, length), generator=torch.Generator().manual_seed(0))
    tokens[:, 0] = BOS
    return tokens


def model_for(objective):
    torch.manual_seed(0)
    return objective.build(GptBert(layers=2, width=16, heads=2, feed_forward=32, dropout=0.0), VOCABULARY, 32)


@pytest.mark.parametrize(
    "objective, inputs, targets, causal",
    [
        (Clm(), [BOS, A, B, C, PAD], [A, B, C, NO, NO], True),
        (Mtp(), [BOS, A, B, C, PAD], [B, C, NO, NO, NO], True),
        (Mtp(3), [BOS, A, B, C, PAD], [C, NO, NO, NO, NO], True),
        (Mlm(), [BOS, A, MASK, C, PAD], [NO, NO, B, NO, NO], False),
        (Mntp(), [BOS, A, MASK, C, PAD], [NO, B, NO, NO, NO], False),
    ],
)
def test_each_target_stands_at_the_position_that_predicts_it_and_padding_is_none(objective, inputs, targets, causal):
    examples = objective.examples(step_of([[BOS, A, B, C, PAD]], MaskOnly(B, PAD)))
    assert (examples.inputs.tolist(), examples.targets.tolist(), examples.causal) == ([inputs], [targets], causal)


def test_mntp_does_not_mask_a_first_token_that_nothing_could_predict():
    assert Mntp().examples(step_of([[A, B]], MaskOnly(A))).inputs.tolist() == [[A, B]]


@pytest.mark.parametrize("switch_at, expected", [(0.5, [B] * 5 + [A] * 5), (0.2, [B] * 2 + [A] * 8)])
def test_mtp_switches_to_the_next_token_at_its_share_of_the_run(switch_at, expected):
    steps = [step_of([[BOS, A, B, C]], number=number, total=10) for number in range(10)]
    assert [Mtp(2, switch_at).examples(step).targets[0, 0] for step in steps] == expected


@pytest.mark.parametrize("ratio", [15, 2])
def test_gpt_bert_takes_one_causal_step_after_each_run_of_masked_ones(ratio):
    steps = [step_of(random_rows(), number=number) for number in range(2 * ratio + 2)]
    assert [GptBertObjective(ratio).examples(step).causal for step in steps] == ([False] * ratio + [True]) * 2


def test_mixed_rows_are_causal_and_masked_in_the_ratio_and_only_masked_ones_feed_back():
    objective, step = GptBertObjective(3, "rows"), step_of(random_rows())
    examples = objective.examples(step)
    causal = examples.causal
    assert causal.sum() == 2
    assert torch.equal(examples.inputs[causal], step.tokens[causal])
    assert torch.equal(examples.targets[causal, :-1], step.tokens[causal, 1:])
    assert torch.equal(examples.targets[~causal], Mntp().examples(step).targets[~causal])
    outcome = objective.loss(model_for(objective), examples, Scoring(wants_outcome=True)).outcome
    assert outcome.tokens[outcome.was_masked].tolist() == [t for t in examples.targets[~causal].flatten() if t != NO]


@pytest.mark.parametrize("objective, distance", [(Mlm(), 0), (Mntp(), 1)])
def test_a_masked_target_is_in_the_input_only_as_often_as_it_is_kept_on_purpose(objective, distance):
    examples = objective.examples(step_of(random_rows(1000, 64)))
    rows, places = (examples.targets != NO).nonzero(as_tuple=True)
    visible = examples.inputs[rows, places + distance] == examples.targets[rows, places]
    assert visible.float().mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("objective", OBJECTIVES[:-1], ids=lambda objective: type(objective).__name__)
def test_changing_a_target_does_not_change_the_prediction_of_it(objective):
    model, predictions = model_for(objective), []
    for target in (A, B):
        tokens = torch.tensor([[BOS, 20, 21, target, 22, 23]] * 4)
        examples = objective.examples(step_of(tokens, MaskOnly(A, B)))
        positions = (examples.targets.flatten() == target).nonzero().flatten()
        assert len(positions) == 4
        predictions.append(model(examples.inputs, None, examples.causal, positions))
    assert torch.equal(*predictions)


@pytest.mark.parametrize("objective", OBJECTIVES[:-1], ids=lambda objective: type(objective).__name__)
def test_loss_z_loss_and_outcome_are_those_of_the_full_logits(objective):
    model, examples = model_for(objective), objective.examples(step_of(random_rows()))
    logits, targets = model(examples.inputs, None, examples.causal, None), examples.targets.flatten()
    # Make some predictions right.
    targets[::2] = torch.where(targets[::2] == NO, NO, logits.argmax(dim=1)[::2])
    result, scored = objective.loss(model, examples, Scoring(1e-4, wants_outcome=True)), targets != NO
    torch.testing.assert_close(result.losses[0], functional.cross_entropy(logits, targets, reduction="sum"))
    torch.testing.assert_close(result.penalty, 1e-4 * logits[scored].logsumexp(dim=1).square().sum())
    if objective.uses_masking:
        assert torch.equal(result.outcome.correct, (logits.argmax(dim=1) == targets)[scored])
    else:
        assert result.outcome is None


@every_objective
def test_padding_changes_no_loss(objective):
    model, tokens, masker = model_for(objective), random_rows(1), MaskOnly(*range(5, 80))
    plain = objective.examples(step_of(tokens, masker))
    filled = objective.examples(step_of(functional.pad(tokens, (0, 7), value=PAD), masker))
    assert torch.equal(plain.counts(), filled.counts())
    torch.testing.assert_close(*(objective.loss(model, e, Scoring()).losses for e in (plain, filled)))


@pytest.mark.parametrize("objective", [Mlm(), Mntp(), Clm(), Rtd()])
def test_a_batch_with_nothing_to_predict_has_no_loss_and_zero_gradients_everywhere(objective):
    model = model_for(objective)
    losses = objective.loss(model, objective.examples(step_of([[BOS, PAD]])), Scoring(1e-4, True)).losses
    losses.sum().backward()
    assert not losses.any()
    assert all(not parameter.grad.any() for parameter in model.parameters())


def test_rtd_shows_the_discriminator_samples_of_the_generator_and_labels_real_changes():
    objective, seen = Rtd(), {}
    model = model_for(objective)
    chances = torch.zeros(200).index_put((torch.tensor([MASK, A, B]),), torch.tensor([0.5, 0.375, 0.125]))
    model["generator"].register_forward_hook(lambda _, __, logits: (chances + 1e-30).log().expand_as(logits))
    model["discriminator"].register_forward_hook(lambda _, args, logits: seen.update(ids=args[0], logits=logits))
    tokens = torch.tensor([[BOS, C, A, C, PAD]] * 2000)
    examples = objective.examples(step_of(tokens, MaskOnly(A)))
    result = objective.loss(model, examples, Scoring())

    assert torch.equal(seen["ids"][:, [0, 1, 3, 4]], tokens[:, [0, 1, 3, 4]])
    assert set(seen["ids"][:, 2].tolist()) == {A, B}
    assert (seen["ids"][:, 2] == B).float().mean() == pytest.approx(0.25, abs=0.03)
    margin = seen["logits"].view(2000, 5, 2).diff()[:, 1:4, 0]
    replaced = (seen["ids"] == B)[:, 1:4].float()
    expected = [
        -2000 * chances[A].log(),
        functional.binary_cross_entropy_with_logits(margin, replaced, reduction="sum"),
    ]
    torch.testing.assert_close(result.losses, torch.stack(expected), rtol=1e-4, atol=0)
    assert examples.counts().tolist() == [2000, 6000]


class RefuseHostReads(TorchDispatchMode):
    """Fails at the operations that make a GPU's host wait."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not any(name in str(function) for name in ("_local_scalar", "nonzero", "masked_select")), function
        if "aten.index." in str(function):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return function(*args, **(kwargs or {}))


@every_objective
@pytest.mark.parametrize("kind", [StandardMasker, SpanMasker, FrequencyMasker, SmoothedMasker, SoftAmlmMasker])
@pytest.mark.parametrize("compiled", [None, head_and_loss])
def test_with_a_fixed_room_masking_and_the_loss_read_nothing_back_and_the_loss_is_the_same(objective, kind, compiled):
    model, masker = model_for(objective), kind()
    masker.setup(torch.arange(200), 0.3)
    step = step_of(random_rows(32), masker)
    with RefuseHostReads():
        examples = objective.examples(step)
    (fixed,) = arranged([examples])
    with RefuseHostReads():
        static = objective.loss(model, fixed, Scoring(1e-4, True, compiled=compiled))
        gradients = torch.autograd.grad(static.losses.sum() + static.penalty, list(model.parameters()))
        if kind is SoftAmlmMasker and static.outcome:
            masker.observe(static.outcome)
    counted = objective.loss(model, examples, Scoring(1e-4, True))
    torch.testing.assert_close((static.losses, static.penalty), (counted.losses, counted.penalty))
    expected = torch.autograd.grad(counted.losses.sum() + counted.penalty, list(model.parameters()))
    torch.testing.assert_close(gradients, expected, atol=1e-3, rtol=1e-3)
    if static.outcome:
        for part in ("tokens", "correct", "loss"):
            sums = [getattr(found, part)[found.was_masked].sum() for found in (static.outcome, counted.outcome)]
            torch.testing.assert_close(*sums)


def test_a_masker_that_overflows_the_room_gets_the_loss_of_all_its_targets():
    model, examples = model_for(Mlm()), Mlm().examples(step_of(random_rows(64), MaskOnly(*range(200))))
    (usual,), (fixed,) = (arranged([e]) for e in (Mlm().examples(step_of(random_rows(64))), examples))
    assert usual.room < examples.counts() <= fixed.room
    expected = functional.cross_entropy(model(examples.inputs, None, False, None), examples.targets.flatten())
    torch.testing.assert_close(Mlm().loss(model, fixed, Scoring()).losses[0], expected * examples.counts()[0])


def test_the_room_is_one_for_all_mask_rates_of_a_run_and_causal_rows_come_first():
    step = replace(step_of(random_rows(128, 128)), highest_rate=0.3)
    for number, rate in enumerate((0.3, 0.22, 0.15)):
        examples = GptBertObjective(1, "rows").examples(replace(step, rate=rate, number=number))
        (fixed,) = arranged([examples])
        assert (fixed.room, fixed.causal_rows, fixed.causal.tolist()) == (11_008, 64, [True] * 64 + [False] * 64)
        assert torch.equal(fixed.inputs[:64], step.tokens[examples.causal])
        assert torch.equal(fixed.targets[64:], examples.targets[~examples.causal])


@every_objective
@pytest.mark.parametrize("length, expected", [(9, 16), (16, 16), (17, 24)])
def test_uneven_rows_get_one_of_few_lengths_always_a_mask_and_the_same_loss(objective, length, expected):
    model, examples = model_for(objective), objective.examples(step_of(random_rows(8, length)))
    longer = padded(examples, 24)
    assert longer.attention_mask.shape == longer.inputs.shape == (8, expected)
    torch.testing.assert_close(*(objective.loss(model, e, Scoring()).losses for e in (examples, longer)))
