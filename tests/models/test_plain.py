"""What a plain nn.Module may do, beyond the contract that every model keeps."""

import pytest
import torch
from torch import nn

from babylm.errors import UserError
from babylm.evaluation.passes import context_length
from babylm.models.base import BIDIRECTIONAL, CAUSAL
from babylm.models.inputs import Inputs
from babylm.models.plain import Plain
from tests.models.helpers import small_model, token_ids, users, vocabulary, with_hidden

BIGRAM = users("networks.Bigram")


def test_the_network_keeps_the_initial_values_and_ties_of_its_constructor():
    network_class = users("networks.Transformer")
    torch.manual_seed(3)
    expected = network_class(60, 60, 16, layers=1)
    torch.manual_seed(3)
    model = Plain(network_class, {"layers": 1}).build(vocabulary(), 16, attention=CAUSAL)
    network = model.pretrained.model.network
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert network.head.weight is network.embedding.weight and all(module.training for module in model.modules())


@pytest.mark.parametrize("name", ["Transformer", "OneKindAtATime"])
def test_each_row_gets_the_attention_that_it_asks_for(name):
    model, ids = small_model(f"networks.{name}"), token_ids()
    causal, positions, mask = [True, False, True], torch.tensor([30, 14, 5, 17]), torch.ones(3, 12, dtype=torch.bool)
    expected = model.pretrained.model.network
    expected = users("networks.Transformer").forward(expected, ids, mask, torch.tensor(causal)).flatten(0, 1)
    logits, hidden = with_hidden(model, ids, mask, torch.tensor(causal), positions)
    torch.testing.assert_close(logits, expected[positions])
    torch.testing.assert_close(model.pretrained.model.network.head(hidden), logits)


def test_a_head_whose_logits_are_mixed_afterwards_runs_everywhere():
    model, ids, positions = small_model("networks.Echo", True), token_ids(), torch.tensor([30, 2, 17])
    network = model.pretrained.model.network
    logits, hidden = with_hidden(model, ids, None, True, positions)
    torch.testing.assert_close(logits, network(ids).flatten(0, 1)[positions])
    assert torch.equal(hidden, network.embedding(ids.flatten()[positions]))


def test_a_network_without_a_head_gives_logits_and_no_hidden_states():
    model, ids = small_model(BIGRAM, True), token_ids()
    logits, hidden = with_hidden(model, ids, None, True, torch.tensor([13]))
    assert torch.equal(logits[0], model.pretrained.model.network.table.weight[ids[1, 1]])
    assert hidden is None and model.width is None


def test_the_context_is_the_length_that_the_constructor_was_given_unless_the_network_says_otherwise():
    limited = users("networks.Transformer")
    free = type("Free", (limited,), {"max_length": None})
    assert [context_length(small_model(each, True).pretrained) for each in (limited, free, BIGRAM)] == [64, None, None]
    with pytest.raises(UserError, match="max_length=32"):
        small_model(type("Short", (limited,), {"max_length": 32}))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"forward": lambda self, ids: (self.table(ids), None)}, "returned a tuple"),
        ({"forward": lambda self, ids: self.table(ids)[:, -1]}, r"\[3, 5, 60\], but returned torch.float32 \[3, 60\]"),
        ({"forward": lambda self, ids, state: self.table(ids)}, "forward fails .* 'state'"),
        ({"attention_kind": "masked"}, "attention_kind is 'masked'"),
        ({"attention_kind": "bidirectional"}, "argument attention_mask"),
        ({"attention_kind": "both", "forward": lambda self, ids, attention_mask: ids}, "argument causal"),
    ],
)
def test_a_network_that_breaks_the_contract_gets_one_line(members, message):
    with pytest.raises(UserError, match=message):
        Plain(type("Mine", (BIGRAM,), members), {}).build(vocabulary(), 16, attention=CAUSAL)


def test_what_the_network_cannot_give_or_an_export_cannot_store_is_refused():
    with pytest.raises(UserError, match="only causal"):
        Plain(BIGRAM, {}).build(vocabulary(), 16, attention=BIDIRECTIONAL)
    with pytest.raises(UserError, match="argument outputs"):
        Plain(BIGRAM, {}).build(vocabulary(), 16, attention=CAUSAL, head="replaced")
    with pytest.raises(UserError, match=r"model\.activation is a ReLU"):
        Plain(BIGRAM, {"activation": nn.ReLU()})
    with pytest.raises(UserError, match=r"model\.vocab_size comes from"):
        Plain(BIGRAM, {"vocab_size": 3})


class Halves(nn.Module):
    def __init__(self, vocab_size, factor=1):
        super().__init__()
        self.embedding, self.head, self.factor = nn.Embedding(vocab_size, 8), nn.Linear(8, vocab_size), factor

    def hidden(self, input_ids):
        return self.embedding(input_ids)

    def forward(self, input_ids):
        return self.factor * self.head(self.hidden(input_ids))


class Noisy(Halves):
    def forward(self, input_ids):
        return super().forward(input_ids) + self.training


@pytest.mark.parametrize("network, factor, is_split", [(Halves, 1, True), (Halves, 2, False), (Noisy, 1, False)])
def test_hidden_and_head_run_apart_only_where_forward_does_no_more(network, factor, is_split):
    model, ids = Plain(network, {"factor": factor}).build(vocabulary(), 16, attention=CAUSAL), token_ids()
    states = model.hidden(Inputs(ids, None, True, positions := torch.tensor([30, 2, 17])))
    assert (states.logits is None) == is_split
    torch.testing.assert_close(model.head(states), model.pretrained.model.network(ids).flatten(0, 1)[positions])
