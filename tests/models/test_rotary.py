import math

import pytest
import torch
from torch.nn import functional as F

from babylm import UserError
from babylm.hf.load import load_model
from babylm.models.rotary import Dropout, Rotary, attend
from tests import commands
from tests.lab import options, read_metrics

SIZES = {"layers": 4, "width": 48, "heads": 2, "feed_forward": 40}
SWITCHES = [
    *({}, {"values": "first"}, {"values": "own"}, {"activation": "relu2"}, {"rotary_base": 50}, {"rotary_base": None}),
    *({"soft_cap": 2}, {"soft_cap": None}, *({key: False} for key in ("qk_norm", "shortcut", "unet", "gate"))),
    *({"rank": 6}, {"tied": True}, {"rank": 6, "tied": True}, {"loops": 2}, {"loops": 2, "values": "first"}),
]


def random_network(**switches):
    torch.manual_seed(0)
    network = Rotary(30, 30, 8, **SIZES | switches)
    for weight in network.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return network


def by_the_formulas(weights, ids, causal, **switches):
    """One row, one head at a time, with a rotation matrix for each position."""
    given = {"rotary_base": 10_000, "soft_cap": 15, "values": "embedding", "activation": "swiglu"} | switches
    length, size, layers = len(ids), SIZES["width"] // 2, SIZES["layers"]

    def norm(x):
        return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()

    def rotation(position):
        angles = [position * given["rotary_base"] ** (-2 * i / size) for i in range(size // 2)]
        return torch.block_diag(
            *(torch.tensor([[math.cos(a), -math.sin(a)], [math.sin(a), math.cos(a)]]) for a in angles)
        )

    x = x0 = norm(weights["embedding.weight"][ids])
    if "rank" in given:
        x = x0 = norm(x0 @ weights["widen.weight"].T)
    for layer in list(range(layers)) * given.get("loops", 1):
        if layer == 0:
            outputs, first_values = [], {}
        own = {name.split(".", 2)[2]: w for name, w in weights.items() if name.startswith(f"blocks.{layer}.")}
        if given.get("unet", True) and layer >= layers / 2:
            x = x + weights["skips"][layers - 1 - layer] * outputs[layers - 1 - layer]
        if given.get("shortcut", True):
            x = own["shortcut"][0] * x + own["shortcut"][1] * x0
        h, heads = norm(x), []
        for head in range(2):
            rows = slice(head * size, (head + 1) * size)
            q, k, v = (h @ own[f"attention.{name}.weight"][rows].T for name in ("query", "key", "value"))
            q, k = (norm(q), norm(k)) if given.get("qk_norm", True) else (q, k)
            if given["rotary_base"]:
                q, k = (torch.stack([rotation(n) @ each[n] for n in range(length)]) for each in (q, k))
            if given["values"] == "first":
                share = own["attention.first_share"] if layer else 0
                v = (1 - share) * v + share * first_values.setdefault(head, v)
            if given["values"] == "embedding" and layer in (3, 1):
                opening = 2 * (h[:, :32] @ own["attention.value_gate"][head]).sigmoid()
                v = v + opening[:, None] * (x0 @ own["attention.from_embedding.weight"][rows].T)
            later = torch.ones(length, length).triu(1).bool() & causal
            mixed = (q @ k.T / math.sqrt(size)).masked_fill(later, -math.inf).softmax(1) @ v
            if given.get("gate", True):
                mixed = mixed * (h[:, :12] @ own["attention.gate"][head]).sigmoid()[:, None]
            heads.append(mixed)
        x = x + torch.cat(heads, 1) @ own["attention.output.weight"].T
        up = norm(x) @ own["feed_forward.up.weight"].T
        swiglu = given["activation"] == "swiglu"
        inner = F.silu(norm(x) @ own["feed_forward.gate.weight"].T) * up if swiglu else up.relu() ** 2
        outputs.append(x := x + inner @ own["feed_forward.down.weight"].T)
    x = norm(x)
    if "rank" in given or "tied" in given:
        dense = x @ weights["head.dense.weight"].T
        dense = dense * (1 + (dense / math.sqrt(2)).erf()) / 2
        x = norm(dense - dense.mean(-1, keepdim=True))
    table = weights["embedding.weight" if "tied" in given else "head.weight"]
    logits, cap = x @ table.T + weights["head.bias"], given["soft_cap"]
    return cap * (logits / cap).tanh() if cap else logits


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_logits_and_gradients_are_those_of_the_formulas_for_rows_of_both_kinds(switches):
    network, ids = random_network(**switches), torch.tensor([[1, 7, 9, 4, 20, 29], [1, 5, 4, 4, 11, 6]])
    weights = dict(network.named_parameters())
    expected = torch.stack([by_the_formulas(weights, ids[n], n == 0, **switches) for n in range(2)])
    found = network(ids, causal=torch.tensor([True, False]))
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    gradients = (torch.autograd.grad(logits.sin().mean(), list(weights.values())) for logits in (found, expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_the_compilers_forms_give_the_same_logits_and_gradients(monkeypatch, switches):
    network, ids = random_network(**switches), torch.arange(12).view(2, 6)

    def results():
        logits = network(ids, causal=torch.tensor([False, True]))
        return logits, torch.autograd.grad(logits.sin().mean(), list(network.parameters()))

    eager = results()
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(results(), eager, atol=1e-4, rtol=1e-4)


def test_a_layer_that_the_user_has_wrapped_is_not_passed_by_when_compiled(monkeypatch):
    network, ids = random_network(), torch.arange(12).view(2, 6)
    block = network.blocks[0]
    block.attention.query = torch.nn.Sequential(block.attention.query, torch.nn.Tanh())
    block.feed_forward.up.register_forward_hook(lambda *seen: -seen[2])
    eager = network(ids)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(network(ids), eager, atol=1e-4, rtol=0)


@pytest.mark.parametrize("causal_rows", [0, 1, 3])
def test_causal_rows_that_come_first_get_the_states_of_rows_that_are_marked(causal_rows):
    network, ids, causal = random_network(), torch.arange(18).view(3, 6), torch.arange(3) < causal_rows
    real = torch.arange(6) < torch.tensor([[6], [4], [5]])
    split, marked = (network.hidden(ids, real, causal, causal_rows=known)[real] for known in (causal_rows, None))
    torch.testing.assert_close(split, marked)


@pytest.mark.parametrize("objective", ["gpt_bert", "rtd"])
def test_a_factorised_tied_and_looped_model_is_exported_as_it_was_trained(lab, tmp_path, objective):
    settings = ["model=rotary_tiny", "model.rank=8", "model.tied=true", "model.loops=2", f"objective={objective}"]
    module, _ = lab.fit(tmp_path / "live", *settings)
    lab.whole(tmp_path / "run", *settings)
    kind, ids = "masked" if objective == "gpt_bert" else "replaced", torch.arange(5, 17).view(2, 6)
    exported = load_model(tmp_path / "run/model", kind, trust_remote_code=True)
    network = exported.model.network
    assert network.embedding.weight.shape == (400, 8)
    assert (network.head.weight is network.embedding.weight) == (objective != "rtd")
    torch.testing.assert_close(exported(ids).logits.flatten(0, 1), module.exported.eval()(ids, None, False, None))


@pytest.mark.parametrize("zero_outputs", [True, False])
def test_with_zero_outputs_a_new_network_ignores_its_context(zero_outputs):
    logits = Rotary(30, 30, 8, **SIZES, zero_outputs=zero_outputs)(torch.tensor([[5, 9], [6, 9]]))
    assert torch.allclose(logits[0, 1], logits[1, 1], atol=1e-6) == zero_outputs


@pytest.mark.parametrize("unigram_bias", [True, False])
def test_a_new_model_has_the_loss_of_token_frequencies_or_of_even_guessing(lab, tmp_path, unigram_bias):
    settings = ["model=rotary_tiny", "objective=clm", "data.batch_size=256", "trainer.max_steps=1"]
    module, (first,) = lab.fit(tmp_path, *settings, f"model.unigram_bias={unigram_bias}")
    expected = module.facts()["unigram_entropy"] if unigram_bias else math.log(400)
    assert first["train/loss"] == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("objective", options("objective"))
def test_every_objective_trains_it(lab, tmp_path, objective):
    settings = ["model=rotary_tiny", "model.unigram_bias=false", "optimizer=normuon", f"objective={objective}"]
    last, start = lab.fit(tmp_path, *settings)[1][-1], read_metrics(tmp_path)[0]
    assert all(last[name] < start[name] for name in start if name.startswith("valid/"))


@pytest.mark.parametrize("values", ["embedding", "first"])
def test_it_passes_the_check_with_every_switch_on(lab, tmp_path, values):
    settings = ["model=rotary_tiny", "model.layers=2", "model.width=32", f"model.values={values}", "optimizer=normuon"]
    outcomes = lab.whole(tmp_path, *settings, "objective.mix=rows", "objective.mntp_ratio=1", "check=true").summary
    assert list(outcomes.values()) == ["passed"] * 6


def test_items_longer_than_its_rows_are_scored_with_one_warning_and_its_export_needs_no_trust(lab, tmp_path):
    tasks = f"eval_data={lab.pairs}"
    trained = lab.call(
        "model=rotary_tiny", "data.max_seq_len=6", tasks, "evaluation.every_steps=4", f"run_dir={tmp_path}"
    )
    scored = commands.call("babylm.evaluate", f"model_path={tmp_path}", tasks, "output_dir=again", cwd=tmp_path)
    assert [result.succeeded().stderr.count("longer than the 6 tokens") for result in (trained, scored)] == [1, 1]
    assert (tmp_path / "again/items.jsonl").read_text() == (tmp_path / "evaluation/items.jsonl").read_text()


@pytest.mark.parametrize(
    "setting, words",
    [
        ("model.heads=3", "multiple of model.heads=3"),
        ("model.width=6", "must be even"),
        ("model.soft_cap=-1", "soft_cap"),
        ("model.loops=0", "loops"),
        ("model.rank=0", "rank"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(lab, tmp_path, setting, words):
    with pytest.raises(UserError, match=words):
        lab.whole(tmp_path, "model=rotary_tiny", setting)


@pytest.mark.parametrize(("causal", "padded"), [(True, False), (False, False), (False, True)])
def test_attention_written_out_for_a_cpu_is_torchs(causal, padded):
    torch.manual_seed(0)
    parts, real = torch.randn(3, 2, 5, 3, 4), torch.arange(5) < torch.tensor([[5], [2]])
    mask = real[:, None, None] if padded else None
    expected = F.scaled_dot_product_attention(*parts.transpose(2, 3), attn_mask=mask, is_causal=causal)
    torch.testing.assert_close(attend(*parts, real if padded else None, causal), expected.transpose(1, 2))


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    torch.manual_seed(0)
    found = Dropout(0.2)(torch.ones(999, 1001))
    dropped = (found == 0).float()
    assert found.unique().tolist() == pytest.approx([0, 1.25], rel=1e-4)
    assert [dropped.mean(), (dropped[:, 1:] * dropped[:, :-1]).mean()] == pytest.approx([0.2, 0.04], abs=0.002)
