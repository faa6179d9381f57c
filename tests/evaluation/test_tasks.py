import gzip
import shutil
import subprocess
import sys
import tarfile

import pandas as pd
import pytest

from babylm.errors import UserError
from babylm.evaluation.results import Evaluation, TaskResult
from babylm.evaluation.tasks import load_tasks
from tests.evaluation.support import BOXES, PAIRS, load, write_all_tasks, write_pairs, write_rows
from tests.hub import serve

EVALS = "BabyLM-community/BabyLM-2026-Strict-Evals"


@pytest.fixture
def tasks(tmp_path):
    return {task.name: task for task in load(write_all_tasks(tmp_path / "data"))}


@pytest.mark.parametrize(
    ("name", "sentences", "completions", "subtask"),
    [
        ("blimp", PAIRS[0], PAIRS[0], "number"),
        ("supplement", ("A: Hi?\nB: Hi.", "A: Hi?\nB: Ten."), ("A: Hi?\nB: Hi.", "A: Hi?\nB: Ten."), "turns"),
        ("ewok", ("Zib is up. Zib is high.", "Zib is down. Zib is high."), (" Zib is high.",) * 2, "space"),
        ("comps", ("A bird can fly.", "A rock can fly."), ("can fly.",) * 2, "base"),
        (
            "global_piqa",
            ("To dry off, use a towel.", "To dry off, swim."),
            ("use a towel.", "swim."),
            "global_piqa_nonparallel/eng_latn",
        ),
    ],
)
def test_a_row_gives_the_challenges_candidates(tasks, name, sentences, completions, subtask):
    item = tasks[name].items[0]
    assert (item.sentences, item.completions, item.subtask, item.line) == (sentences, completions, subtask, 0)


def test_global_piqa_joins_its_folders_and_puts_the_label_first(tasks):
    assert tasks["global_piqa"].items[1].completions == ("wait.", "swim.", "use a towel.", "dive.")


def test_entity_tracking_counts_the_items_that_it_leaves_out(tasks):
    task = tasks["entity_tracking"]
    assert [item.subtask for item in task.items] == ["regular_3_ops", "regular_2_ops"]
    assert task.items[1].sentences == (BOXES + "a key.", BOXES + "a map.")
    assert "1 with" in str(task)


def test_entity_tracking_weighs_files_alike_and_operations_alike_within_them(tmp_path):
    for name, operations in [("ambiref", [0]), ("regular", [0, 1, 1])]:
        rows = [{"input_prefix": "In ", "options": ["a", "b"], "numops": count} for count in operations]
        write_rows(tmp_path / f"entity_tracking/{name}.jsonl", rows)
    assert load(tmp_path)[0].weights() == [1 / 2, 1 / 4, 1 / 8, 1 / 8]


def test_a_folder_of_own_pairs_is_one_task_with_subtasks_by_uid_or_file(tmp_path):
    write_pairs(tmp_path / "pairs/mine/one.jsonl", PAIRS[:1], UID=7)
    write_pairs(tmp_path / "pairs/mine/two.jsonl", PAIRS[:2])
    (task,) = load(tmp_path / "pairs")
    assert (task.name, [item.subtask for item in task.items]) == ("mine", ["7", "two", "two"])
    assert task.weights() == [1 / 2, 1 / 4, 1 / 4]


TRICKY = [*PAIRS, ('She said, "null".', "NA"), ("Café; one\ntwo", "=cmd()")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pairs.csv", {}),
        ("pairs.tsv", {"sep": "\t"}),
        ("pairs.CSV", {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        ("pairs.tsv", {"sep": "\t", "encoding": "utf-16"}),
        ("pairs.csv", {"header": ["Sentence_Good ", "SENTENCE_BAD"]}),
        ("pairs.csv.gz", {"index": True}),
    ],
)
def test_pairs_saved_as_a_table_equal_the_same_pairs_as_json(tmp_path, name, options):
    table = pd.DataFrame([(good + " ", bad) for good, bad in TRICKY], columns=["sentence_good", "sentence_bad"])
    table.to_csv(tmp_path / name, **{"index": False, **options})
    (task,) = load(tmp_path / name)
    assert (task.name, [item.sentences for item in task.items]) == ("pairs", TRICKY)
    assert task.fingerprint == load(write_pairs(tmp_path / "pairs.jsonl", TRICKY))[0].fingerprint


def test_the_optional_columns_are_found_whatever_their_case(tmp_path):
    (tmp_path / "pairs.csv").write_text("sentence_good,sentence_bad,uid,Linguistics_Term\na b,a c,one,term\n")
    (item,) = load(tmp_path / "pairs.csv")[0].items
    assert (item.subtask, item.phenomenon) == ("one", "term")


def test_an_invisible_character_in_own_pairs_gets_a_warning(tmp_path, capsys):
    load(write_pairs(tmp_path / "pairs.jsonl", [*TRICKY, ("a b", "a\xa0c")]))
    assert "line 9 has a no-break space" in capsys.readouterr().err


def test_a_legacy_encoding_is_refused_until_it_is_named(tmp_path):
    file = tmp_path / "pairs.csv"
    file.write_bytes("sentence_good,sentence_bad\nCafé is,Café am\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"line 2.*eval_encoding"):
        load(file)
    assert load(file, encoding="cp1252")[0].items[0].sentences == ("Café is", "Café am")


def test_the_fingerprint_follows_the_items_and_not_the_place(tmp_path):
    (first,) = load(write_pairs(tmp_path / "a/pairs.jsonl"))
    (moved,) = load(write_pairs(tmp_path / "b/pairs.jsonl"))
    (edited,) = load(write_pairs(tmp_path / "a/pairs.jsonl", [*PAIRS[:-1], PAIRS[-1][::-1]]))
    assert first.fingerprint == moved.fingerprint != edited.fingerprint


GOOD = '{"sentence_good": "a", "sentence_bad": "b"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.jsonl", GOOD + '{"sentence_good": ', "x.jsonl, line 2 is not valid JSON"),
        ("x.jsonl", GOOD + '\n{"sentence_good": "a"}', "x.jsonl, line 3 has no column 'sentence_bad'"),
        ("x.jsonl", GOOD.replace('"b"', "null"), "line 1: sentence_bad is missing or empty"),
        ("x.jsonl", GOOD.replace('"b"', "[1]"), "line 1: sentence_bad must be text"),
        ("x.jsonl", "\n", "x.jsonl holds no items"),
        ("x.csv", "sentence_good,sentence_bad\na,b\n ,b\n", "x.csv, line 3: sentence_good is missing"),
        ("x.csv", "sentence_good,sentence_bad\nYes, it is,No\n", "x.csv, line 2 has 3 cells"),
        ("notes.txt", "a", "holds no task"),
        ("blimp_fast/notes.txt", "a", "blimp_fast is named like a task"),
        ("entity_tracking/x.jsonl", '{"input_prefix": "a", "options": "b", "numops": 0}', "line 1: options must"),
        (
            "global_piqa/x.jsonl",
            '{"prompt": "a", "solution0": "b", "solution1": "c", "label": 2}',
            r"line 1: label must be the number of a solution \(0, 1\)",
        ),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, name, content, message):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_fast_and_full_sets_are_never_mixed(tmp_path):
    write_pairs(tmp_path / "fast_eval/blimp_fast/a.jsonl")
    write_pairs(tmp_path / "full_eval/blimp_filtered/a.jsonl")
    with pytest.raises(UserError, match=r"blimp_fast and .*blimp_filtered would both be the task blimp"):
        load(tmp_path)


def test_what_is_not_scored_in_a_folder_is_named(tmp_path, capsys):
    write_pairs(tmp_path / "blimp_fast/a.jsonl")
    write_rows(tmp_path / "glue_filtered/rte.jsonl", [{"premise": "a"}])
    write_pairs(tmp_path / "mine/a.jsonl")
    (tmp_path / "mine/more.xlsx").write_bytes(gzip.compress(b""))
    assert [task.name for task in load(tmp_path)] == ["blimp", "mine"]
    printed = capsys.readouterr().out
    assert "glue_filtered" in printed and "more.xlsx" in printed


def test_the_official_sets_are_downloaded_once_and_without_the_rest(tmp_path, monkeypatch, capsys):
    line = GOOD.encode()
    files = {
        "evaluation_data/full_eval/blimp_filtered/a.jsonl": 3 * line,
        "evaluation_data/full_eval/glue_filtered/mnli.train.jsonl": line,
        "evaluation_data/fast_eval/blimp_fast/a.jsonl": line,
    }
    with serve({EVALS: files}) as hub:
        hub.redirect(monkeypatch, tmp_path)
        (full,), (fast,) = (load_tasks(name, tmp_path / "cache") for name in ("babylm", "babylm_fast"))
        assert (full.folder, len(full.items), fast.folder, len(fast.items)) == ("blimp_filtered", 3, "blimp_fast", 1)
        assert not any("mnli" in request for request in hub.requests)
        assert "ewok" in capsys.readouterr().out
        hub.requests.clear()
        assert load_tasks("babylm", tmp_path / "cache") == [full]
        assert not hub.requests
        hub.datasets.clear()
        shutil.rmtree(tmp_path / "cache")
        with pytest.raises(UserError, match=r"cannot download .* set eval_data=FOLDER"):
            load_tasks("babylm", tmp_path / "cache")


def test_reading_tasks_does_not_import_torch():
    check = "import sys, babylm.commands.evaluate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_real_sets_have_their_published_sizes(real_data, tmp_path):
    with tarfile.open(real_data / "eval/full.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for folder, sizes in [(real_data / "eval/fast", [13_400, 250, 3_152]), (tmp_path, [59_875, 5_218, 9_483])]:
        found = {task.name: len(task.items) + task.left_out for task in load(folder)}
        assert found == dict(zip(["blimp", "supplement", "entity_tracking"], sizes, strict=True))


def test_excels_tsv_gives_the_items_of_a_plain_one_once_its_quotes_are_named(tmp_path):
    (tmp_path / "x.tsv").write_text('sentence_good\tsentence_bad\n"Yes, it is."\tYes it it.\n')
    with pytest.raises(UserError, match="set eval_tsv_quotes=csv"):
        load(tmp_path / "x.tsv")
    assert load(tmp_path / "x.tsv", tsv_quotes="csv")[0].items[0].sentences == ("Yes, it is.", "Yes it it.")


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_the_blanks_of_merged_uid_cells_are_named(write, tmp_path):
    file, first = tmp_path / f"x.{write[3:]}", 3 if write == "to_csv" else 2
    getattr(pd.DataFrame({"uid": [1, None, None], "sentence_good": "a", "sentence_bad": "b"}), write)(file)
    with pytest.raises(UserError, match=f"line {first}: UID is blank.*merged.*line {first + 1}"):
        load(file)


def test_the_blanks_of_merged_terms_get_a_warning(tmp_path, capsys):
    (tmp_path / "x.csv").write_text("sentence_good,sentence_bad,UID,linguistics_term\na,b,,term\na,c,,\n")
    load(tmp_path)
    printed = capsys.readouterr().err
    assert "line 3: no linguistics_term" in printed and "UID" not in printed


def test_all_unusable_items_of_a_file_are_in_one_message(tmp_path):
    (tmp_path / "x.csv").write_text(f"sentence_good,sentence_bad\n,b\na,b,c\na,b\n{'a ' * 2049},b\n,b\n")
    with pytest.raises(UserError, match=r"line 2: sentence_good.*line 6.*line 3 has.*line 5.*eval_max_tokens.*4 rows"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "words"),
    [("ewok_fast.zip", "password"), ("deep/mine.tar.xz", "Unpack"), ("comps.json", "a folder"), ("x.xlsx", "Not read")],
)
def test_nothing_that_looks_like_a_task_is_passed_over_in_silence(name, words, tmp_path, capsys):
    write_pairs(tmp_path / "blimp_fast/a.jsonl")
    write_pairs(tmp_path / name)
    (tmp_path / "blimp_fast.zip").write_bytes(b"unpacked already")
    load(tmp_path)
    printed = "".join(capsys.readouterr())
    assert name in printed and words in printed and "blimp_fast.zip" not in printed


def test_the_official_sets_can_be_pinned(tmp_path, monkeypatch):
    file = "evaluation_data/fast_eval/blimp_fast/a.jsonl"
    with serve({EVALS: {file: GOOD.encode()}}) as hub:
        hub.older[EVALS, "v1"] = "a" * 40, {file: 2 * GOOD.encode()}
        hub.redirect(monkeypatch, tmp_path)
        (new,), (old,) = (load_tasks("babylm_fast", tmp_path / "cache", revision=name) for name in (None, "v1"))
        assert (len(new.items), len(old.items), old.commit) == (1, 2, "a" * 40)
        assert Evaluation("causal", [TaskResult(old, [])]).provenance["blimp"]["commit"] == "a" * 40
        with pytest.raises(UserError, match="eval_revision=v2"):
            load_tasks("babylm_fast", tmp_path / "cache", revision="v2")
