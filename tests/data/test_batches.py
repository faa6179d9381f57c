from collections import Counter

import pytest
import torch

from babylm.errors import UserError

BOS, PAD = 1, 3


def epoch(data, number=0):
    steps = data.order.steps_per_epoch
    return [data.batch_at(step, 1000) for step in range(number * steps, (number + 1) * steps)]


def rows_of(batches):
    return [tuple(token for token in row if token != PAD) for batch in batches for row in batch.tokens.tolist()]


def encoded(data, lines):
    return data.loaded_tokenizer(lines, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize("bos", [True, False])
def test_concat_cuts_the_stream_of_all_lines_into_full_rows(lab, tmp_path, bos):
    data = lab.data(f"packing.bos={bos}", "data.batch_size=1")
    stream, length = [token for line in encoded(data, lab.lines[:300]) for token in line], 16 - bos
    expected = [(BOS,) * bos + tuple(stream[at : at + length]) for at in range(0, len(stream) - length + 1, length)]
    assert Counter(rows_of(epoch(data))) == Counter(expected)


def test_sentence_packing_skips_truncates_counts_and_pads_to_the_longest_row(lab, tmp_path):
    settings = ("packing=sentence", "packing.min_tokens=8", "data.max_seq_len=16")
    data = lab.data(*settings, "data.batch_size=1")
    lines = encoded(data, lab.lines[:300])
    assert Counter(rows_of(epoch(data))) == Counter((BOS, *line[:15]) for line in lines if len(line) >= 8)
    short, long = sum(len(line) < 8 for line in lines), sum(len(line) > 15 for line in lines)
    assert short and long and f"{short} lines under 8 tokens skipped, {long} truncated" in data.order.rows.losses
    batches = epoch(lab.data(*settings, "data.batch_size=2"))
    assert len({batch.tokens.shape[1] for batch in batches}) > 1
    for batch in batches:
        real = batch.tokens != PAD
        assert real[:, -1].any()
        assert real.all() if batch.attention_mask is None else torch.equal(batch.attention_mask, real)


def test_each_epoch_and_seed_has_its_own_order_and_any_step_can_be_had_first(lab, tmp_path):
    data = lab.data()
    first, second = rows_of(epoch(data)), rows_of(epoch(data, 1))
    assert len(first) == len(data.order.rows) // 8 * 8
    assert first != second and first != rows_of(epoch(lab.data("seed=1")))
    assert rows_of(epoch(lab.data(), 1)) == second


def test_an_epoch_has_seen_exactly_the_words_of_its_text(lab, tmp_path):
    data = lab.data("packing=sentence", "packing.min_tokens=1", "data.max_seq_len=99", "data.batch_size=10")
    assert sum(batch.words for batch in epoch(data)) == len(lab.train.read_text().split())


def test_rows_grow_on_schedule_at_a_constant_number_of_tokens(lab, tmp_path):
    data = lab.data("data.seq_len_schedule=[[4,0.3],[8,0.8]]")
    assert [data.batch_at(step, 10).tokens.shape for step in range(10)] == [(32, 4)] * 3 + [(16, 8)] * 5 + [(8, 16)] * 2


@pytest.mark.parametrize("alpha, expected", [(1, [900, 90, 10]), (0.5, [703.5, 222.4, 74.1]), (0, [333.3] * 3)])
def test_sampling_alpha_sets_each_sources_rows_in_an_epoch(lab, tmp_path, alpha, expected):
    for word, lines in [("cat", 900), ("dog", 90), ("hen", 10)]:
        (tmp_path / f"{word}.txt").write_text(f"{word} {word} {word}\n" * lines)
    data = lab.data(f"data.train={tmp_path}", "packing=sentence", f"data.sampling_alpha={alpha}")
    found = Counter(data.loaded_tokenizer.decode(row[1:]).split()[0] for row in rows_of(epoch(data)))
    assert [found["cat"], found["dog"], found["hen"]] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("unit", ["tokens", "words"])
def test_shuffling_reorders_training_rows_and_leaves_validation_alone(lab, tmp_path, unit):
    plain, shuffled = (lab.data("packing=sentence", f"shuffle={choice}") for choice in ("none", unit))
    before, after = rows_of(epoch(plain)), rows_of(epoch(shuffled))
    assert [sorted(row) for row in before] == [sorted(row) for row in after]
    assert sum(a != b for a, b in zip(before, after, strict=True)) > 0.8 * len(before)
    assert all(row[0] == BOS for row in after)
    assert rows_of(plain.validation_batches()) == rows_of(shuffled.validation_batches())


@pytest.mark.parametrize("packing", ["concat", "sentence"])
@pytest.mark.parametrize("ranks", [2, 3, 50])
def test_ranks_share_the_validation_rows_without_loss_or_repeat(lab, tmp_path, packing, ranks):
    data = lab.data(f"packing={packing}")
    whole = rows_of(data.validation_batches())
    assert 5600 < sum(int(batch.widths.sum()) for batch in data.validation_batches()) <= 4 * 1500 * 1.03  # line breaks
    assert Counter(rows_of(b for rank in range(ranks) for b in data.validation_batches(rank, ranks))) == Counter(whole)


@pytest.mark.parametrize(
    "settings, message",
    [
        (["data.batch_size=100000"], "too little text for one batch"),
        (["data.seq_len_schedule=[[32,0.5]]"], "data.seq_len_schedule needs"),
        (["data.seq_len_schedule=[[7,0.5]]"], "rows of 7 cannot fill"),
        (["data.seq_len_schedule=[[8,0.5]]", "packing=sentence"], "needs packing=concat"),
        (["budget.max_corpus_words=100"], "over budget.max_corpus_words=100"),
        (["budget.max_words_seen=3"], "less than the words of one step"),
        (["validation.max_tokens=3"], "less than one row"),
    ],
)
def test_impossible_batches_and_budgets_are_refused(lab, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        lab.whole(tmp_path, *settings)
