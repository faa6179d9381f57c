import itertools

import numpy as np
import pytest
import torch

from babylm.errors import UserError
from babylm.speech.batch_plan import Example
from babylm.speech.batches import collate, padded_features, padded_ids
from babylm.speech.model import ModelSettings
from babylm.speech.module import JointLoss
from babylm.speech.translator import beam_search
from babylm.speech.vocabulary import BOS, EOS, PAD
from tests.speech.toy import TINY, tiny_model

TAG, BANNED = 11, [BOS, PAD, 11]


def features(frames):
    return np.random.default_rng(frames).normal(size=(frames, 80)).astype(np.float32)


def example(frames, source, target):
    return Example(features(frames) if frames else None, np.array(source), TAG, np.array(target))


SPEECH = [example(21, [5, 6, EOS], [7, 8, 9, EOS]), example(9, [], [4, EOS]), example(14, [4, EOS], [5, EOS])]


def log_probs(model, item, path):
    """Of one example alone, so without padding."""
    if path == "speech":
        source = model.encode_speech(*padded_features([item.features]))
    else:
        source = model.encode_text(padded_ids([item.source]))
    return model.logits(model.decode(source, torch.tensor([[TAG, *item.target[:-1]]])))[0].log_softmax(-1)


def smoothed(log_p, target, epsilon):
    return -((1 - epsilon) * log_p[range(len(target)), target] + epsilon * log_p.mean(dim=1)).sum()


@pytest.mark.parametrize(("alpha", "step", "active"), [(0, 9, 0), (0.8, 4, 0), (0.8, 5, 0.8), (1, 9, 1)])
def test_the_speech_loss_and_its_gradients_follow_the_guided_formula(alpha, step, active):
    model, expected = tiny_model(), 0
    for item in SPEECH:
        heard = log_probs(model, item, "speech")
        if len(item.source):
            read = log_probs(model, item, "text")
            guide = -(read.detach().exp() * heard).sum()
            expected += (1 - active) * smoothed(heard, item.target, 0.2) + active * guide
            expected += smoothed(read, item.target, 0.2)
        else:
            expected += smoothed(heard, item.target, 0.2)
    loss = JointLoss(0.2, alpha, guide_after_steps=5, text_input_cost_ratio=3)(model, collate(SPEECH), step)
    torch.testing.assert_close(loss, expected)
    gradients = [torch.autograd.grad(value, list(model.parameters())) for value in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_text_batches_are_weighted_by_their_cost_ratio():
    model, items = tiny_model(), [example(0, [5, 6, 7, EOS], [4, EOS]), example(0, [4, EOS], [5, 6, EOS])]
    expected = sum(smoothed(log_probs(model, item, "text"), item.target, 0.1) for item in items)
    loss = JointLoss(guide_alpha=0.5, text_input_cost_ratio=0.25)(model, collate(items), 0)
    torch.testing.assert_close(loss, 0.25 * expected)


@pytest.mark.parametrize("shared", [0, 1, 2])
def test_the_encoders_share_exactly_their_top_layers(shared):
    model, calls = tiny_model(speech_layers=3, text_layers=2, shared_layers=shared), []
    for module in model.modules():
        if isinstance(module, torch.nn.TransformerEncoderLayer):
            module.register_forward_hook(lambda layer, *_: calls.append(layer))
    model.encode_speech(*padded_features([features(9)]))
    model.encode_text(torch.tensor([[5, EOS]]))
    speech, text = calls[:3], calls[3:]
    assert len(text) == 2 and len(set(calls)) == 5 - shared
    assert speech[3 - shared :] == text[2 - shared :]


@pytest.mark.parametrize("key", [*TINY, "dropout"])
def test_every_model_setting_changes_what_is_computed(key):
    changed = tiny_model(**{key: 2 * TINY.get(key, 0.25)}).train()
    losses = []
    for model in (tiny_model().train(), changed):
        torch.manual_seed(0)
        losses.append(JointLoss()(model, collate(SPEECH), 0).item())
    assert losses[0] != losses[1]


def test_more_shared_layers_than_an_encoder_has_are_refused():
    with pytest.raises(UserError, match=r"model\.shared_layers=3"):
        ModelSettings(shared_layers=3)


def wavering_model(seed):
    """Random weights that neither repeat one token for ever nor end at once."""
    model = tiny_model(seed=seed, decoder_layers=2)
    with torch.no_grad():
        for weight in model.decoder_layers.parameters():
            weight *= 4 if weight.ndim == 2 else 1
        model.decoder_norm.bias += 1.5 * model.target_embedding.weight[EOS]
    return model


def search(model, lengths, limits=None, **options):
    source = model.encode_speech(*padded_features([features(frames) for frames in lengths]))
    limits = torch.tensor(limits or [frames // 4 + 4 for frames in lengths])
    return beam_search(model, source, torch.full_like(limits, TAG), limits, banned=BANNED, **options)


LENGTHS = [1, 2, 7, 8, 13, 22, 40]


@pytest.mark.parametrize("beam", [1, 3, 20])
def test_neither_the_cache_nor_batching_changes_a_hypothesis(beam):
    found = []
    for seed in range(4):
        model = wavering_model(seed)
        together = search(model, LENGTHS, beam=beam)
        assert together == search(model, LENGTHS, beam=beam, use_cache=False)
        assert together == [search(model, [frames], beam=beam)[0] for frames in LENGTHS]
        found += together
    assert len({tuple(ids) for ids in found}) > 10


def test_a_beam_of_one_is_greedy_decoding():
    stops = set()
    for seed in range(6):
        model = wavering_model(seed)
        for frames, found in zip(LENGTHS, search(model, LENGTHS, beam=1), strict=True):
            greedy = []
            while len(greedy) < frames // 4 + 4 and EOS not in greedy:
                scores = log_probs(model, example(frames, [], [*greedy, EOS]), "speech")[-1].detach()
                scores[BANNED] = -torch.inf
                greedy.append(int(scores.argmax()))
            assert found == [token for token in greedy if token != EOS]
            stops.add(EOS in greedy)
    assert stops == {True, False}


def test_a_beam_that_holds_every_prefix_finds_the_likeliest_hypothesis():
    tokens = [token for token in range(12) if token not in (*BANNED, EOS)]
    candidates = [list(ids) for length in range(3) for ids in itertools.product(tokens, repeat=length)]
    for seed in range(3):
        model = wavering_model(seed)
        items = [example(13, [], [*ids, EOS]) for ids in candidates]
        costs = [smoothed(log_probs(model, item, "speech"), item.target, 0).item() for item in items]
        assert search(model, [13], [2], beam=100, length_penalty=0) == [candidates[np.argmin(costs)]]


def test_a_higher_length_penalty_gives_longer_hypotheses():
    def total_length(penalty):
        results = [search(wavering_model(seed), LENGTHS, beam=5, length_penalty=penalty) for seed in range(3)]
        return sum(len(ids) for result in results for ids in result)

    assert total_length(0) < total_length(1) < total_length(3)
