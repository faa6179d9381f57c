"""SyntaxGym, Zorro, CLAMS, and pairs under other names."""

import json
import math

import pandas as pd
import pytest

from babylm import Scorer, UserError
from babylm.evaluation.formats import Columns
from babylm.evaluation.syntaxgym import SuiteItem, parse
from tests.evaluation.support import PAIRS, byte_tokenizer, load, run_evaluation, save, small_model, token_scores


def holds(formula):
    regions = {("a", 1): 1.0, ("a", 2): 2.0, ("b", 1): 5.0}
    item = SuiteItem(None, 0, (), (), "", "", regions=regions, formulas=(parse(formula),))
    return item.outcomes([bits * math.log(2) for bits in regions.values()])[0]


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("(1;%a%) + (2;%a%) = 3", True),
        ("(*;%a%) = 3.0009", True),
        ("(*;%a%) = 3.002", False),
        ("(*;%a%) < 3 | (*;%a%) > 3", False),
        ("[(1;%b%) - (2;%a%)] - (1;%a%) = (1;%b%) - ((2;%a%) + (1;%a%))", True),
        ("(1;%b%) - (2;%a%) - (1;%a%) = 2", True),
        ("1 < 2 | 1 < 2 & 2 < 1", False),
        ("(1;%a%) - (2;%a%) < -0.5", True),
    ],
)
def test_a_formula_is_in_bits_and_binds_as_in_syntaxgym(formula, expected):
    assert holds(formula) == expected


@pytest.mark.parametrize(
    "formula", ["3 > 2 > 5", "1 + 2", "[1 < 2", "1 < 2)", "1 & 2", "__import__('os') > 0", "[" * 300]
)
def test_what_is_no_formula_is_refused(formula):
    with pytest.raises(ValueError):
        parse(formula)


def write_suite(path, formula="(2;%short%) < (2;%long%)", metric="sum"):
    regions = {"short": ["The cat ", "ran", ""], "long": ["The cat", "ran far away", "."]}
    conditions = [
        {"condition_name": name, "regions": [{"region_number": n, "content": c} for n, c in enumerate(own, 1)]}
        for name, own in regions.items()
    ]
    suite = {"meta": {"name": "x", "metric": metric}, "region_meta": {"1": "subject", "2": "verb", "3": "end"}}
    suite |= {
        "predictions": [{"type": "formula", "formula": formula}],
        "items": [{"item_number": 7, "conditions": conditions}],
    }
    path.write_text(json.dumps(suite, indent=2))
    return path


@pytest.mark.parametrize("metric, reduce", [("sum", sum), ("max", max)])
def test_a_suite_is_a_task_with_its_regions_in_a_table(tmp_path, metric, reduce):
    model, suite = small_model("gpt2", "causal"), write_suite(tmp_path / "mine.json", metric=metric)
    found = run_evaluation(save(tmp_path / "m", model), str(suite), output_dir=str(tmp_path / "out"))
    verbs = [
        reduce(-x for x in token_scores(model, byte_tokenizer(), "causal", f"The cat {verb}", f" {verb}"))
        for verb in ("ran", "ran far away")
    ]
    regions = pd.read_csv(tmp_path / "out/regions.csv")
    assert list(regions.query("region == 'verb'").surprisal) == pytest.approx(verbs, abs=1e-3)
    assert found.scores == {"mine": 100 * (verbs[0] < verbs[1] - 1e-3)} and regions.surprisal[2] == 0


@pytest.mark.parametrize(
    "formula, words", [("(4;%long%) > 0", "item 7 lacks region 4"), ("(1;%x%) > 0", "condition x")]
)
def test_a_prediction_about_what_an_item_lacks_is_named(tmp_path, formula, words):
    with pytest.raises(UserError, match=words):
        load(write_suite(tmp_path / "mine.json", formula))


@pytest.mark.slow
def test_gpt2_gets_the_published_items_of_hu_et_al(real_data, tmp_path):
    published = json.loads((real_data / "eval/peer_scores/syntaxgym_gpt2.json").read_text())
    found = run_evaluation("openai-community/gpt2", str(real_data / "eval/syntaxgym"), output_dir=str(tmp_path))
    items = pd.read_csv(tmp_path / "items.csv").groupby("subtask").correct.agg(list)
    alike = [
        a == int(b)
        for name, own in items.items()
        for a, b in zip(own, published["suites"][name]["by_item"], strict=True)
    ]
    assert len(alike) == 842 and sum(alike) >= 840
    # An item of 23 in one suite of 31 is worth 0.14.
    assert found.scores["syntaxgym"] == pytest.approx(100 * published["overall"], abs=0.15)
    assert found.results[0].by("phenomenon")["licensing"].score == pytest.approx(
        100 * published["circuits"]["Licensing"]
    )


GOOD, BAD = "the cats sleep .", "the cats sleeps ."


@pytest.mark.parametrize(
    "name, text, columns",
    [
        ("zorro.txt", f"{BAD}\n{GOOD}\n", {}),
        ("clams.txt", f"True\t{GOOD}\nFalse\t{BAD}\n", {}),
        ("told.txt", f"{GOOD}\n{BAD}\n", {"first": "good"}),
        ("a.csv", f"Bad sentence;Good sentence\n{BAD};{GOOD}\n", {}),
        ("a.csv", f"My pairs\n\nsen,wrong_sen\n{GOOD},{BAD}\n", {}),
        ("a.tsv", f"sent_more\tsent_less\n{GOOD}\t{BAD}\n", {}),
        ("a.csv", f"no,yes\n{BAD},{GOOD}\n", {"good": "yes", "bad": "no"}),
    ],
)
def test_the_good_sentence_comes_first_whatever_the_file(tmp_path, name, text, columns):
    (tmp_path / name).write_text(text)
    for path in (tmp_path / name, tmp_path):
        assert [item.sentences for item in load(path, columns=Columns(**columns))[0].items] == [(GOOD, BAD)]


@pytest.mark.parametrize(
    "name, text, words",
    [
        ("a.txt", "Cats sleep.\nCats sleeps.\n", "eval_columns.first"),
        ("a.txt", f"{BAD}\n{GOOD}\n{BAD}\n", "lacks its partner"),
        ("a.txt", f"True\t{GOOD}\nTrue\t{BAD}\n", "line 2 should be False"),
        ("a.csv", "good,bad,sen,wrong_sen\na,b,c,d\n", "eval_columns.good"),
        ("a.csv", "yes,no\na,b\n", "eval_columns.good"),
    ],
)
def test_pairs_whose_order_is_unclear_are_refused(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=words):
        load(tmp_path / name)


@pytest.mark.parametrize(
    "kind, backend, keys", [("gpt2", "causal", {"start_token": False}), ("bert", "mlm", {"within_word": True})]
)
def test_conventions_reach_the_users_pairs_and_not_the_challenges(tmp_path, kind, backend, keys):
    for folder in ("mine", "blimp_fast"):
        (tmp_path / "sets" / folder).mkdir(parents=True)
        pd.DataFrame(PAIRS, columns=["sentence_good", "sentence_bad"]).to_csv(tmp_path / "sets" / folder / "a.csv")
    model = small_model(kind, backend)
    found = run_evaluation(
        save(tmp_path / "m", model), str(tmp_path / "sets"), output_dir=str(tmp_path / "out"), **keys
    )
    for result, own in zip(found.results, ({}, keys), strict=True):
        expected = Scorer(model, byte_tokenizer(), **own).sentences([good for good, _ in PAIRS]).log_prob
        assert [pair[0] for pair in result.log_probs] == pytest.approx(list(expected), abs=1e-3)
    assert "settings" in found.provenance["mine"] and "settings" not in found.provenance["blimp"]
