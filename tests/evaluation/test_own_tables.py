"""Fine-tuning on a user's table guesses nothing."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from babylm import load_config
from babylm.corpus.reading import ReadOptions
from babylm.errors import UserError
from babylm.evaluation.finetuning.data import OwnTable, find_files, read_task
from babylm.evaluation.finetuning.tuning import score
from babylm.files import read_json
from babylm.finetune import finetune
from tests.evaluation.support import save, small_model

ROWS = pd.DataFrame({"sentence": [f"Row {n} is here." for n in range(80)], "label": [n % 2 for n in range(80)]})


def task(path, **own):
    ((name, files),) = find_files(path).items()
    return read_task(name, files, ReadOptions(), OwnTable(**own))


def written(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(path) if path.suffix == ".parquet" else rows.to_csv(path, index=False, **options)
    return path


def tuned(tmp_path, path, *settings):
    model = save(tmp_path / "model", small_model("bert", "mlm"))
    given = [f"model_path={model}", f"eval_data={path}", f"cache_dir={tmp_path}", f"output_dir={tmp_path / 'out'}"]
    finetune(load_config("finetune", [*given, "batch_size=8", "lr=3e-3", *settings]))
    return next(iter(read_json(tmp_path / "out/details.json")["tasks"].values()))


def test_a_question_is_read_with_its_sentence_and_the_columns_are_printed(tmp_path, capsys):
    found = task(written(tmp_path / "a.csv", ROWS.assign(question=["Why?", "How?"] * 40, idx=range(80))))
    assert all(question in ("Why?", "How?") and sentence.startswith("Row") for question, sentence in found.train.texts)
    assert "the text is question and sentence (text_columns), the label label (label_column). Not read: idx." in (
        capsys.readouterr().out
    )


@pytest.mark.parametrize("name, cells", [("title", ["Up", "Down"]), ("before", ["It was late.", "It was not late."])])
def test_another_column_of_text_is_named_in_a_refusal_until_a_key_decides(tmp_path, name, cells):
    path = written(tmp_path / "a.csv", ROWS.assign(**{name: cells * 40}))
    with pytest.raises(UserError, match=rf"column {name} holds text too.*text_columns=\[{name},sentence\]"):
        task(path)
    assert len(task(path, text_columns=["sentence"]).train.texts[0]) == 1


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_measures_are_a_regression_unless_the_metric_says_otherwise(tmp_path, options):
    path = written(tmp_path / "a.csv", ROWS.assign(label=[0.0, 1.5, 4.8, 2.0] * 20), **options)
    found = task(path)
    assert (found.classes, found.metric, set(found.train.labels)) == ([], "pearson", {0, 1.5, 2, 4.8})
    assert len(task(path, metric="accuracy").classes) == 4


@pytest.mark.parametrize("labels", [[0, 1], [0.5, 1.5]])
@pytest.mark.parametrize("stray", ["n/a", "NaN", "#DIV/0!"])
def test_a_missing_value_among_numbers_is_no_class(tmp_path, labels, stray):
    with pytest.raises(UserError, match=f"line 81: label is {stray}"):
        task(written(tmp_path / "a.csv", ROWS.assign(label=[*(labels * 40)[:-1], stray])))


def test_half_a_pair_is_refused_unless_the_columns_are_named(tmp_path):
    path = written(tmp_path / "a.csv", ROWS.rename(columns={"sentence": "sentence1"}).assign(sentence2=[*"a" * 79, ""]))
    with pytest.raises(UserError, match="line 81: sentence2 is empty"):
        task(path)
    assert task(path, text_columns=["sentence1", "sentence2"]).classes == ["0", "1"]


def test_a_regression_learns_its_scale_and_is_scored_by_correlation(tmp_path):
    rows = pd.DataFrame(
        [(f"{n} {'abcd'[n % 4]}", 300.5 + 100 * (n % 4)) for n in range(200)], columns=["text", "label"]
    )
    details = tuned(tmp_path, written(tmp_path / "times.csv", rows), "epochs=8", "model_dropout=false")
    found = pd.read_csv(tmp_path / "out/times.predictions.csv")
    assert details["score"] == pytest.approx(100 * stats.pearsonr(found.label, found.predicted)[0])
    assert details["score"] > 90 and (found.label - found.predicted).abs().mean() < 50


def test_correlations_are_those_of_their_formulas():
    predicted, labels = np.random.default_rng(0).integers(3, size=(2, 50))
    assert score("spearman", predicted, labels) == pytest.approx(100 * stats.spearmanr(predicted, labels)[0])
    # 3 true and 1 false positives, 2 true and 2 false negatives.
    expected = (3 * 2 - 1 * 2) / (4 * 5 * 3 * 4) ** 0.5
    assert score("matthews", [1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0, 1, 1]) == pytest.approx(100 * expected)
    assert score("matthews", [1, 1], [0, 1]) == score("pearson", [0.1] * 3, [1, 2, 3]) == 0


def test_the_hubs_files_are_one_task_and_its_secret_test_set_is_not_scored(tmp_path):
    for name, rows in [("train-00000-of-00002", ROWS[:30]), ("train-00001-of-00002", ROWS[30:60])]:
        written(tmp_path / f"cola/data/{name}.parquet", rows)
    written(tmp_path / "cola/data/validation-00000-of-00001.parquet", ROWS[60:])
    written(tmp_path / "cola/data/test-00000-of-00001.parquet", ROWS.assign(label=-1))
    found = task(tmp_path)
    assert (found.name, found.metric, len(found.train.labels), len(found.scored.labels)) == ("cola", "matthews", 60, 20)


def test_a_missing_header_is_named(tmp_path):
    with pytest.raises(UserError, match="lacks a header"):
        task(written(tmp_path / "train.tsv", ROWS, header=False, sep="\t"))


def test_no_epoch_is_chosen_on_the_users_rows_that_are_scored(tmp_path):
    chance = random.Random(0)
    texts = ["".join(chance.choices("abcdefghij", k=4)) for _ in range(80)]
    rows = ROWS.assign(sentence=texts, label=[chance.randrange(2) for _ in texts])
    written(tmp_path / "noise/train.csv", rows[:40])
    written(tmp_path / "noise/valid.csv", rows[40:])
    details = tuned(tmp_path, tmp_path / "noise", "epochs=6")
    assert details["epoch"] == 6 and details["score"] == details["valid_scores"][-1] < max(details["valid_scores"])
