import pickle
from collections import Counter

import numpy as np
import pytest
import torch

from babylm.errors import UserError
from babylm.speech.datamodule import SpecAugment, TextNoise
from babylm.speech.vocabulary import BOS, EOS, PAD, UNK
from tests.speech.toy import FRENCH, GERMAN, WORDS, load

BOTH = {"train": ["train.tsv"], "langpairs": ["en-de"]}


def planned(source, epoch=0, kind=None):
    return [batch for update in source.plan.epoch(epoch) for batch in update if kind in (None, batch.kind)]


def tensors(source):
    steps = range(source.plan.first_step(1))
    return [batch for step in steps for batch in source.step_batches(step).batches]


def contents(batches):
    return [batch.examples.tolist() for batch in batches]


def test_an_epoch_holds_every_example_once(toy):
    _, source = load(toy, **BOTH, max_tokens=200, max_tokens_text=40)
    for kind, count in [("speech", 40), ("text", 90)]:
        rows = np.concatenate([batch.examples[:, 1] for batch in planned(source, kind=kind)])
        assert sorted(rows) == list(range(count))


def test_batches_fill_their_own_kinds_budget_with_similar_lengths(toy):
    _, source = load(toy, **BOTH, max_tokens=200, max_tokens_text=40)
    speech = [batch for batch in tensors(source) if batch.features is not None]
    text = [batch for batch in tensors(source) if batch.features is None]
    assert 180 < max(batch.features[..., 0].numel() for batch in speech) <= 200
    assert 35 < max(max(batch.sources.numel(), batch.targets.numel()) for batch in text) <= 40
    # The takes have each length from 20 to 59 once, so neighbours in length differ by one frame.
    assert all(batch.frames.max() - batch.frames.min() == len(batch.frames) - 1 for batch in speech)


def test_an_utterance_over_the_budget_is_trained_on_alone(toy):
    _, source = load(toy, train=["train.tsv"], max_tokens=10)
    assert [len(batch.examples) for batch in planned(source)] == [1] * 40


def test_batch_size_caps_both_kinds(toy):
    _, source = load(toy, **BOTH, batch_size=5)
    assert Counter((batch.kind, len(batch.examples)) for batch in planned(source)) == {
        ("speech", 5): 8,
        ("text", 5): 18,
    }


@pytest.mark.parametrize(
    ("key", "limit", "speech", "text"),
    # Sentences have 1 to 5 words and an end token, 18 of each length.
    [("max_source_positions", 29, 10, 90), ("max_positions_text", 4, 40, 54), ("max_target_positions", 3, 40, 36)],
)
def test_examples_over_a_limit_are_left_out_of_training_and_counted(toy, capsys, key, limit, speech, text):
    data, source = load(toy, **BOTH, valid=["train.tsv"], **{key: limit})
    seen = [sum(len(batch.examples) for batch in planned(source, kind=kind)) for kind in ("speech", "text")]
    assert seen == [speech, text]
    assert data.left_out == {f"over data.{key}": 130 - speech - text}
    assert f"{130 - speech - text} over data.{key}" in capsys.readouterr().err
    assert len(data.valid[0].rows) == 40


@pytest.mark.parametrize(
    ("alpha", "speech", "text"),
    # 40:10 and 90:10 become 2:1 and 3:1 under a square root.
    [(1, [40, 10], [90, 10]), (0.5, [33, 17], [75, 25]), (0, [25, 25], [50, 50])],
)
def test_sampling_alpha_sets_the_shares_of_manifests_and_of_pairs(toy, alpha, speech, text):
    keys = {"train": ["train.tsv", "train_de.tsv"], "langpairs": ["en-de", "en-fr"]}
    _, source = load(toy, **keys, sampling_alpha=alpha)
    for kind, expected in [("speech", speech), ("text", text)]:
        origins = np.concatenate([batch.examples[:, 0] for batch in planned(source, kind=kind)])
        assert np.bincount(origins).tolist() == expected


@pytest.mark.parametrize(("kind", "count", "other"), [("speech", 8, 18), ("text", 18, 8)])
def test_a_sample_ratio_of_two_and_a_half_repeats_all_batches_and_draws_a_half_anew(toy, kind, count, other):
    _, source = load(toy, **BOTH, batch_size=5, **{f"{kind}_sample_ratio": 2.5})
    halves = set()
    for epoch in range(3):
        repeats = Counter(tuple(batch.examples[:, 1]) for batch in planned(source, epoch, kind))
        assert Counter(repeats.values()) == {2: count // 2, 3: count // 2}
        assert len(planned(source, epoch)) == 2.5 * count + other
        halves.add(frozenset(row for rows, times in repeats.items() if times == 3 for row in rows))
    assert len(halves) == 3


def test_a_ratio_of_zero_drops_a_kind_but_not_everything(toy):
    assert {batch.kind for batch in planned(load(toy, **BOTH, text_sample_ratio=0)[1])} == {"speech"}
    with pytest.raises(UserError, match="speech_sample_ratio"):
        load(toy, **BOTH, text_sample_ratio=0, speech_sample_ratio=0)


@pytest.mark.parametrize("mix", [False, True])
def test_update_mix_data_decides_whether_an_update_holds_both_kinds(toy, mix):
    _, source = load(toy, **BOTH, batch_size=5, batches_per_update=2, update_mix_data=mix)
    updates = source.plan.epoch(0)
    assert [len(update) for update in updates] == [2] * 13
    assert any(first.kind != second.kind for first, second in updates) == mix


def test_the_order_follows_from_seed_and_epoch(toy):
    first, again, other = (load(toy, seed, **BOTH, batch_size=5)[1] for seed in (1, 1, 2))
    late = contents(planned(again, 3))
    assert contents(planned(first, 0)) != contents(planned(first, 3)) == late != contents(planned(other, 3))


def test_steps_run_through_epochs_of_unequal_length_without_gap_or_repeat(toy):
    keys = {"train": ["train.tsv", "train_de.tsv"], "sampling_alpha": 0, "max_tokens": 100}
    walked, jumped = load(toy, **keys)[1].plan, load(toy, **keys)[1].plan
    epochs = [walked.epoch(epoch) for epoch in range(8)]
    assert len({len(epoch) for epoch in epochs}) > 1
    updates = [update for epoch in epochs for update in epoch]
    for step in reversed(range(len(updates))):
        assert contents(jumped.update(step)) == contents(updates[step])
    assert jumped.steps_in(8) == len(updates)
    assert jumped.steps_in(1.5) == len(epochs[0]) + (len(epochs[1]) + 1) // 2


def test_ranks_get_as_many_batches_of_the_same_kinds_and_together_the_whole_update(toy):
    _, source = load(toy, **BOTH, batch_size=3, batches_per_update=2, update_mix_data=True, mask_text_ratio=0.5)
    stand_ins = 0
    for step in range(source.plan.first_step(1)):
        whole = source.step_batches(step)
        assert whole.tokens == sum((batch.targets != PAD).sum() for batch in whole.batches)
        for rank in range(2):
            part = source.step_batches(step, rank, 2)
            assert part.tokens == whole.tokens
            for mine, weight, batch in zip(part.batches, part.weights, whole.batches, strict=True):
                assert (mine.features is None) == (batch.features is None)
                assert weight == (rank < len(batch.tags))
                stand_ins += not weight
                if weight:
                    assert torch.equal(mine.sources, batch.sources[rank::2, : mine.sources.shape[1]])
                if weight and mine.features is not None:
                    assert torch.equal(mine.features, batch.features[rank::2, : mine.features.shape[1]])
    assert stand_ins


def test_the_decoder_starts_from_the_tag_of_the_target_language_for_speech_and_text(toy):
    data, source = load(toy, train=["train.tsv", "train_de.tsv"], langpairs=["en-de", "en-fr"])
    words = {"<lang:en>": WORDS, "<lang:de>": GERMAN.values(), "<lang:fr>": FRENCH.values()}
    seen = set()
    for batch in tensors(source):
        for previous, target in zip(batch.previous.tolist(), batch.targets.tolist(), strict=True):
            tag, end = data.target.symbols[previous[0]], target.index(EOS)
            assert previous[1 : end + 1] == target[:end]
            assert set(data.target.decode(target[:end]).split()) <= set(words[tag])
            seen.add((batch.features is not None, tag))
    assert seen == {(True, "<lang:en>"), (True, "<lang:de>"), (False, "<lang:de>"), (False, "<lang:fr>")}
    for vocabulary in (data.source, data.target):
        assert vocabulary.symbols[:4] == ["<s>", "<pad>", "</s>", "<unk>"]


@pytest.mark.parametrize("speech_only", [False, True])
def test_load_speech_only_drops_the_transcripts(toy, speech_only):
    _, source = load(toy, train=["train.tsv"], load_speech_only=speech_only)
    assert {batch.sources.shape[1] for batch in tensors(source)} == {0 if speech_only else 2}


def test_random_noise_hits_its_share_and_spares_the_start_and_the_end():
    ids = np.array([BOS, *range(10, 30), EOS])
    noisy = np.array([TextNoise(0.3, "random", 7)(ids, np.random.default_rng(seed)) for seed in range(1000)])
    assert ((noisy == ids) | (noisy == 7)).all()
    assert (noisy == 7).mean(axis=0) == pytest.approx([0, *[0.3] * 20, 0], abs=0.05)


@pytest.mark.parametrize(("ratio", "first"), [(0.25, 7), (0.5, 5), (0.8, 2), (0.9, 1), (1.0, 0), (0.0, 9)])
def test_tail_noise_starts_at_the_floor_of_the_kept_share(ratio, first):
    ids = np.array([*range(10, 19), EOS])
    noisy = TextNoise(ratio, "tail", 7)(ids, np.random.default_rng(0))
    assert noisy.tolist() == [*ids[:first], *[7] * (9 - first), EOS]


@pytest.mark.parametrize(("kind", "token"), [("random", "<unk>"), ("tail", "<mask>")])
def test_noise_writes_the_noise_token_into_the_source_of_parallel_text_only(toy, kind, token):
    data, source = load(toy, **BOTH, mask_text_ratio=0.5, mask_text_type=kind, noise_token=token)
    noise, rows = data.source.symbols.index(token), []
    for noisy, clean in zip(tensors(source), tensors(load(toy, **BOTH)[1]), strict=True):
        changed = noisy.sources != clean.sources
        assert torch.equal(noisy.targets, clean.targets) and UNK not in clean.sources
        assert changed.any() == (noisy.features is None)
        assert (noisy.sources[changed] == noise).all() and (clean.sources[changed] > UNK).all()
        rows += changed[(clean.sources != PAD).sum(dim=1) == 6].tolist()
    assert all(row == [False] * 3 + [True] * 2 + [False] for row in rows) == (kind == "tail")


def test_a_noise_token_outside_the_vocabulary_is_refused(toy):
    with pytest.raises(UserError, match="noise_token=<blank> is not in the source vocabulary"):
        load(toy, **BOTH, noise_token="<blank>")


def test_spec_augment_changes_training_features_anew_each_epoch_and_leaves_the_store_alone(toy):
    data, augmented = load(toy, train=["test.tsv"])
    _, plain = load(toy, train=["test.tsv"], spec_augment=SpecAugment(0, 0, 0, 0, 0))
    first, second, clean = (m.step_batches(n).batches[0] for m, n in [(augmented, 0), (augmented, 1), (plain, 0)])
    assert not torch.equal(first.features, second.features)
    assert not torch.equal(first.features, clean.features)
    assert np.array_equal(clean.features[0], data.speech[0].features[7])


@pytest.mark.parametrize("masks", [1, 2])
def test_spec_augment_masks_reach_their_width_and_no_further(masks):
    def widest(augment, axis):
        results = (augment(np.ones((50, 80), np.float32), np.random.default_rng(n)) for n in range(400))
        return max((result == 0).all(axis=axis).sum() for result in results)

    assert widest(SpecAugment(0, masks, 6, 0, 0), axis=0) == 6 * masks
    assert widest(SpecAugment(0, 0, 0, masks, 0.1), axis=1) == 5 * masks


def test_time_warp_moves_frames_by_its_share_at_most_and_keeps_their_order():
    clock = np.arange(101, dtype=np.float32)[:, None]
    warped = np.array([SpecAugment(0.2, 0, 0, 0, 0)(clock, np.random.default_rng(n))[:, 0] for n in range(200)])
    assert (np.diff(warped) > 0).all() and 7 < np.abs(warped - clock[:, 0]).max() <= 10


def test_a_worker_gets_the_same_batches_without_a_copy_of_the_features(toy):
    data, source = load(toy, train=["train.tsv"])
    assert len(pickle.dumps(data.speech[0].features)) < 1000
    copy = pickle.loads(pickle.dumps(source))
    assert torch.equal(copy.step_batches(5).batches[0].features, source.step_batches(5).batches[0].features)
