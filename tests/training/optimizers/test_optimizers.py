import copy
import io

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from babylm.config import CONF
from babylm.config.building import build
from babylm.errors import UserError
from babylm.models.rotary import Rotary
from babylm.training.optimizers.normuon import polar_express

OPTIONS = ["adamw", "lamb", "muon", "normuon"]
CHANGED = {"lr": 0.03, "betas": [0.7, 0.9], "eps": 0.01, "weight_decay": 0.3}


def recipe(option, **settings):
    return build({**OmegaConf.load(CONF / "optimizer" / f"{option}.yaml"), **settings}, "optimizer")


class Conv1D(nn.Module):
    """Stores its matrix as [inputs, outputs], like GPT-2's layer of this name."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 12))


def network():
    torch.manual_seed(0)
    layers = {
        "embedding": nn.Embedding(11, 4),
        "up": nn.Linear(4, 12),
        "twin": nn.Linear(4, 12),
        "down": nn.Linear(12, 4),
        "convolution": nn.Conv1d(2, 9, 3),
        "transposed": Conv1D(),
        "norm": nn.LayerNorm(4),
        "zero": nn.Embedding(3, 4, _weight=torch.zeros(3, 4)),
    }
    return nn.ModuleDict(layers)


def set_gradients(model, step):
    random = torch.Generator().manual_seed(step)
    for name, weight in model.named_parameters():
        skipped = step % 3 == 0 and name.startswith(("twin", "norm"))
        weight.grad = None if skipped else torch.randn(weight.shape, generator=random).to(weight.device)


def train(model, optimizer, steps):
    for step in steps:
        set_gradients(model, step)
        optimizer.step()


def adam_direction(state, gradient, settings):
    (beta1, beta2), state["t"] = settings.betas, state.get("t", 0) + 1
    state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * gradient
    state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * gradient**2
    mean, square = state["m"] / (1 - beta1 ** state["t"]), state["v"] / (1 - beta2 ** state["t"])
    return mean / (np.sqrt(square) + settings.eps)


def adamw_step(name, weight, gradient, state, settings):
    return settings.lr * (
        adam_direction(state, gradient, settings) + (weight.ndim > 1) * settings.weight_decay * weight
    )


def lamb_step(name, weight, gradient, state, settings):
    step = adamw_step(name, weight, gradient, state, settings)
    scaled = weight.ndim > 1 and weight.any()
    return step * settings.lr * np.linalg.norm(weight) / np.linalg.norm(step) if scaled else step


def muon_step(name, weight, gradient, state, settings):
    """The iteration acts on each singular value alone, so an SVD gives its result by another road."""
    if weight.ndim == 1 or name.startswith(("embedding", "zero")):
        return adamw_step(name, weight, gradient, state, settings) * settings.adamw_lr / settings.lr
    state["sum"] = settings.momentum * state.get("sum", 0) + gradient
    matrix = (gradient + settings.momentum * state["sum"]).reshape(len(weight), -1)
    u, s, vt = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(settings.newton_schulz_steps):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    outputs, inputs = matrix.T.shape if name.startswith("transposed") else matrix.shape
    update = (u * s @ vt).reshape(weight.shape) * max(1, outputs / inputs) ** 0.5
    return settings.lr * (update + settings.weight_decay * weight)


POLAR_EXPRESS = [
    *((8.156555, -22.483293, 15.878770), (4.042930, -2.808917, 0.500018), (3.891668, -2.772484, 0.506065)),
    *((3.285754, -2.368129, 0.464490), (2.346541, -1.709783, 0.423236)),
]


def normuon_step(name, weight, gradient, state, settings):
    if weight.ndim == 1 or name.startswith(("embedding", "zero")):
        return muon_step(name, weight, gradient, state, settings)
    state["sum"] = settings.momentum * state.get("sum", 0) + gradient
    matrix = (1 - settings.momentum) * (gradient + settings.momentum * state["sum"]).reshape(len(weight), -1)
    matrix = matrix.T if name.startswith("transposed") else matrix
    size = 1.02 * np.linalg.norm(matrix) + 1e-6 if settings.polar_express else np.linalg.norm(matrix)
    u, s, vt = np.linalg.svd(matrix / size, full_matrices=False)
    for a, b, c in POLAR_EXPRESS if settings.polar_express else [(3.4445, -4.7750, 2.0315)] * 5:
        s = a * s + b * s**3 + c * s**5
    update = orthogonal = u * s @ vt
    if (beta := settings.row_beta) is not None:
        state["v"] = beta * state.get("v", 0) + (1 - beta) * (orthogonal**2).mean(axis=1, keepdims=True)
        update = orthogonal / (np.sqrt(state["v"]) + 1e-10)
        update *= np.linalg.norm(orthogonal) / np.linalg.norm(update)
    update = update * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
    update = (update.T if name.startswith("transposed") else update).reshape(weight.shape)
    decays = update * weight >= 0 if settings.cautious else True
    return settings.lr * (update + settings.weight_decay * weight * decays)


def test_polar_express_brings_singular_values_from_two_thousandths_of_the_norm_near_one():
    values = torch.cat([torch.logspace(np.log10(0.002), -1, 60), torch.zeros(1)])
    values[-1] = (1 - values.square().sum()).sqrt()
    found = polar_express(torch.diag(values)[None])[0].diagonal()
    assert found.min() >= 0.85 and found.max() <= 1.15


def test_each_group_moves_at_its_own_rate_and_only_hidden_matrices_are_orthogonalised():
    model = Rotary(20, 20, 8, layers=2, width=16, feed_forward=8)
    model.get_output_embeddings = lambda: model.head
    rates = {"embedding_lr": 0.5, "head_lr": 0.25, "vector_lr": 0.125, "adamw_lr": 0.0625, "adamw_weight_decay": 0}
    before = copy.deepcopy(model.state_dict())
    train(model, recipe("normuon", **rates).build(model), [1])
    # Adam's first step moves every weight by exactly its rate.
    moves = {name: (weight - before[name]).abs() for name, weight in model.state_dict().items()}
    expected = {"embedding.weight": 0.5, "head.weight": 0.25, "skips": 0.125, "blocks.0.attention.gate": 0.0625}
    for name, rate in expected.items():
        torch.testing.assert_close(moves[name], torch.full_like(moves[name], rate), atol=1e-3, rtol=0)
    assert moves["blocks.0.attention.query.weight"].std() > 1e-3


@pytest.mark.parametrize(
    ("option", "formula", "changes"),
    [
        ("adamw", adamw_step, CHANGED),
        ("lamb", lamb_step, {}),
        ("lamb", lamb_step, CHANGED),
        ("muon", muon_step, {}),
        ("normuon", normuon_step, {}),
        ("normuon", normuon_step, {"cautious": False, "row_beta": 0.5}),
        ("normuon", normuon_step, {"polar_express": False, "row_beta": None}),
        ("muon", muon_step, {**CHANGED, "adamw_lr": 0.1, "momentum": 0.5, "newton_schulz_steps": 3}),
    ],
)
def test_every_scheduled_step_follows_the_formula(option, formula, changes):
    model, settings = network(), recipe(option, **changes)
    optimizer = settings.build(model)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
    expected = {name: weight.detach().double().numpy() for name, weight in model.named_parameters()}
    states = {name: {} for name in expected}
    for step in range(12):
        train(model, optimizer, [step])
        schedule.step()
        for name, weight in model.named_parameters():
            if weight.grad is not None:
                gradient = weight.grad.double().numpy()
                expected[name] -= 0.9**step * formula(name, expected[name], gradient, states[name], settings)
            np.testing.assert_allclose(weight.detach(), expected[name], atol=3e-6, err_msg=f"{name} {step}")


@pytest.mark.parametrize(("option", "name", "tolerance"), [("adamw", "AdamW", 1e-6), ("muon", "Muon", 3e-3)])
def test_steps_agree_with_those_of_torch(option, name, tolerance):
    if not hasattr(torch.optim, name):
        pytest.skip(f"this torch has no {name}")
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(8, 24, bias=False), nn.Linear(24, 8, bias=False))
    theirs = copy.deepcopy(ours)
    settings = {"lr": 0.02, "weight_decay": 0.1} | ({"betas": (0.9, 0.98)} if option == "adamw" else {})
    optimizer = recipe(option, **settings).build(ours)
    reference = getattr(torch.optim, name)(theirs.parameters(), **settings)
    for step in range(8):
        train(ours, optimizer, [step])
        train(theirs, reference, [step])
        # torch's Muon iterates in bfloat16.
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("option", OPTIONS)
def test_a_saved_state_continues_bit_for_bit(option):
    model = network()
    optimizer = recipe(option).build(model)
    train(model, optimizer, range(4))
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    resumed = copy.deepcopy(model)
    loaded = recipe(option).build(resumed)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(model, optimizer, range(4, 8))
    train(resumed, loaded, range(4, 8))
    torch.testing.assert_close(model.state_dict(), resumed.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("option", OPTIONS)
def test_zero_gradients_from_a_closure_move_nothing_and_make_no_nan(option):
    model = network()

    def closure():
        loss = sum(weight.sum() for weight in model.parameters()) * 0
        loss.backward()
        return loss

    assert recipe(option, weight_decay=0).build(model).step(closure) == 0
    torch.testing.assert_close(model.state_dict(), network().state_dict(), atol=0, rtol=0)


def names_by_group(model):
    names = {weight: name for name, weight in model.named_parameters()}
    groups = recipe("muon").build(model).param_groups
    assert sum(len(group["params"]) for group in groups) == len(names)
    return {(g["name"], g.get("transposed")): {names[weight] for weight in g["params"]} for g in groups}


@pytest.mark.parametrize("tied", [True, False])
def test_muon_leaves_the_embeddings_and_head_of_gpt2_to_adamw(tied):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=20, n_positions=8, tie_word_embeddings=tied)
    groups = names_by_group(nn.ModuleList([GPT2LMHeadModel(config)]))
    tables = {"0.transformer.wte.weight", "0.transformer.wpe.weight"}
    assert groups["matrices", None] == tables | (set() if tied else {"0.lm_head.weight"})
    assert len(groups["hidden_transposed", True]) == 4


def test_muon_takes_attention_but_no_tied_head_position_table_or_classifier():
    model = nn.Module()
    model.head, model.embedding, model.classifier = nn.Linear(4, 9), nn.Embedding(9, 4), nn.Linear(4, 2)
    model.head.weight = model.embedding.weight
    model.positions, model.attention = nn.Parameter(torch.ones(7, 4)), nn.MultiheadAttention(4, 2)
    assert names_by_group(model)["hidden", False] == {"attention.in_proj_weight", "attention.out_proj.weight"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"lr": 0},
        {"eps": 0},
        {"betas": [0.9, 1]},
        {"weight_decay": -1},
        {"adamw_lr": 0},
        {"momentum": 1},
        {"newton_schulz_steps": 0},
    ],
)
def test_a_setting_out_of_range_is_refused_by_name(wrong):
    with pytest.raises(UserError, match=f"optimizer.{next(iter(wrong))}="):
        recipe("muon", **wrong)


@pytest.mark.gpu
@pytest.mark.parametrize("option", OPTIONS)
def test_steps_on_a_gpu_are_those_on_the_cpu(option):
    models = [network(), network().cuda()]
    for model in models:
        train(model, recipe(option).build(model), range(4))
    tolerance = 5e-3 if "muon" in option else 1e-5
    torch.testing.assert_close(models[0].state_dict(), models[1].cpu().state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("option", OPTIONS)
def test_an_empty_group_changes_no_step(option):
    def stepped(groups):
        torch.manual_seed(0)
        model = nn.Linear(4, 4)
        optimizer = recipe(option).build(model)
        for group in groups:
            optimizer.add_param_group(group)
        model(torch.ones(4)).square().sum().backward()
        optimizer.step()
        return model.weight

    assert torch.equal(stepped([{"params": []}]), stepped([]))
