import csv
import json
import statistics
from dataclasses import asdict, replace

import pytest
import torch
from scipy.stats import t
from transformers import AutoModel

from babylm import load_config
from babylm.corpus.reading import ReadOptions
from babylm.errors import UserError
from babylm.evaluation.finetuning.data import OwnTable, find_files, read_task
from babylm.evaluation.finetuning.settings import Hyperparameters
from babylm.evaluation.finetuning.tuning import Classifier, batches, fine_tune, majority_score, score, split_batch
from babylm.evaluation.loading import load_body, locate
from babylm.finetune import finetune
from benchmarks import plain_human
from tests.commands import call
from tests.evaluation.made_up import glue_rows, write_glue, write_table
from tests.evaluation.support import byte_tokenizer, save, small_model, write_rows

CPU = torch.device("cpu")
QUICK = Hyperparameters(epochs=2, batch_size=8, lr=3e-3)


def task_in(folder, name):
    return read_task(name, find_files(folder)[name], ReadOptions(), OwnTable())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finetuning")
    write_glue(folder / "glue", train=43, valid=70)
    save(folder / "bert", small_model("bert", "mlm"))
    return folder


def run(root, tmp_path, *settings):
    usual = [f"model_path={root / 'bert'}", f"cache_dir={tmp_path}", f"output_dir={tmp_path / 'out'}", "devices=cpu"]
    return finetune(load_config("finetune", [*usual, *settings]))


@pytest.mark.parametrize(
    "source, trimming",
    [
        ("bert", "with positions"),
        ("gpt2", "with positions"),
        ("llama", "yes"),
        ("roberta", "yes"),
        ("tiny", "yes"),
        ("rotary_tiny", "yes"),
    ],
)
def test_without_dropout_it_follows_a_plain_loop(root, lab, tmp_path, source, trimming):
    if "tiny" in source:
        path = lab.whole(tmp_path, f"model={source}", "trainer.max_steps=2").run_dir / "model"
    else:
        path = save(tmp_path, small_model(source, "mlm" if "bert" in source else "causal"))
    task, hyperparameters = (
        task_in(root / "glue", "mnli"),
        replace(QUICK, epochs=4, head_dropout=0, model_dropout=False),
    )
    found = fine_tune(locate(str(path)), task, hyperparameters, CPU, batch_tokens=60)

    body, tokenizer = load_body(locate(str(path)))
    probed = Classifier(body, 3, 1, hyperparameters)
    probed.find_trimming(list(range(5, 40)), 512)
    assert probed.trimming == trimming
    body = body if "tiny" in source else AutoModel.from_pretrained(path)
    torch.manual_seed(42)
    losses, predictions = plain_human.fine_tune(body, tokenizer, task, lambda epoch: batches(43, 8, 42, epoch), 4, 3e-3)
    assert found["losses"] == pytest.approx(losses, rel=2e-3) and losses[-1] < losses[0]
    accuracies = [
        statistics.mean(100 * (a == b) for a, b in zip(p, task.valid.labels, strict=True)) for p in predictions
    ]
    assert found["epoch"] == accuracies.index(max(accuracies)) + 1
    assert (found["score"], found["predictions"]) == (pytest.approx(max(accuracies)), predictions[found["epoch"] - 1])


def test_a_model_whose_padding_matters_in_other_ways_keeps_all_of_it():
    classifier = Classifier(small_model("fnet", "mlm").base_model, 2, 1, QUICK)
    classifier.find_trimming(list(range(5, 40)), 512)
    assert classifier.trimming == "no"


def test_each_hyperparameter_changes_the_training(root):
    task, location = task_in(root / "glue", "rte"), locate(str(root / "bert"))
    task = replace(task, train=type(task.train)(task.train.texts[:16], task.train.labels[:16]))
    changes = {"seed": 1, "epochs": 3, "batch_size": 4, "lr": 1e-3, "betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 5}
    changes |= {"warmup": 0.5, "final_ratio": 1, "max_length": 8, "padding_side": "right", "pooling": "mean"}
    changes |= {"head_dropout": 0, "head_norm_eps": 1, "model_dropout": False}
    assert {*changes, "valid_batch_size"} == asdict(QUICK).keys()
    usual = fine_tune(location, task, QUICK, CPU)
    assert usual == fine_tune(location, task, QUICK, CPU)
    for name, value in [*changes.items(), ("pooling", "first")]:
        assert fine_tune(location, task, replace(QUICK, **{name: value}), CPU)["losses"] != usual["losses"], name


def test_with_absolute_positions_a_prediction_depends_on_its_batch(root):
    task, location = task_in(root / "glue", "mnli"), locate(str(root / "bert"))
    one, many = (fine_tune(location, task, replace(QUICK, lr=1e-9, valid_batch_size=n), CPU) for n in (1, 64))
    assert one["losses"] == many["losses"] and one["predictions"] != many["predictions"]


def test_the_config_holds_the_official_recipe(root):
    config = load_config("finetune")
    assert {name: config[name] for name in asdict(Hyperparameters())} == asdict(Hyperparameters()) | {
        "betas": [0.9, 0.999]
    }
    sizes = {name: Hyperparameters().for_task(task_in(root / "glue", name)) for name in ("boolq", "wsc", "qqp")}
    assert [(each["batch_size"], each["epochs"]) for each in sizes.values()] == [(16, 10), (32, 30), (32, 10)]


def test_rows_become_the_official_texts(tmp_path):
    rows = {
        "wsc": {"span1_text": "Ann", "span2_text": "she", "text": "Ann {sat}."},
        "multirc": {"question": "Who?", "answer": "Ann", "paragraph": "Ann sat."},
    }
    for name, row in rows.items():
        for part in ("train", "valid"):
            write_rows(tmp_path / f"{name}.{part}.jsonl", [row | {"label": 1}])
    assert task_in(tmp_path, "wsc").valid.texts == [('Does "she" refer to "Ann" in this passage?', "Ann {sat}.")]
    assert task_in(tmp_path, "multirc").valid.texts == [("Question: Who? Answer: Ann", "Ann sat.")]


def test_f1_is_that_of_class_one():
    assert score("f1", [1, 1, 1, 0, 0], [1, 0, 0, 1, 0]) == pytest.approx(
        100 * statistics.harmonic_mean([1 / 3, 1 / 2])
    )


def test_always_answering_one_gives_mrpc_its_published_f1(real_data):
    assert majority_score(task_in(real_data / "eval/glue_filtered", "mrpc")) == pytest.approx(81.05, abs=0.005)


def test_a_batch_is_split_only_where_that_saves_more_than_a_pass_costs():
    assert split_batch([10, 100, 12, 98], pass_cost=50, most_tokens=1000) == [[3, 1], [0, 2]]
    assert split_batch([10, 100, 12, 98], pass_cost=200, most_tokens=1000) == [[0, 2, 3, 1]]
    assert split_batch([10, 100, 12, 98], pass_cost=200, most_tokens=50) == [[1], [3], [0, 2]]


def test_a_sweep_over_seeds_ends_with_intervals_and_can_be_run_again(root, tmp_path):
    command = ["-m", f"model_path={root / 'bert'}", f"eval_data={root / 'glue'}", "tasks=[rte]", "seed=1,2,3"]
    command += ["epochs=1", "lr=1e-3", "output_dir=sweep", f"cache_dir={tmp_path}"]
    output = call("babylm.finetune", *command, cwd=tmp_path).succeeded().output
    scores = [json.loads((tmp_path / f"sweep/seed-{seed}/scores.json").read_text())["rte"] for seed in (1, 2, 3)]
    (row,) = csv.DictReader((tmp_path / "sweep/seeds.csv").read_text().splitlines())
    high = statistics.mean(scores) + t.ppf(0.975, 2) * statistics.stdev(scores) / 3**0.5
    assert float(row["high"]) == pytest.approx(high) and f"{high:.2f}]" in output and "Majority" in output
    assert "epoch 1 of 1" not in call("babylm.finetune", *command, cwd=tmp_path).succeeded().output


def test_an_own_table_is_scored_on_rows_that_neither_trained_it_nor_chose_its_epoch(root, tmp_path):
    rows = [
        {"review": f"{n} {row['sentence1']}", "stars": ["bad", "good"][row["label"]]}
        for n, row in enumerate(glue_rows("rte", 200, 0))
    ]
    table = write_table(tmp_path / "reviews.csv", rows, delimiter=";")
    outcome = run(
        root, tmp_path, f"eval_data={table}", "text_columns=[review]", "label_column=stars", "lr=1e-2", "epochs=5"
    )
    ((task, _),) = outcome.results
    assert len({*task.train.texts, *task.valid.texts, *task.test.texts}) == 200 and len(task.test.texts) == 20
    written = list(csv.DictReader((tmp_path / "out/reviews.predictions.csv").read_text().splitlines()))
    assert [(row["text"],) for row in written] == task.test.texts
    assert outcome.scores == {"reviews": 5 * sum(row["label"] == row["predicted"] for row in written)}
    assert outcome.scores["reviews"] >= 90


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda text: text[:-20], "rte.valid.jsonl, line 10 is not valid JSON"),
        (lambda text: text.replace("sentence2", "other"), "rte.valid.jsonl, line 1 has no column 'sentence2'"),
        (lambda text: text[:-3] + "2}\n", "rte.valid.jsonl, line 10: label is 2, and must be one of 0, 1"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(root, tmp_path, change, words):
    path = write_glue(tmp_path / "glue", ["rte"]) / "rte.valid.jsonl"
    path.write_text(change(path.read_text()))
    with pytest.raises(UserError, match=words):
        run(root, tmp_path, f"eval_data={path.parent}")


def test_a_title_is_skipped_and_one_label_in_two_spellings_gets_a_warning(tmp_path, capsys):
    rows = "".join(f"text {n},{'Bad.' if n == 4 else ['bad', 'good'][n % 2]}\n" for n in range(40))
    (tmp_path / "own.csv").write_text(f"My reviews\n\ntext,label\n{rows}")
    assert len(read_task("own", {"all": [tmp_path / "own.csv"]}, ReadOptions(), OwnTable()).train.labels) == 32
    assert "'Bad.' and 'bad' are taken for different classes" in capsys.readouterr().err


def test_too_few_rows_and_an_unseen_class_are_refused(root, tmp_path):
    write_rows(tmp_path / "mine/train.jsonl", glue_rows("rte", 20, 0))
    write_rows(tmp_path / "mine/dev.jsonl", glue_rows("rte", 3, 1))
    with pytest.raises(UserError, match="mine has 20 training rows, less than a batch of 32"):
        run(root, tmp_path, f"eval_data={tmp_path / 'mine'}")
    write_rows(tmp_path / "mine/dev.jsonl", [{"sentence1": "a", "sentence2": "b", "label": "maybe"}])
    with pytest.raises(UserError, match=r"dev\.jsonl, line 1: label is maybe, but training has only 0, 1"):
        run(root, tmp_path, f"eval_data={tmp_path / 'mine'}")


def test_a_short_context_and_no_pad_token_do_not_stop_it(root, tmp_path, capsys):
    tokenizer = byte_tokenizer()
    tokenizer.pad_token = None
    path = save(tmp_path, small_model("gpt2", "causal", n_positions=12), tokenizer)
    assert len(fine_tune(locate(path), task_in(root / "glue", "rte"), QUICK, CPU)["predictions"]) == 70
    assert "the model's context of 12 tokens" in capsys.readouterr().err
