"""The contract of `LanguageModel`, for each architecture and attention."""

import functools

import pytest
import torch
from torch.nn import functional as F

from tests.models.helpers import architecture, small_model, token_ids, vocabulary, with_hidden

CASES = {
    "gpt_bert-causal": ("tiny", True, {}),
    "gpt_bert-bidirectional": ("tiny", False, {}),
    "gpt2": ("gpt2", True, {}),
    "llama": ("llama", True, {}),
    "deberta": ("deberta", False, {}),
    "hf-gpt_neox": ("hf", True, {}),
    "hf-opt": ("hf", True, {"config": "opt"}),
    "hf-roberta": ("hf", False, {"config": "roberta"}),
    "hf-bert-decoder": ("hf", True, {"config": "bert", "overrides": {"is_decoder": True}}),
    "rotary-causal": ("rotary_tiny", True, {}),
    "rotary-bidirectional": ("rotary_tiny", False, {}),
    "lstm": ("lstm.Lstm", True, {}),
    "plain-causal": ("networks.Transformer", True, {}),
    "plain-bidirectional": ("networks.Transformer", False, {}),
    "own-block": ("squared_relu.SquaredReluGptBert", False, {}),
}
every_model = pytest.mark.parametrize("case", CASES)
named_models = pytest.mark.parametrize("case", ["gpt_bert-causal", "gpt2", "llama", "deberta", "plain-causal"])


def make(case, **more):
    option, causal, changes = CASES[case]
    return small_model(option, causal, **changes, **more), causal


def padded_batch():
    ids = token_ids()
    mask = torch.ones_like(ids, dtype=torch.bool)
    mask[0, :4] = mask[1, -3:] = False
    return ids, mask


@every_model
def test_a_position_sees_later_tokens_exactly_if_the_attention_is_bidirectional(case):
    model, causal = make(case, dropout=0)
    ids = token_ids(1)
    changed = torch.cat([ids[:, :6], ids[:, 6:].flip(1)], 1)
    for training in (False, True):
        before, after = (model.train(training)(row, None, causal, None) for row in (ids, changed))
        assert torch.equal(before[:6], after[:6]) == causal
        assert not torch.allclose(before[6:], after[6:])


@every_model
@pytest.mark.parametrize("training", [False, True])
def test_padding_on_either_side_changes_no_logit(case, training):
    model, causal = make(case, dropout=0)
    ids, mask = padded_batch()
    logits = model.train(training)(ids, mask, causal, None).unflatten(0, ids.shape)
    for row in range(len(ids)):
        alone = model(ids[row, mask[row]][None], None, causal, None)
        torch.testing.assert_close(logits[row, mask[row]], alone, atol=1e-5, rtol=1e-5)


@every_model
def test_a_row_of_only_padding_gives_no_nan(case):
    model, causal = make(case)
    ids, mask = padded_batch()
    mask[2] = False
    logits = model.train()(ids, mask, causal, None)
    logits.square().mean().backward()
    assert logits.isfinite().all() and all(weight.grad.isfinite().all() for weight in model.parameters())


@every_model
def test_the_head_runs_on_the_scored_positions_only_and_gives_the_logits_of_the_export(case):
    model, causal = make(case)
    ids, positions = token_ids(), torch.tensor([30, 2, 17])
    expected = model.pretrained(input_ids=ids).logits.flatten(0, 1)[positions]
    head, widths = model.pretrained.get_output_embeddings() or model.pretrained.head, []
    head.register_forward_hook(lambda _, inputs, output: widths.append(inputs[0].shape[:-1].numel()))
    torch.testing.assert_close(model(ids, None, causal, positions), expected, atol=1e-5, rtol=1e-5)
    assert widths == [3]


@every_model
def test_the_hidden_states_are_those_of_the_headless_model_at_the_scored_positions(case):
    model, causal = make(case)
    ids, positions = token_ids(), torch.tensor([30, 2, 17])
    logits, hidden = with_hidden(model, ids, None, causal, positions)
    expected = model.pretrained.base_model(input_ids=ids).last_hidden_state.flatten(0, 1)[positions]
    torch.testing.assert_close(hidden, expected, atol=1e-5, rtol=1e-5)
    assert torch.equal(logits, model(ids, None, causal, positions)) and hidden.requires_grad and model.width == 32


@every_model
def test_with_nothing_to_score_every_parameter_still_gets_a_gradient(case):
    model, causal = make(case)
    logits = model.train()(token_ids(), None, causal, torch.arange(0))
    logits.sum().backward()
    assert logits.shape == (0, 60)
    assert all(weight.grad is not None and not weight.grad.any() for weight in model.parameters())


@every_model
def test_dropout_follows_its_key_and_the_global_seed(case):
    def logits(rate, seed):
        model, causal = make(case, dropout=rate)
        torch.manual_seed(seed)
        return model.train()(token_ids(), None, causal, None)

    still, light = logits(0, 1), logits(0.05, 1)
    assert torch.equal(still, logits(0, 2))
    assert torch.equal(light, logits(0.05, 1)) and not torch.equal(light, logits(0.05, 2))
    assert 0 < (light - still).norm() < (logits(0.5, 1) - still).norm()


@pytest.mark.parametrize("case", ["gpt_bert-bidirectional", "deberta", "hf-roberta", "plain-bidirectional"])
def test_the_head_for_replaced_tokens_has_two_named_labels_and_no_idle_parameter(case):
    model, _ = make(case, head="replaced")
    logits = model(token_ids(), None, False, torch.tensor([1, 5, 20]))
    logits.sum().backward()
    assert logits.shape == (3, 2) and all(weight.grad is not None for weight in model.parameters())
    assert model.pretrained.config.id2label == {0: "original", 1: "replaced"}


@pytest.mark.parametrize(
    ("option", "changes"),
    [("tiny", {}), ("deberta", {}), ("networks.Transformer", {}), ("hf", {"config": "bert"})],
    ids=str,
)
def test_the_generator_for_replaced_tokens_is_smaller(option, changes):
    large = architecture(option, **changes)
    models = [each.build(vocabulary(), 64, attention=large.attention) for each in (large, large.shrunk())]
    sizes = [sum(weight.numel() for weight in model.parameters()) for model in models]
    assert sizes[1] < 0.7 * sizes[0]


@named_models
def test_the_body_compiles_once_without_a_graph_break_and_keeps_its_results(case, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, fullgraph=True, backend=backend))
    model, causal = make(case, layers=1, dropout=1e-9)
    ids, mask = padded_batch()
    calls = [(causal, torch.tensor([4, 13])), (causal != case.startswith("gpt_bert"), torch.arange(24, 36))]
    keys = list(model.state_dict())

    def results():
        logits = torch.cat([model.train()(ids, mask, *call) for call in calls])
        return logits, torch.autograd.grad(logits.square().mean(), list(model.parameters()))

    expected = results()
    model.compile_body()
    torch.testing.assert_close(results(), expected, atol=1e-5, rtol=1e-4)
    model.eval()(ids[:, :5], None, causal, None)
    assert len(graphs) == 1 and list(model.state_dict()) == keys


@pytest.mark.gpu
@named_models
@pytest.mark.parametrize("fast", [False, True], ids=["float32", "bf16-compiled"])
def test_a_gpu_gives_the_loss_and_gradients_of_the_cpu(case, fast):
    model, causal = make(case, dropout=0)

    def results(device):
        ids, mask = (tensor.to(device) for tensor in padded_batch())
        positions = mask.flatten().nonzero()[:, 0]
        with torch.autocast(device, torch.bfloat16, enabled=fast and device == "cuda"):
            logits = model.to(device).train()(ids, mask, causal, positions)
        loss = F.cross_entropy(logits.float(), ids.flatten()[positions])
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        return loss.item(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()

    loss, gradient = results("cpu")
    if fast:
        model.compile_body()
    gpu_loss, gpu_gradient = results("cuda")
    assert gpu_loss == pytest.approx(loss, rel=2e-2 if fast else 1e-3)
    assert F.cosine_similarity(gradient, gpu_gradient, dim=0) > (0.99 if fast else 0.9999)
