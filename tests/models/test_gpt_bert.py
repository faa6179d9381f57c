import copy
import math

import pytest
import torch
from torch.nn import functional as F

from babylm.errors import UserError
from babylm.models.base import BIDIRECTIONAL
from babylm.models.modeling_gpt_bert import (
    GptBertForCausalLM,
    GptBertForSequenceClassification,
    relative_buckets,
)
from benchmarks.reference_model import ReferenceModel, table_row
from tests.models.helpers import architecture, small_model, token_ids, vocabulary


@pytest.mark.parametrize(
    ("option", "types", "count"),
    [("tiny", 4096, 1_473_324), ("small", 8192, 29_892_164), ("base", 16384, 119_454_532)],
)
def test_each_size_has_the_published_number_of_parameters(option, types, count):
    with torch.device("meta"):
        model = architecture(option).build(vocabulary(types), 128, attention=BIDIRECTIONAL)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_distances_fall_into_the_worked_buckets_and_follow_the_formula():
    worked = torch.tensor([0, 1, -1, 16, 17, 32, 64, 128, 256, 511])
    assert relative_buckets(worked).tolist() == [31, 32, 30, 47, 48, 51, 54, 57, 60, 62]
    assert relative_buckets(torch.arange(-700, 700)).tolist() == [table_row(r) for r in range(-700, 700)]


def test_initial_weights_follow_the_recipe():
    torch.manual_seed(0)
    model = architecture("tiny").build(vocabulary(1000), 128, attention=BIDIRECTIONAL)
    # The standard deviation of a unit normal that is cut at 2.
    cut = 0.8796
    for name, weight in model.pretrained.state_dict().items():
        if "blend" in name:
            assert weight.tolist() == [0] * (len(weight) - 1) + [1]
        elif weight.dim() == 1:
            assert (weight == name.endswith("weight")).all(), name
        else:
            sigma = math.sqrt(2 / (5 * 128))
            if "feed_forward" in name:
                sigma /= math.sqrt(2 * (int(name.split(".")[2]) + 1))
            assert weight.abs().max() <= 2 * sigma * 1.0001, name
            assert weight.std() == pytest.approx(cut * sigma, rel=0.03), name


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("stride", [1, 7])
def test_logits_and_gradients_equal_those_of_the_plain_reference(causal, training, stride):
    model = small_model("tiny", dropout=0).double().train(training)
    reference = ReferenceModel(model.pretrained.state_dict(), layers=2, heads=2, dropout=0)
    ids = token_ids(2, 70)
    positions = torch.arange(0, ids.numel(), stride)
    found, expected = model(ids, None, causal, positions), reference(ids, causal, positions)
    torch.testing.assert_close(found, expected)
    with torch.no_grad():
        torch.testing.assert_close(model(ids, None, causal, positions), expected)
    for logits in (found, expected):
        F.cross_entropy(logits, ids.flatten()[positions]).backward()
    for name, parameter in model.pretrained.named_parameters():
        torch.testing.assert_close(parameter.grad, reference.named[name].grad, msg=name)


def test_dropout_stands_where_the_reference_has_it():
    model = small_model("tiny", dropout=0.25).train()
    reference = ReferenceModel(model.pretrained.state_dict(), layers=2, heads=2, dropout=0.25)
    reference.dropout = model.pretrained.head.dropout
    ids, results = token_ids(), []
    for run in (lambda at: model(ids, None, False, at), lambda at: reference(ids, False, at)):
        torch.manual_seed(5)
        results.append(run(torch.arange(ids.numel())))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


def test_rows_longer_than_the_farthest_bucket_equal_the_reference():
    model = small_model("tiny", layers=1, width=8)
    reference = ReferenceModel(model.pretrained.state_dict(), layers=1, heads=2, dropout=0)
    ids, ends = token_ids(1, 530), torch.tensor([0, 529])
    with torch.no_grad():
        torch.testing.assert_close(model(ids, None, False, ends), reference(ids, False, ends))


def test_each_row_gets_the_attention_that_it_asks_for():
    model, ids = small_model("tiny"), token_ids()
    causal = torch.tensor([True, False, True])
    mixed = model(ids, None, causal, None).unflatten(0, ids.shape)
    for row in range(3):
        torch.testing.assert_close(mixed[row], model(ids[row : row + 1], None, bool(causal[row]), None))


def test_bfloat16_autocast_stays_close_to_float32():
    model, ids, gradients = small_model("tiny", dropout=0).train(), token_ids(4, 40), []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            logits = model(ids, None, True, None)
        loss = F.cross_entropy(logits.float(), ids.flatten())
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))]))
    assert logits.dtype == torch.bfloat16
    assert F.cosine_similarity(*gradients, dim=0) > 0.995


@pytest.mark.parametrize("beams", [1, 3])
def test_generating_with_the_cache_and_left_padding_gives_the_tokens_of_plain_passes(beams):
    model, ids = small_model("tiny", causal=True).pretrained, token_ids(2, 20)
    mask = torch.ones_like(ids)
    mask[0, :5] = 0
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "num_beams": beams}
    cached = model.generate(ids, attention_mask=mask, **options)
    assert cached[0, 5:].tolist() == model.generate(ids[:1, 5:], use_cache=False, **options)[0].tolist()
    assert cached[1].tolist() == model.generate(ids[1:], use_cache=False, **options)[0].tolist()


def test_positions_and_a_mask_of_pairs_let_two_endings_share_a_prefix():
    model, ids = small_model("tiny", causal=True).pretrained, token_ids(1, 7)
    seen = torch.ones(7, 7, dtype=torch.bool).tril()
    seen[5:, 3:5] = False
    depths = torch.tensor([[0, 1, 2, 3, 4, 3, 4]])
    expected = model(ids[:, [0, 1, 2, 5, 6]]).logits[:, 3:]
    for mask in (seen, ~seen * -1e9):
        found = model(ids, attention_mask=mask[None, None], position_ids=depths).logits[:, 5:]
        torch.testing.assert_close(found, expected)


def test_labels_give_the_loss_of_the_task_that_the_model_was_trained_on():
    masked, ids = small_model("tiny").pretrained, token_ids()
    output = masked(ids, labels=ids)
    torch.testing.assert_close(output.loss, F.cross_entropy(output.logits.mT, ids))
    masked.config.babylm_backend = "mntp"
    for model in (masked, GptBertForCausalLM(masked.config).eval()):
        output = model(ids, labels=ids)
        torch.testing.assert_close(output.loss, F.cross_entropy(output.logits[:, :-1].mT, ids[:, 1:]))


@pytest.mark.parametrize("causal", [False, True])
def test_the_sequence_classifier_reads_the_whole_sentence_and_no_padding(causal):
    config = copy.deepcopy(small_model("tiny", causal).pretrained.config)
    model, ids = GptBertForSequenceClassification(config).eval(), token_ids(1, 6)
    alone = model(ids).logits
    for sides in [(3, 0), (0, 3)]:
        padded = model(F.pad(ids, sides, value=3), attention_mask=F.pad(torch.ones_like(ids), sides))
        torch.testing.assert_close(padded.logits, alone)
    assert not torch.allclose(model(torch.cat([ids[:, :-1], ids[:, :1]], 1)).logits, alone)


@pytest.mark.parametrize(
    ("count", "labels", "loss"),
    [
        (1, [[0.5], [2.0]], F.mse_loss),
        (3, [2, 0], F.cross_entropy),
        (3, [[1.0, 0, 1], [0, 0, 1]], F.binary_cross_entropy_with_logits),
    ],
)
def test_the_sequence_classifier_picks_its_loss_from_the_labels(count, labels, loss):
    config, labels = small_model("tiny").pretrained.config, torch.tensor(labels)
    config.num_labels = count
    output = GptBertForSequenceClassification(config)(token_ids(2), labels=labels)
    torch.testing.assert_close(output.loss, loss(output.logits, labels))


def test_added_tokens_get_logits_and_change_no_others():
    model, ids = small_model("tiny").pretrained, token_ids()
    before = model(ids).logits
    model.resize_token_embeddings(64, mean_resizing=False)
    assert model(ids).logits.shape[-1] == 64
    torch.testing.assert_close(model(ids).logits[..., :60], before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"dropout": 1}, "model.dropout"), ({"layers": 0}, "model.layers"), ({"heads": 3}, "multiple of model.heads")],
)
def test_impossible_sizes_are_refused_by_their_key(changes, message):
    with pytest.raises(UserError, match=message):
        architecture("tiny", **changes)
