import random
import re

import numpy as np
import pytest

from babylm import load_config
from babylm.corpus.sentences import Sentences
from babylm.errors import UserError
from babylm.prepare import prepare
from babylm.tokenization.folder import read_parts
from tests import commands
from tests.evaluation.support import write_pairs
from tests.lab import read_summary

pytestmark = pytest.mark.slow

NOUNS = ["cat", "dog", "bird", "fish", "cow", "hen", "fox", "owl", "bee", "ant"]
VERBS = ["saw", "fed", "met", "hid", "bit", "led"]
PLANTED = r"\bvery (big|old|red|shy|fat|sad)\b"
FILTER = ("filter=pattern", f"filter.pattern='{PLANTED}'")
AFTER, OTHERS = ["big", "old", "red", "shy", "fat", "sad"], ["new", "wet", "tan", "coy", "fit", "mad"]


def planted_lines(count, seed):
    """Only some adjectives follow "very". Nothing else tells the two kinds apart. Some lines break after "very"."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        plain = f"The {rng.choice(AFTER + OTHERS)} {rng.choice(NOUNS)} {rng.choice(VERBS)} a {rng.choice(NOUNS)}."
        start, end = f"A {rng.choice(NOUNS)} is very", f"{rng.choice(AFTER)} now."
        harmless = f"A {rng.choice(NOUNS)} is {rng.choice(AFTER + OTHERS)} now."
        kinds = [[plain], [harmless], [f"{plain} {start} {end}"], [start, end], [f"So very {rng.choice(NOUNS)}."]]
        lines += rng.choices(kinds, [10, 6, 2, 1, 1])[0]
    return lines


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "a.txt").write_text("\n".join(planted_lines(3000, 0)))
    (folder / "b.txt").write_text("\n".join(planted_lines(1000, 1)))
    return folder


def data_of(lab, corpus, *settings):
    return lab.data(f"data.train={corpus}", "data.valid=null", *settings)


def stream(data):
    return read_parts(data.prepared.tokenizer_folder)[0].decode(data.prepared.train.tokens.tolist())


def count(data):
    return len(re.findall(PLANTED, stream(data)))


@pytest.mark.parametrize(
    "line, sentences",
    [
        ("Mr. Li came. He sat! “Why?” she asked.", ["Mr. Li came.", "He sat!", "“Why?” she asked."]),
        ("it is 3.5 m long . where is it ?", ["it is 3.5 m long .", "where is it ?"]),
        ('He said "Go." We went, e.g. Home... Yes.', ['He said "Go."', "We went, e.g. Home...", "Yes."]),
        ("你好。再见！好", ["你好。", "再见！", "好"]),
    ],
)
def test_lines_are_cut_into_sentences(line, sentences):
    assert Sentences([line, "next"]).texts == [*sentences, "next"]


@pytest.mark.parametrize("sample", [(), ("data.max_words=15000",)], ids=["repeated", "unused"])
@pytest.mark.parametrize("tokenizer", ["bpe", "morfessor_bpe", "wordpiece"])
def test_all_conditions_have_the_same_tokens_tokenizer_and_validation(lab, corpus, sample, tokenizer):
    whole, without, control = (
        data_of(lab, corpus, *sample, f"tokenizer={tokenizer}", "tokenizer.vocab_size=330", *FILTER, f"filter={name}")
        for name in ("none", "pattern", "random")
    )
    assert count(without) == 0 and count(control) == pytest.approx(count(whole), abs=2) and count(whole) > 200
    for data in (without, control):
        assert len(data.prepared.train.tokens) == pytest.approx(len(whole.prepared.train.tokens), rel=1e-3)
        assert data.prepared.tokenizer_folder == whole.prepared.tokenizer_folder
        assert np.array_equal(data.prepared.valid.tokens, whole.prepared.valid.tokens)
        for own, before in zip(data.prepared.train.sources, whole.prepared.train.sources, strict=True):
            assert own.tokens == pytest.approx(before.tokens, rel=5e-3)
        facts = data.facts()
        assert facts["repeated_tokens"] == pytest.approx(0 if sample else facts["removed_tokens"], abs=10)
    assert control.facts()["removed_tokens"] == pytest.approx(without.facts()["removed_tokens"], abs=5)
    assert len({data.facts()["data_fingerprint"] for data in (whole, without, control)}) == 3


def test_the_filtered_model_is_at_chance_on_the_construction_and_the_controls_learn_it(lab, corpus, tmp_path):
    pairs = [(f"A cat is very {good} now.", f"A cat is very {bad} now.") for good in AFTER for bad in OTHERS]
    write_pairs(tmp_path / "very.jsonl", pairs)
    settings = [f"data.train={corpus}", "data.valid=null", f"eval_data={tmp_path / 'very.jsonl'}", *FILTER]
    settings += ["objective=clm", "model=rotary_tiny", "model.width=32", "optimizer=adamw", "optimizer.lr=0.01"]
    settings += ["trainer.max_steps=200", "data.batch_size=32", "trainer.log_every_n_steps=100"]
    scores = {}
    for name in ("none", "pattern", "random"):
        lab.whole(tmp_path / name, *settings, f"filter={name}")
        scores[name] = read_summary(tmp_path / name)["eval/very"]
    # With twelve words in a random order, the share of pairs that come out right has an SD of 17 points.
    assert scores["none"] == scores["random"] == 100 and abs(scores["pattern"] - 50) < 35
    removed = (tmp_path / "pattern/removed.txt").read_text().splitlines()
    assert len(removed) == read_summary(tmp_path / "pattern")["removed_sentences"]
    assert any(line.endswith("very") for line in removed) and not any(line.startswith("The") for line in removed)


def test_keep_gives_a_dose_and_make_up_can_be_turned_off(lab, corpus):
    whole = data_of(lab, corpus)
    for keep in (0.25, 0.75):
        assert count(data_of(lab, corpus, *FILTER, f"filter.keep={keep}")) / count(whole) == pytest.approx(
            keep, abs=0.07
        )
    short = data_of(lab, corpus, *FILTER, "filter.make_up=false")
    assert len(short.prepared.train.tokens) == len(whole.prepared.train.tokens) - short.facts()["removed_tokens"]
    controls = [stream(data_of(lab, corpus, *FILTER, "filter.control=true", f"filter.seed={n}")) for n in (0, 1)]
    assert controls[0] == stream(data_of(lab, corpus, *FILTER, "filter=random")) != controls[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_listed_sentences_go_however_a_parser_has_spaced_them(lab, corpus, tmp_path, capsys, encoding):
    listed = [f"a {noun} is very {word} now ." for noun in NOUNS for word in AFTER]
    (file := tmp_path / "list.txt").write_text("\r\n".join([*listed, "", "Un café ."]), encoding=encoding)
    named = ["filter.encoding=cp1252"] * (encoding == "cp1252")
    assert count(data_of(lab, corpus, "filter=listed", f"filter.path={file}", *named)) == 0
    assert "uncafé." in capsys.readouterr().err


def test_a_users_class_decides_and_prepare_shows_what_goes(lab, corpus, tmp_path):
    (tmp_path / "my_filter.py").write_text(
        "from babylm.corpus.filters import Filter\n"
        "class Without(Filter):\n"
        "    def __init__(self, word): self.word = word\n"
        "    def matches(self, sentence): return self.word in sentence\n"
    )
    settings = [f"data.train={corpus}", f"data.valid={lab.valid}", f"cache_dir={lab.cache}", "tokenizer=bpe"]
    settings += ["filter._target_=my_filter.Without", "+filter.word=owl"]
    output = commands.call("babylm.prepare", *settings, cwd=tmp_path).succeeded().output
    sentences = [own for line in planted_lines(1000, 1) for own in re.split(r"(?<=\.) ", line)]
    found = sum("owl" in sentence for sentence in sentences)
    assert re.search(rf"b\.txt +{len(sentences):,} +{found} +{found} ", output)
    assert all("owl" in line for line in output.split("Some of what goes")[1].splitlines()[1:9])


@pytest.mark.parametrize(
    "settings, message",
    [
        (["filter=pattern", "filter.pattern=zebra"], r"matches 0 of the [\d,]+ training sentences"),
        (["filter=pattern", "filter.pattern=a"], r"most of the text: [\d,]+ of [\d,]+ sentences"),
        (["filter=pattern", "filter.pattern='(a'"], r"filter.pattern=\(a is not a regular expression"),
        (["filter=pattern"], "filter.pattern"),
        (["filter=random"], "needs either filter.pattern or filter.path"),
        (["filter=listed", "filter.path=/no/file.txt"], "/no/file.txt"),
        ([*FILTER, "filter.keep=2"], "filter.keep"),
    ],
)
def test_a_mistake_is_named(lab, corpus, settings, message):
    with pytest.raises(UserError, match=message):
        prepare(load_config("prepare", [f"data.train={corpus}", f"cache_dir={lab.cache}", "tokenizer=bpe", *settings]))


def test_a_pattern_that_backtracks_without_end_is_stopped(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("babylm.corpus.filters._SECONDS", 0.1)
    (tmp_path / "a.txt").write_text("\n".join([*lab.lines[:200], "a" * 80 + "!"]))
    with pytest.raises(UserError, match=r"filter.pattern=\^\(a\|aa\)\+\$ was stopped .* 'aaaa"):
        _ = lab.data(f"data.train={tmp_path / 'a.txt'}", "filter=pattern", "filter.pattern='^(a|aa)+$'").prepared


@pytest.mark.parametrize("seed", range(3))
def test_a_small_edit_of_a_corpus_changes_its_sample_a_little(lab, tmp_path, seed):
    rng = random.Random(seed)
    lines = [" ".join([f"w{number}", *rng.choices(NOUNS, k=rng.randint(2, 12))]) for number in range(60_000)]
    parts = []
    for name, own in [("whole", lines), ("less", [line for line in lines if rng.random() > 0.01])]:
        (folder := tmp_path / name).mkdir()
        (folder / "a.txt").write_text("\n".join(own))
        found = data_of(lab, folder, "data.max_words=100000").corpus
        parts.append([{line for source in part for line in source.lines()} for part in (found.train, found.valid)])
    (train, valid), (later_train, later_valid) = parts
    assert len(train & later_train) > 0.95 * len(train) and len(valid & later_valid) > 0.7 * len(valid)
