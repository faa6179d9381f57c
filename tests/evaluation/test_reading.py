import csv
import json
import math
import random

import pytest
import torch
from scipy.stats import linregress

from babylm import Scorer
from babylm.errors import UserError
from babylm.evaluation.reading import ReadingResult
from babylm.evaluation.scoring import score_task
from babylm.evaluation.suite import load_suite
from babylm.evaluation.token_scores import TokenScorer
from babylm.models.heads import GPT_BERT
from benchmarks.plain_human import reading_surprisal
from tests.evaluation.made_up import SENTENCES, reading_rows, write_table
from tests.evaluation.support import byte_tokenizer, run_evaluation, save, small_model, token_scores, write_pairs


def suite(path):
    return load_suite(path, path.parent / "cache")


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "model_type, backend", [("llama", "causal"), ("bloom", "causal"), ("bert", "mlm"), (GPT_BERT, "mntp")]
)
def test_reading_gives_what_a_loop_over_the_pieces_of_each_word_gives(tmp_path, model_type, backend):
    (task,) = suite(write_table(tmp_path / "reading_data.csv", rows := reading_rows()))
    model, tokenizer = small_model(model_type, backend), byte_tokenizer()
    found = score_task(TokenScorer(model, tokenizer, backend), task)
    for index in (0, 1, 5, 6, 7):
        row = rows[index]
        assert found["pred"][index] == pytest.approx(
            reading_surprisal(model, tokenizer, backend, row["item"], row["word"]), abs=1e-3
        )
        assert found["prev_pred"][index] == (found["pred"][index - 1] if row["prev_item"] else None)


def test_the_official_predictions_give_the_official_scores(real_data):
    (task,) = suite(real_data / "eval/reading")
    rows = map(
        json.loads, (real_data / "eval/official_scores/distilgpt2.causal.reading.jsonl").read_text().splitlines()
    )
    pred, prev_pred = zip(*((row["pred"], row["prev_pred"]) for row in rows), strict=True)
    assert [word is None for word in task.previous] == [value is None or math.isnan(value) for value in prev_pred]
    result = ReadingResult(task, {"pred": pred, "prev_pred": prev_pred})
    official = json.loads((real_data / "eval/official_scores/distilgpt2.causal.reading.scores.json").read_text())
    assert result.scores["reading/eye_tracking"] == pytest.approx(100 * official["rt"], rel=1e-4)
    assert result.scores["reading/self_paced"] == pytest.approx(100 * official["spr"], rel=1e-3)
    assert result.scores["reading"] == pytest.approx(50 * (official["rt"] + official["spr"]), rel=1e-4)
    assert [rows for _, rows in result.gains.values()] == [1696] * 4 + [1496]


@pytest.mark.parametrize("start_token", [True, False])
def test_the_surprisals_of_a_lines_words_add_up_to_that_of_the_line(tmp_path, start_token):
    model, tokenizer = small_model("gpt2", "causal"), byte_tokenizer(start_token)
    (tmp_path / "text.txt").write_text("Él  saw =it.\r\n\r\nGo <s>!\r\n", encoding="utf-8-sig")
    run_evaluation(
        save(tmp_path / "m", model, tokenizer),
        surprisal=str(tmp_path / "text.txt"),
        word_boundary=False,
        output_dir=str(tmp_path / "out"),
    )
    rows = read_csv(tmp_path / "out/surprisal.csv")
    assert [(row["line"], row["word"]) for row in rows] == [
        ("1", "Él"),
        ("1", "saw"),
        ("1", "'=it."),
        ("3", "Go"),
        ("3", "<s>!"),
    ]
    # A token for each byte, and a word owns the spaces before it.
    each = [math.nan] * (not start_token) + token_scores(model, tokenizer, "causal", "Él  saw =it.", "Él  saw =it.")
    expected = [-sum(each[:3]), -sum(each[3:8]), -sum(each[8:])]
    assert [float(row["surprisal"] or "nan") for row in rows[:3]] == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_a_masked_model_sees_nothing_of_what_follows_a_word():
    words = Scorer(small_model("bert", "mlm"), byte_tokenizer()).words(
        ["a cat ran", "a cat is", "b cat ran"], left_only=True
    )
    same, other_end, other_start = words.query("word == 'cat'").surprisal
    assert same == other_end != other_start


def test_a_text_longer_than_the_context_is_read_through_a_window(capsys):
    model, text = small_model("gpt2", "causal", n_positions=17), "abcdefghijklmnopqrstuvwx y"
    found = Scorer(model, byte_tokenizer(), word_boundary=False).words(text).surprisal[1]
    assert found == pytest.approx(-sum(token_scores(model, byte_tokenizer(), "causal", text[16:], " y")), abs=1e-3)
    assert "longer than the model's 16 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("layout", ["context", "sentences", "readers"])
def test_an_own_table_is_scored_by_what_surprisal_adds_to_length_and_place(tmp_path, layout):
    model, tokenizer, chance = small_model("llama", "causal"), byte_tokenizer(), random.Random(0)
    rows, columns = [], []
    for number, words in enumerate(map(str.split, SENTENCES)):
        for place, word in enumerate(words):
            text = " ".join(words[: place + 1])
            surprisal = -sum(token_scores(model, tokenizer, "causal", text, text[-len(word) - 1 :]))
            for reader in "AB" if layout == "readers" else "A":
                time = 200 + 5 * surprisal + chance.gauss(0, 10)
                where = (
                    {"context": " ".join(words[:place])} if layout == "context" else {"item": number, "subject": reader}
                )
                rows.append({"Word": word, "RT": time, **where})
                columns.append((time, surprisal, 1, len(word), place, len(word) * place))
    table = write_table(
        tmp_path / "times.tsv",
        [*rows, rows[0] | {"RT": "NA", next(iter(where)): "" if layout == "context" else "other"}],
        delimiter="\t",
    )
    scores = run_evaluation(
        save(tmp_path / "m", model), str(table), word_boundary=False, output_dir=str(tmp_path / "out")
    ).scores
    # The gain is the squared partial correlation.
    data = torch.tensor(columns, dtype=torch.float64)
    basis = torch.linalg.qr(data[:, 2:]).Q
    expected = 100 * linregress(*(data[:, :2] - basis @ basis.T @ data[:, :2]).numpy().T).rvalue ** 2
    assert scores == {"times": pytest.approx(expected, abs=0.01)}
    written = [float(row["surprisal"]) for row in read_csv(tmp_path / "out/times.surprisal.csv")]
    assert written[:-1] == pytest.approx(data[:, 1].tolist(), abs=1e-3)


def test_a_table_beside_pairs_is_a_task_of_its_own(tmp_path):
    write_pairs(tmp_path / "mine/pairs.jsonl")
    write_table(tmp_path / "mine/reading_data.csv", reading_rows())
    assert [(task.name, task.kind) for task in suite(tmp_path / "mine")] == [("mine", None), ("reading", "reading")]


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda text: text.replace("RTgopast", "other"), "has no column 'RTgopast'"),
        (lambda text: text[: text.index("We all saw,") + 14], "line 22 has 2 cells"),
        (lambda text: text.replace(",fed,1,", ",fed,one,"), "line 2: context_length is not a number"),
        (lambda text: "\n".join(text.splitlines()[:9]), "8 complete rows"),
        (lambda text: "word,rt\n" + "the,1\nthe,2\n" * 12, "no column 'item'"),
    ],
)
def test_a_faulty_table_is_named_with_its_line(tmp_path, change, words):
    path = write_table(tmp_path / "reading_data.csv", reading_rows())
    path.write_text(change(path.read_text()))
    with pytest.raises(UserError, match=f"reading_data.csv.*{words}"):
        suite(path)


def test_rows_of_several_readers_are_not_taken_for_running_text(tmp_path):
    rows = [{"word": word, "rt": len(word) + n, "who": n} for word in " ".join(SENTENCES).split() for n in range(3)]
    with pytest.raises(UserError, match="repeat the word above"):
        suite(write_table(tmp_path / "times.csv", rows))
