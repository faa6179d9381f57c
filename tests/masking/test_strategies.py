import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from babylm.errors import UserError
from babylm.masking.adaptive import Outcome
from babylm.masking.amlm import AmlmMasker
from babylm.masking.amlm_paper import PaperAmlmMasker
from babylm.masking.amlm_soft import SoftAmlmMasker
from babylm.masking.base import rescale
from babylm.masking.corruption import Corruption
from babylm.masking.frequency import FrequencyMasker
from babylm.masking.noise import Noise
from babylm.masking.schedule import RateSchedule
from babylm.masking.smoothed import SmoothedMasker
from babylm.masking.span import SpanMasker
from babylm.masking.standard import StandardMasker
from babylm.tokenization.vocabulary import Vocabulary

COUNTS = torch.tensor([99, 9, 1, 0])
ROW = [0, 0, 1, 2]
MASKERS = [StandardMasker, SpanMasker, FrequencyMasker, SmoothedMasker, AmlmMasker, PaperAmlmMasker, SoftAmlmMasker]
# The special ids are not the first ones, as in a pretrained tokenizer.
VOCABULARY = Vocabulary(size=30, bos_id=7, eos_id=8, pad_id=0, mask_id=29, special_ids=(0, 7, 8, 15, 29))


def close(expected):
    return pytest.approx(expected, abs=6e-5)


def ready(masker, counts=COUNTS):
    masker.setup(counts, 0.3)
    return masker


def chosen(masker, row=ROW, rate=0.3, rows=100_000):
    tokens = torch.tensor(row).repeat(rows, 1)
    return masker.choose(tokens, torch.ones_like(tokens, dtype=torch.bool), rate, Noise(tokens, 1))


def assert_rates(choices, expected):
    """Within four standard errors at each place of the row."""
    for rate, wanted in zip(choices.float().mean(dim=0).tolist(), expected, strict=True):
        assert abs(rate - wanted) <= 4 * math.sqrt(wanted * (1 - wanted) / len(choices)) + 1e-4


def rescaled(weights, row=ROW):
    return rescale(torch.as_tensor(weights)[row][None], torch.ones(1, len(row), dtype=torch.bool), 0.3)[0].tolist()


def taught(masker):
    """Right 9 of 9, 0 of 9, 1 of 3 and 0 of 0 times, with summed losses of 0.9, 27, 4.5 and 0."""
    tokens = torch.tensor([0] * 9 + [1] * 9 + [2] * 3)
    correct = torch.tensor([True] * 9 + [False] * 9 + [True, False, False])
    yes = torch.ones_like(correct)
    masker.observe(Outcome(tokens, yes, yes, correct, torch.tensor([0.1, 3.0, 1.5])[tokens]))
    # Positions of causal rows are scored too, but say nothing about masking.
    masker.observe(Outcome(tokens, ~yes, yes, ~correct, torch.ones(21)))
    return masker


def updated(masker):
    taught(ready(masker)).update(0.3)
    return masker


def test_standard_masking_chooses_every_type_at_the_rate():
    assert_rates(chosen(StandardMasker()), [0.3] * 4)


def test_frequency_masking_has_the_worked_weights_and_rates():
    assert ready(FrequencyMasker(1.0)).weights.tolist() == close([0.0248, 0.2484, 1.2422, 2.4845])
    masker, expected = ready(FrequencyMasker()), [0.2602, 0.2602, 0.2849, 0.3946]
    assert rescaled(masker.weights) == close(expected)
    assert_rates(chosen(masker), expected)


def test_rescaling_ignores_special_tokens_and_caps_probabilities():
    maskable = torch.tensor([[False, True, True, True], [False] * 4])
    found = rescale(torch.tensor([[50.0, 1, 1, 18]] * 2), maskable, 0.5)
    assert found.tolist() == [close([0, 0.075, 0.075, 0.95]), [0] * 4]


@pytest.mark.parametrize("smoothing, weights", [(0.7, [0.0401, 0.2148, 1, 1]), (0, [1, 1, 1, 1])])
def test_smoothed_masking_draws_without_replacement_by_the_worked_weights(smoothing, weights):
    masker = ready(SmoothedMasker(smoothing))
    assert masker.log_weights.exp().tolist() == close(weights)
    expected = [0.0] * 4
    for first, second in itertools.permutations(range(4), 2):
        chance = weights[first] / sum(weights) * weights[second] / (sum(weights) - weights[first])
        expected[first] += chance
        expected[second] += chance
    assert_rates(chosen(masker, [0, 1, 2, 3], rate=0.5), expected)


@pytest.mark.parametrize("length, rate, wanted", [(20, 0.3, 6), (11, 0.15, 2), (2, 0.15, 1)])
def test_smoothed_masking_takes_an_exact_number_and_at_least_one(length, rate, wanted):
    choices = chosen(ready(SmoothedMasker()), (ROW * 5)[:length], rate, rows=200)
    assert set(choices.sum(dim=1).tolist()) == {wanted}


@pytest.mark.parametrize("length", [4, 12, 127])
def test_spans_cover_the_share_in_short_and_long_rows(length):
    choices = chosen(SpanMasker(), (ROW * 32)[:length], rows=20_000)
    assert choices.float().mean() == pytest.approx(0.3, abs=0.005)
    assert (choices.sum(dim=1) - 0.3 * length).abs().max() < 3


def test_spans_favour_no_type():
    rates = chosen(SpanMasker(), [0, 1, 2, 3] * 32, rows=5000).view(-1, 4).float().mean(dim=0)
    assert rates.tolist() == pytest.approx([0.3] * 4, abs=0.005)


@pytest.mark.parametrize("longest", [1, 3, 5])
def test_span_lengths_are_equally_likely_up_to_the_longest(longest):
    # At so low a rate two spans seldom touch, so a run of chosen tokens is one span.
    choices = chosen(SpanMasker(longest), [0] * 20_000, rate=0.004, rows=100)
    edges = torch.nn.functional.pad(choices.long(), (1, 1)).diff().flatten()
    lengths = (edges == -1).nonzero() - (edges == 1).nonzero()
    shares = [(lengths == length).float().mean().item() for length in range(1, longest + 1)]
    assert shares == pytest.approx([1 / longest] * longest, abs=0.035)


def test_a_span_is_corrupted_as_a_whole():
    tokens = torch.full((2000, 100), 3)
    masked = Corruption(VOCABULARY).apply(SpanMasker(), tokens, 0.01, Noise(tokens, 0))
    neighbours = masked.chosen[:, 1:] & masked.chosen[:, :-1]
    alike = masked.shows_mask[:, 1:] == masked.shows_mask[:, :-1]
    assert alike[neighbours].float().mean() > 0.99  # independent draws would give 0.68


@pytest.mark.parametrize(
    "kind, scores, table",
    [
        (AmlmMasker, None, [0.2456, 0.3473, 0.3106, 0.2965]),
        (PaperAmlmMasker, [0.95, 0.05, 0.375, 0.5], [0.1152, 0.4608, 0.3360, 0.2880]),
        (SoftAmlmMasker, [1, 0, 0.5238, 0.5565], [0.1027, 0.5137, 0.2985, 0.2850]),
    ],
)
def test_adaptive_maskers_have_the_worked_tables_and_mask_by_them(kind, scores, table):
    masker = taught(ready(kind()))
    assert masker.table.tolist() == close([0.3] * 4)
    if scores:
        assert masker.scores(*masker.tally.float()).tolist() == close(scores)
    masker.update(0.3)
    assert masker.table.tolist() == close(table)
    assert not masker.tally.any()
    assert_rates(chosen(masker), [table[token] * 1.2 / sum(table[t] for t in ROW) for token in ROW])


def test_amlm_gives_the_worked_row():
    assert rescaled(updated(AmlmMasker()).table) == close([0.2565, 0.2565, 0.3627, 0.3243])


def test_without_rescaling_amlm_masks_by_its_table_and_falls_under_the_rate():
    assert_rates(chosen(updated(AmlmMasker(rescale=False))), [0.2456, 0.2456, 0.3473, 0.3106])


def test_amlm_lambda_sets_how_far_the_table_follows_the_model_within_the_clamp():
    assert updated(AmlmMasker(amlm_lambda=0)).table.tolist() == close([0.3] * 4)
    table = AmlmMasker(amlm_lambda=1).next_table(torch.tensor([999.0, 999, 999, 0]), torch.full((4,), 999.0), 0.3)
    assert table.tolist() == close([0.01, 0.01, 0.01, 0.80])


def test_only_the_published_amlm_remembers_its_last_table():
    ours, published = updated(AmlmMasker()), updated(PaperAmlmMasker())
    ours.update(0.3)
    published.update(0.3)
    assert ours.table.tolist() == close([0.3] * 4)
    blended = [0.2 * weight + 0.8 * 0.3 * 0.5 for weight in [0.1152, 0.4608, 0.3360, 0.2880]]
    assert published.table.tolist() == close([weight * 1.2 / sum(blended) for weight in blended])


def test_soft_amlm_counts_only_positions_that_showed_the_mask():
    masker, yes = taught(ready(SoftAmlmMasker())), torch.tensor([True])
    masker.observe(Outcome(torch.tensor([1]), yes, ~yes, yes, torch.tensor([50.0])))
    masker.update(0.3)
    assert masker.table.tolist() == close([0.1027, 0.5137, 0.2985, 0.2850])


@pytest.mark.parametrize("kind", MASKERS)
@given(st.lists(st.lists(st.integers(0, 29), min_size=9, max_size=9), min_size=1, max_size=5), st.floats(0.01, 0.99))
def test_special_tokens_are_never_chosen_and_only_chosen_tokens_change(kind, rows, rate):
    tokens, masker = torch.tensor(rows), ready(kind(), torch.arange(30))
    is_special = torch.isin(tokens, torch.tensor(VOCABULARY.special_ids))
    assert not (masker.choose(tokens, ~is_special, rate, Noise(tokens, 0)) & is_special).any()
    masked = Corruption(VOCABULARY).apply(masker, tokens, rate, Noise(tokens, 0))
    assert not (masked.chosen & is_special).any()
    assert torch.equal(masked.inputs[~masked.chosen], tokens[~masked.chosen])


def test_a_chosen_token_is_masked_swapped_or_kept_80_10_10():
    tokens = torch.full((2000, 200), 3)
    masked = Corruption(VOCABULARY).apply(StandardMasker(), tokens, 0.5, Noise(tokens, 0))
    shares = masked.inputs[masked.chosen].bincount(minlength=30) / masked.chosen.sum()
    others = [token for token in range(30) if token not in (*VOCABULARY.special_ids, 3)]
    assert shares[29] == pytest.approx(0.8, abs=0.004)
    assert shares[3] == pytest.approx(0.1 + 0.1 / 25, abs=0.003)
    assert shares[others].tolist() == pytest.approx([0.1 / 25] * 24, abs=0.0006)
    assert not shares[[0, 7, 8, 15]].any()


def test_the_rate_goes_in_a_straight_line_from_the_first_step_to_the_last():
    assert [RateSchedule().at(step, 4) for step in range(4)] == pytest.approx([0.30, 0.25, 0.20, 0.15])


@pytest.mark.parametrize("rate", [0, 1, -0.1, 15])
def test_a_rate_outside_the_open_interval_is_refused_by_name(rate):
    with pytest.raises(UserError, match=r"masking\.mask_ratio_end"):
        RateSchedule(0.3, rate)
