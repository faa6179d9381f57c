import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Lock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from babylm.errors import UserError
from babylm.evaluation.formats import Item
from babylm.evaluation.scoring import check_lengths, evaluate
from babylm.evaluation.tasks import Task
from babylm.models.heads import GPT_BERT
from tests.evaluation.support import (
    BOXES,
    PAIRS,
    byte_tokenizer,
    flat_scores,
    load,
    plain_scores,
    small_model,
    write_all_tasks,
    write_pairs,
    write_rows,
)

TOKENIZER = byte_tokenizer()


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return load(write_all_tasks(tmp_path_factory.mktemp("tasks")))


@pytest.fixture
def pairs(tmp_path):
    return load(write_pairs(tmp_path / "pairs.jsonl"))


@pytest.mark.parametrize(
    ("model_type", "backend", "settings"),
    [
        (GPT_BERT, "causal", {}),
        (GPT_BERT, "mlm", {}),
        (GPT_BERT, "mntp", {}),
        (GPT_BERT, "rtd", {}),
        ("gpt2", "causal", {}),
        ("llama", "causal", {}),
        ("opt", "causal", {"ffn_dim": 24, "word_embed_proj_dim": 8}),
        ("bloom", "causal", {}),
        ("mistral", "causal", {"sliding_window": 40, "num_key_value_heads": 1}),
        ("gpt_neo", "causal", {"window_size": 40, "attention_types": [[["global", "local"], 1]]}),
        ("gemma2", "causal", {"final_logit_softcapping": 2.0, "num_key_value_heads": 1, "head_dim": 8}),
        ("bert", "mlm", {}),
        ("bert", "mntp", {}),
        ("roberta", "mlm", {}),
        ("deberta-v2", "mlm", {"relative_attention": True, "position_biased_input": False}),
        ("fnet", "mlm", {}),
        ("electra", "rtd", {}),
    ],
)
def test_scores_equal_a_plain_loop_over_sentences(tasks, model_type, backend, settings):
    model = small_model(model_type, backend, **settings)
    found = flat_scores(evaluate(model, TOKENIZER, backend, tasks))
    assert found == pytest.approx(plain_scores(model, TOKENIZER, backend, tasks), abs=2e-3)


@pytest.mark.parametrize(("model_type", "backend"), [("gpt2", "causal"), ("bert", "mntp"), ("bert", "mlm")])
def test_without_a_start_token_only_mlm_scores_the_first_token(pairs, model_type, backend):
    model, tokenizer = small_model(model_type, backend), byte_tokenizer(start_token=False)
    found = flat_scores(evaluate(model, tokenizer, backend, pairs))
    assert found == pytest.approx(plain_scores(model, tokenizer, backend, pairs), abs=1e-3)


_CAUSAL = small_model(GPT_BERT, "causal")
_texts = st.text("ab", min_size=1, max_size=30)


@given(st.lists(st.tuples(st.sampled_from(["", "ab", "ab" * 20]), _texts, _texts), min_size=1, max_size=8))
def test_sentences_that_share_any_prefixes_keep_their_own_scores(rows):
    items = [Item(None, 0, (start + a, start + b), (a, b), "", "") for start, a, b in rows]
    tasks = [Task("pairs", None, "pairs", items)]
    found = flat_scores(evaluate(_CAUSAL, TOKENIZER, "causal", tasks))
    assert found == pytest.approx(plain_scores(_CAUSAL, TOKENIZER, "causal", tasks), abs=1e-3)


@pytest.mark.parametrize("backend", ["causal", "mntp", "rtd"])
def test_the_batch_size_changes_the_passes_but_no_score(tmp_path, backend):
    longer = [(f"{n} times: {good}", f"{n} times: {bad}") for n in range(3) for good, bad in PAIRS]
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", longer))
    model, passes, scores = small_model(GPT_BERT, backend), [], []
    model.head.register_forward_hook(lambda *_: passes[-1].append(1))
    for batch_tokens in (1, 100_000):
        passes.append([])
        scores.append(flat_scores(evaluate(model, TOKENIZER, backend, tasks, batch_tokens=batch_tokens)))
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert len(passes[0]) > len(passes[1])


@pytest.mark.parametrize(
    ("model_type", "backend", "saving"),
    [(GPT_BERT, "causal", 4), ("gpt2", "causal", 4), (GPT_BERT, "mntp", 2), ("bert", "mlm", 2)],
)
def test_shortcuts_save_arithmetic(tmp_path, monkeypatch, model_type, backend, saving):
    # The same attention kernel on both sides, since the counter sees only some.
    monkeypatch.setattr("babylm.evaluation.passes.fastest_attention", lambda device: contextlib.nullcontext())
    row = {"input_prefix": BOXES, "options": [f"a {letter}." for letter in "abcdefgh"], "numops": 1}
    tasks = load(write_rows(tmp_path / "entity_tracking/regular.jsonl", [row]).parent)
    model = small_model(model_type, backend)
    evaluate(model, TOKENIZER, backend, tasks)  # a process's one test of the CPU's products is no part of scoring
    with FlopCounterMode(display=False) as ours:
        evaluate(model, TOKENIZER, backend, tasks)
    with FlopCounterMode(display=False) as plain:
        plain_scores(model, TOKENIZER, backend, tasks)
    assert plain.get_total_flops() > saving * ours.get_total_flops()


def test_special_token_strings_in_an_item_are_text(tmp_path):
    model = small_model("gpt2", "causal")
    torch.nn.init.zeros_(model.lm_head.weight)
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", [("a <mask>", "a </s>")]))
    per_token = -math.log(260)
    assert flat_scores(evaluate(model, TOKENIZER, "causal", tasks)) == pytest.approx([8 * per_token, 6 * per_token])


def test_a_model_without_preferences_ties_and_scores_fifty(tmp_path):
    model = small_model("gpt2", "causal")
    torch.nn.init.zeros_(model.lm_head.weight)
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", [("He is", "He am"), ("Same.", "Same.")]))
    overall = evaluate(model, TOKENIZER, "causal", tasks).results[0].overall
    assert (overall.score, overall.ties) == (50, 2)


def test_a_score_that_is_not_finite_is_an_error(pairs):
    model = small_model(GPT_BERT, "causal")
    model.bias.data[5] = math.nan
    with pytest.raises(UserError, match=r"pairs.jsonl, line 1: .* not finite"):
        evaluate(model, TOKENIZER, "causal", pairs)


def test_autocast_does_not_lower_the_precision(pairs):
    model = small_model(GPT_BERT, "mntp")
    expected = flat_scores(evaluate(model, TOKENIZER, "mntp", pairs))
    with torch.autocast("cpu", torch.bfloat16):
        assert flat_scores(evaluate(model, TOKENIZER, "mntp", pairs)) == expected


def test_a_lower_matmul_precision_changes_no_score_and_is_restored(pairs):
    model = small_model(GPT_BERT, "mntp")
    expected = plain_scores(model, TOKENIZER, "mntp", pairs)
    torch.set_float32_matmul_precision("medium")
    assert flat_scores(evaluate(model, TOKENIZER, "mntp", pairs)) == pytest.approx(expected, abs=1e-3)
    assert torch.get_float32_matmul_precision() == "medium"


def test_bf16_weights_are_scored_in_float32_and_stay_bf16(pairs):
    model = small_model("gpt2", "causal").bfloat16()
    found = flat_scores(evaluate(model, TOKENIZER, "causal", pairs))
    assert model.dtype == torch.bfloat16
    assert found == pytest.approx(plain_scores(model.float(), TOKENIZER, "causal", pairs), abs=1e-3)


def test_a_model_in_training_is_scored_without_dropout_and_left_as_it_was(pairs):
    model = small_model(GPT_BERT, "causal", dropout=0.5)
    expected = flat_scores(evaluate(model, TOKENIZER, "causal", pairs))
    state = torch.get_rng_state()
    assert flat_scores(evaluate(model.train(), TOKENIZER, "causal", pairs)) == expected
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert torch.equal(state, torch.get_rng_state())


def on_ranks(count, model, tasks):
    """The future of each rank. They score in turn, and meet in `gather`."""
    barrier, turn, shares = Barrier(count, timeout=60), Lock(), [None] * count

    def run(rank):
        def gather(share):
            shares[rank] = share
            turn.release()
            barrier.wait()
            return shares

        turn.acquire(timeout=60)
        return evaluate(model, TOKENIZER, "causal", tasks, shard=(rank, count), gather=gather)

    with ThreadPoolExecutor(count) as pool:
        return [pool.submit(run, rank) for rank in range(count)], shares


def test_ranks_divide_the_items_and_all_get_the_whole_result(tmp_path):
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", PAIRS * 2))
    futures, shares = on_ranks(3, _CAUSAL, tasks)
    expected = plain_scores(_CAUSAL, TOKENIZER, "causal", tasks)
    assert all(flat_scores(future.result()) == pytest.approx(expected, abs=1e-3) for future in futures)
    assert [sum(map(bool, share[0])) for share in shares] == [8, 4, 0]


def test_a_mistake_that_one_rank_finds_stops_them_all(tmp_path):
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", [*PAIRS * 2, ("a" * 50, "b")]))
    futures, _ = on_ranks(2, small_model("gpt2", "causal", n_positions=32), tasks)
    assert all("line 13" in str(future.exception()) for future in futures)


@pytest.mark.parametrize(("model_type", "backend", "positions"), [("gpt2", "causal", 20), ("roberta", "mlm", 22)])
def test_an_item_may_fill_the_context_but_not_pass_it(tmp_path, model_type, backend, positions):
    model = small_model(model_type, backend, max_position_embeddings=positions)
    full = load(write_pairs(tmp_path / "full.jsonl", [("abcdefghijklmnopqrs", "bcdefghijklmnopqrst")]))
    found = flat_scores(evaluate(model, TOKENIZER, backend, full))
    assert found == pytest.approx(plain_scores(model, TOKENIZER, backend, full), abs=1e-3)
    long = load(write_pairs(tmp_path / "long.jsonl", [("a", "b"), ("a", "b" * 20)]))
    message = r"long.jsonl, line 2: a candidate has 21 tokens, but the model's context is 20"
    with pytest.raises(UserError, match=message):
        evaluate(model, TOKENIZER, backend, long)
    with pytest.raises(UserError, match=message):
        check_lengths(TOKENIZER, long, 20)


def test_a_candidate_without_a_scored_token_does_not_win_for_free(tmp_path):
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", [("a", "bc")]))
    with pytest.raises(UserError, match="line 1: a candidate has no token"):
        evaluate(small_model("gpt2", "causal"), byte_tokenizer(start_token=False), "causal", tasks)


def test_a_model_that_sees_the_future_is_not_scored_as_causal(pairs):
    with pytest.raises(UserError, match="sees the tokens"):
        evaluate(small_model("bert", "causal"), TOKENIZER, "causal", pairs)


def test_masked_scoring_needs_a_mask_token(pairs):
    tokenizer = byte_tokenizer()
    tokenizer.mask_token = None
    with pytest.raises(UserError, match="needs a mask token"):
        evaluate(small_model("bert", "mlm"), tokenizer, "mlm", pairs)


@pytest.mark.gpu
@pytest.mark.parametrize(("model_type", "backend"), [(GPT_BERT, "causal"), (GPT_BERT, "mntp"), ("gpt2", "causal")])
def test_a_gpu_gives_the_scores_of_the_cpu(tasks, model_type, backend):
    model = small_model(model_type, backend)
    expected = flat_scores(evaluate(model, TOKENIZER, backend, tasks))
    with torch.autocast("cuda", torch.bfloat16):
        assert flat_scores(evaluate(model.cuda(), TOKENIZER, backend, tasks)) == pytest.approx(expected, abs=2e-3)
