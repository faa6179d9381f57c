import itertools
import json
import math

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer, PreTrainedTokenizerFast

from babylm import Scorer, UserError
from babylm.tokenization.loading import load_tokenizer
from tests.evaluation.support import byte_tokenizer, small_model, token_scores
from tests.lab import slow_but

TEXTS = ["The cat sleeps.", "A dog barks at me."]


def peer_rows(real_data, model):
    rows = map(json.loads, (real_data / "eval/peer_scores/sentences.jsonl").read_text().splitlines())
    return [row for row in rows if row["model"] == model]


def test_sentences_and_words_are_those_of_minicons_and_of_pimentel_and_meister(real_data):
    rows = peer_rows(real_data, "distilbert/distilgpt2")
    scorer, texts = Scorer("distilbert/distilgpt2", device="cpu"), [row["text"] for row in rows]
    sentences, words = scorer.sentences(texts), scorer.words(texts)
    assert list(sentences.n_tokens) == [row["n_tokens"] for row in rows]
    assert list(sentences.log_prob) == pytest.approx([row["log_prob"] for row in rows], abs=5e-4)
    assert list(words.word) == [word for row in rows for word in row["words"]]
    errors = (words.surprisal - [x for row in rows for x in row["surprisal_corrected"]]).abs()
    assert errors[words.position > 1].max() < 5e-4 and errors.max() < 2e-3
    plain = Scorer(scorer.model, scorer.tokenizer, word_boundary=False).words(texts).surprisal
    assert list(plain) == pytest.approx([x for row in rows for x in row["surprisal_plain"]], abs=5e-4)


@pytest.mark.slow
def test_both_pseudo_likelihoods_are_those_of_minicons(real_data):
    rows = peer_rows(real_data, name := "distilbert/distilbert-base-uncased")
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    for within_word, key in [(False, "pll"), (True, "pll_within_word")]:
        found = Scorer(model, tokenizer, within_word=within_word).sentences([row["text"] for row in rows])
        assert list(found.log_prob) == pytest.approx([row[key] for row in rows], abs=5e-4)


def toy_tokenizer(kind):
    """Words of a and b, each of which has one sequence of tokens."""
    first, inner = {"wordpiece": ("{}", "##{}"), "unigram": ("▁{}", "{}")}.get(kind, ("Ġ{}", "{}"))
    pieces = ["<s>", "</s>", *(form.format(letter) for form in (first, inner) for letter in "ab")]
    ids = {piece: index for index, piece in enumerate(pieces)}
    if kind == "unigram":
        core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
        core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    elif kind == "wordpiece":
        core = Tokenizer(models.WordPiece(ids, unk_token="<s>"))
        core.pre_tokenizer, core.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    else:
        core = Tokenizer(models.BPE(ids | {"Ġ": 6}, [("Ġ", "a"), ("Ġ", "b")]))
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


def limited_to(tokenizer, first, inner):
    """A random model that gives only these tokens and the end of text, and seldom goes on within a word."""
    model = small_model("llama", "causal")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    bias = torch.full((len(tokenizer),), -1e4)
    bias[[*first, tokenizer.eos_token_id]], bias[inner] = 0.0, -2.5
    model.lm_head.weight.data = 0.05 * torch.randn_like(model.lm_head.weight)
    model.lm_head.bias = torch.nn.Parameter(bias)
    return model


def total_probability(model, tokenizer, first, words, context):
    """Of the words after `context` and the end of text, given that the context's last word is over."""
    found = Scorer(model, tokenizer).words(words, context)
    with torch.no_grad():
        shares = model(torch.tensor([tokenizer(context)["input_ids"]])).logits[0, -1].softmax(0)
    end = shares[tokenizer.eos_token_id]
    return np.exp(-found.surprisal).sum() + float(end / (end + shares[first].sum()))


TOY_WORDS = ["".join(letters) for length in range(1, 7) for letters in itertools.product("ab", repeat=length)]


@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
def test_the_corrected_probabilities_of_all_words_sum_to_one(kind):
    tokenizer = toy_tokenizer(kind)
    model = limited_to(tokenizer, [2, 3], [4, 5])
    assert total_probability(model, tokenizer, [2, 3], TOY_WORDS, "ab a") == pytest.approx(1, abs=1e-4)
    plain = Scorer(model, tokenizer, word_boundary=False).words(TOY_WORDS, "ab a")
    assert abs(np.exp(-plain.surprisal).sum() - 1) > 0.1
    # GPT-2's kind leaves the first word unmarked.
    opening = [4, 5] if kind == "bpe" else [2, 3]
    assert total_probability(model, tokenizer, opening, TOY_WORDS, "") == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("option", slow_but(["morfessor_bpe", "bpe", "unigram", "wordpiece"], "morfessor_bpe"))
def test_they_sum_to_one_under_our_own_tokenizers(lab, option):
    tokenizer = load_tokenizer(lab.data(f"tokenizer={option}").prepared.tokenizer_folder)
    (the,) = tokenizer("the", add_special_tokens=False)["input_ids"]
    words = ["the" + "".join(signs) for length in range(6) for signs in itertools.product("#%", repeat=length)]
    model = limited_to(tokenizer, [the], tokenizer.convert_tokens_to_ids(["#", "%"]))
    assert total_probability(model, tokenizer, [the], words, "the the") == pytest.approx(1, abs=1e-4)


def test_the_next_words_are_the_best_of_all():
    tokenizer = toy_tokenizer("unigram")
    scorer = Scorer(limited_to(tokenizer, [2, 3], [4, 5]), tokenizer)
    expected = scorer.words(TOY_WORDS, "ab a").nsmallest(8, "surprisal")
    found = scorer.next_words("ab a", k=8)
    assert list(found.word) == list(expected.word) and list(found["rank"]) == list(range(1, 9))
    assert list(found.surprisal) == pytest.approx(list(expected.surprisal), abs=1e-4)


def test_tokens_have_their_rank_and_entropy_and_a_continuation_leaves_out_its_prefix():
    model, tokenizer = small_model("gpt2", "causal"), byte_tokenizer()
    scorer, ids = Scorer(model, tokenizer), torch.tensor(tokenizer(TEXTS[0])["input_ids"])
    with torch.no_grad():
        expected = torch.distributions.Categorical(logits=model(ids[None]).logits[0, :-1])
    found = scorer.tokens(TEXTS[0])
    assert list(found.surprisal) == pytest.approx((-expected.log_prob(ids[1:])).tolist(), abs=1e-4)
    assert list(found.entropy) == pytest.approx(expected.entropy().tolist(), abs=1e-4)
    order = expected.logits.argsort(descending=True).tolist()
    assert list(found["rank"]) == [row.index(token) + 1 for row, token in zip(order, ids[1:], strict=True)]
    (row,) = scorer.sentences("sleeps.", "The cat", mean=True).itertuples()
    total = sum(token_scores(model, tokenizer, "causal", TEXTS[0], " sleeps."))
    assert (row.log_prob, row.mean_log_prob, row.n_tokens, row.n_words) == pytest.approx((total, total / 8, 8, 1))


def test_the_start_token_comes_first_unless_it_is_turned_off():
    model, bare = small_model("gpt2", "causal"), byte_tokenizer(start_token=False)
    for start_token, tokenizer in [(True, byte_tokenizer()), (False, bare)]:
        expected = sum(token_scores(model, tokenizer, "causal", TEXTS[0], TEXTS[0]))
        for given in (bare, byte_tokenizer()):
            scorer = Scorer(model, given, start_token=start_token)
            assert scorer.sentences(TEXTS).log_prob[0] == pytest.approx(expected, abs=1e-3)
            assert math.isnan(scorer.words(TEXTS).surprisal[0]) != start_token


def test_within_word_masks_the_rest_of_the_word_and_fillers_are_the_best_tokens():
    model, tokenizer = small_model("bert", "mlm"), byte_tokenizer()
    ids, expected = tokenizer("ab cd")["input_ids"], 0
    with torch.no_grad():
        for place, end in zip(range(1, 6), (3, 3, 6, 6, 6), strict=True):
            shown = [*ids[:place], *[3] * (end - place), *ids[end:]]
            expected += model(torch.tensor([shown])).logits[0, place].log_softmax(0)[ids[place]].item()
        best = model(torch.tensor([tokenizer("a<mask>c")["input_ids"]])).logits[0, 2].log_softmax(0).topk(3)
    assert Scorer(model, tokenizer, within_word=True).sentences("ab cd").log_prob[0] == pytest.approx(
        expected, abs=1e-3
    )
    found = Scorer(model, tokenizer).fillers("a<mask>c", k=3)
    assert list(found.surprisal) == pytest.approx((-best.values).tolist(), abs=1e-4)
    assert list(found.word) == [tokenizer.decode([token]).strip() for token in best.indices]


def test_a_words_vector_is_the_mean_of_its_tokens_in_the_layer():
    model, tokenizer = small_model("llama", "causal"), byte_tokenizer()
    with torch.no_grad():
        layers = model(torch.tensor([tokenizer("ab cd")["input_ids"]]), output_hidden_states=True).hidden_states
    for layer in (0, 1, -1):
        found = Scorer(model, tokenizer).vectors("ab cd", layer=layer).vector[1]
        assert found == pytest.approx(layers[layer][0, 3:].mean(0).numpy(), abs=1e-5)


@pytest.mark.parametrize("model", slow_but(["tiny", "rotary_tiny"], "tiny"))
def test_a_hybrid_run_reads_words_left_to_right_and_knows_its_counts(lab, tmp_path, model):
    run = lab.whole(tmp_path, f"model={model}").run_dir
    scorer, tokenizer = Scorer(run, word_boundary=False), load_tokenizer(run / "model")
    causal = AutoModelForCausalLM.from_pretrained(run / "model", trust_remote_code=True)
    text = " ".join(lab.lines[0].split()[:3])
    expected = token_scores(causal, tokenizer, "causal", text, text)
    assert scorer.backend == "mntp" and scorer.words(text).surprisal.sum() == pytest.approx(-sum(expected), abs=1e-3)
    told = Scorer(run, backend="mntp")
    assert told.words(text).surprisal.sum() == pytest.approx(-scorer.sentences(text).log_prob[0], abs=1e-4)
    trained = [token for line in lab.lines[:300] for token in tokenizer(line)["input_ids"][1:]]
    unigram = sum(math.log(trained.count(token) / len(trained)) for token in tokenizer(text)["input_ids"][1:])
    (row,) = scorer.sentences(text, slor=True).itertuples()
    assert row.slor == pytest.approx((row.log_prob - unigram) / row.n_tokens)
    assert len(scorer.vectors(text, layer=1).vector[0]) == 16


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda scorer: scorer.words(["a", " "]), "text 1"),
        (lambda scorer: scorer.words(["a", math.nan]), "text 1 is nan"),
        (lambda scorer: scorer.sentences(["a", "b"], ["c"]), "1 prefixes for 2"),
        (lambda scorer: scorer.sentences("a", slor=True), "counts="),
        (lambda scorer: scorer.fillers("a <mask>"), "masked model"),
        (lambda scorer: scorer.vectors("a", layer=7), "layers 0 to 2"),
        (lambda scorer: Scorer(scorer.model), "tokenizer"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(UserError, match=words):
        call(Scorer(small_model("gpt2", "causal"), byte_tokenizer()))
