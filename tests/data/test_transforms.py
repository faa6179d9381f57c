import csv
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from babylm import Scorer, load_config
from babylm.data import transforms as languages
from babylm.data.transforms import MARKER
from babylm.evaluate import evaluate
from babylm.report import report
from tests import commands
from tests.lab import options, read_summary, without_speed

pytestmark = pytest.mark.slow

SENTENCES = st.lists(st.integers(0, 99), min_size=1, max_size=40)


def applied(transform, tokens, seed=0):
    order = transform.orders(np.array([list(tokens)]), np.random.default_rng(seed))[0]
    return ["|" if index == MARKER else tokens[index] for index in order]


def test_the_orders_are_those_of_kallini_et_al():
    assert "".join(applied(languages.ShuffleLocal(3), "abc")) == "cab"
    assert "".join(applied(languages.ShuffleLocal(3), "abcdef")) == "cabfde"
    assert "".join(applied(languages.ShuffleFixed(21), "01234567")) == "50416372"
    assert "".join(applied(languages.EvenOdd(), "01234")) == "02413"


@given(SENTENCES, st.integers(0, 99), st.integers(1, 10))
def test_a_fixed_order_is_undone_by_that_of_any_sentence_of_its_length(tokens, seed, window):
    for transform in (languages.ShuffleFixed(seed), languages.ShuffleLocal(window, seed), languages.EvenOdd()):
        key = applied(transform, list(range(len(tokens))), seed=1)
        assert np.array(applied(transform, tokens))[np.argsort(key)].tolist() == tokens


@given(SENTENCES, st.integers(0, 99))
def test_the_reversals_share_their_controls_gap_and_can_be_undone(tokens, seed):
    kinds = (languages.Marker, languages.ReversePartial, languages.ReverseFull)
    marked, partial, full = (applied(kind(), tokens, seed) for kind in kinds)
    gap = marked.index("|")
    assert marked[:gap] + marked[gap + 1 :] == tokens
    assert partial[: gap + 1] + partial[:gap:-1] == full[::-1] == marked


def test_random_orders_and_gaps_are_uniform():
    sentences, rng = np.zeros((6000, 3), int), np.random.default_rng(0)
    for transform, kinds in [(languages.ShuffleRandom(), 6), (languages.Marker(), 4)]:
        counts = np.unique(transform.orders(sentences, rng), axis=0, return_counts=True)[1]
        assert counts == pytest.approx([6000 / kinds] * kinds, rel=0.1)


def lines_of(store):
    return [line.tolist() for line in np.split(store.tokens, store.line_starts[1:-1])]


@pytest.mark.parametrize("name", [name for name in options("transform") if name != "none"])
def test_training_and_validation_text_change_and_their_words_and_bytes_do_not(lab, name):
    before, after = (lab.data(f"transform={own}").prepared for own in ("none", name))
    for old, new in [(before.train, after.train), (before.valid, after.valid)]:
        assert lines_of(old) != lines_of(new)
        ordinary = [sorted(token for token in line if token < before.vocabulary.size) for line in lines_of(new)]
        assert ordinary == [sorted(line) for line in lines_of(old)]
        assert (new.sources[0].words, new.widths.sum()) == (old.sources[0].words, old.widths.sum())


def test_each_sentence_of_a_line_is_transformed_by_itself_also_after_a_filter(lab, tmp_path):
    (file := tmp_path / "a.txt").write_text("a b c. A x! B c a b?\n" * 50)
    settings = [f"data.train={file}", "transform=reverse_full", "filter=pattern", "filter.pattern=x"]
    data = lab.data(*settings, "filter.make_up=false")
    assert (
        data.loaded_tokenizer.decode(lines_of(data.prepared.train)[7], skip_special_tokens=True) == ". c b a? b a c B"
    )


def test_window_and_seed_choose_the_order(lab):
    settings = [(), ("transform.window=5",), ("transform.seed=1",)]
    assert len({lab.data("transform=shuffle_local", *own).prepared.train.tokens.tobytes() for own in settings}) == 3


@pytest.fixture(scope="module")
def sweep(lab, tmp_path_factory):
    root = tmp_path_factory.mktemp("languages")
    for name in ("none", "even_odd", "reverse_partial"):
        lab.whole(root / name, "objective=clm", "model=gpt2", f"transform={name}", f"eval_data={lab.pairs}")
    return root


def test_the_scorer_reads_a_text_in_the_models_language(sweep):
    folder, text = sweep / "even_odd/model", "The dogs see a cat."
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    own = tokenizer(text, add_special_tokens=False).input_ids
    ids = torch.tensor([tokenizer.bos_token_id, *own[::2], *own[1::2]])
    read = -model(ids[None]).logits[0, :-1].log_softmax(-1)[range(len(own)), ids[1:]].detach()
    scorer = Scorer(sweep / "even_odd")
    assert scorer.sentences([text]).log_prob[0] == pytest.approx(-read.sum().item(), abs=1e-4)
    found = scorer.tokens([text]).surprisal.tolist()
    assert found[::2] + found[1::2] == pytest.approx(read.tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ["even_odd", "reverse_partial"])
def test_evaluate_and_training_score_the_transformed_items(lab, sweep, tmp_path, name):
    settings = [f"model_path={sweep / name}", f"eval_data={lab.pairs}", f"output_dir={tmp_path}"]
    ((task, score),) = evaluate(load_config("evaluate", settings)).scores.items()
    assert score == read_summary(sweep / name)[f"eval/{task}"]
    good = re.findall(r'"sentence_good": "([^"]+)"', (lab.pairs / "some.jsonl").read_text())
    first = [float(x) for x in re.findall(r'"log_probs": \[([^,]+)', (tmp_path / "items.jsonl").read_text())]
    assert first == pytest.approx(Scorer(sweep / name).sentences(good).log_prob.tolist(), abs=1e-3)


def test_the_report_compares_the_languages_by_perplexity(sweep, tmp_path):
    found = report(
        load_config("report", [f"runs={sweep}", "metrics=perplexity", "baseline=none", f"output_dir={tmp_path}"])
    )
    apart = {(result.metric, result.setting.label) for result in found.results if result.obstacle}
    # A marker is one more token, so its languages have a control of their own. Bits per byte compare for all.
    assert {label for metric, label in apart if metric.startswith("valid/")} == {"transform=reverse_partial"}
    assert not any(metric == "valid/bits_per_byte" for metric, _ in apart)
    assert (tmp_path / "figures/valid-perplexity-curve.pdf").is_file()
    rows = [row for row in csv.DictReader((tmp_path / "runs.csv").open()) if row["metric"] == "valid/perplexity"]
    # After eight steps, a model is a little better than a guess among its 400 tokens.
    assert len(rows) == 3 and all(100 < float(row["value"]) < 401 for row in rows)


OWN = """
from babylm.data.transforms import Transform

class Rotate(Transform):
    def __init__(self, by=1):
        self.by = by

    def order(self, tokens, rng):
        return [(index + self.by) % len(tokens) for index in range(len(tokens))]

class Short(Transform):
    def order(self, tokens, rng):
        return [0]
"""


def test_a_users_class_trains_and_its_export_needs_it(lab, tmp_path):
    (tmp_path / "my_language.py").write_text(OWN)

    def run(name, *settings, command="babylm.train"):
        return commands.run(command, *lab.settings("objective=clm", f"run_dir={name}", *settings), cwd=tmp_path)

    run("own", "transform._target_=my_language.Rotate", "+transform.by=2", f"eval_data={lab.pairs}").succeeded()
    run("plain").succeeded()
    assert without_speed(tmp_path / "own")[1]["train/loss"] != without_speed(tmp_path / "plain")[1]["train/loss"]
    run("short", "transform._target_=my_language.Short").refused("Short.order should return each index")
    scoring = [f"model_path={tmp_path / 'own'}", f"eval_data={lab.pairs}", "output_dir=scored"]
    (tmp_path / "elsewhere").mkdir()
    commands.run("babylm.evaluate", *scoring, cwd=tmp_path / "elsewhere").refused("my_language.Rotate")
    commands.run("babylm.evaluate", *scoring, "trust_remote_code=true", cwd=tmp_path).succeeded()
