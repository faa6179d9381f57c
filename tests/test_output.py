"""No command replaces a file that it did not write, and no two write to one folder."""

import json
import shutil

import pytest

from babylm.errors import UserError
from babylm.files import write_text
from babylm.output import OutputFolder
from tests.commands import call, run
from tests.evaluation.made_up import write_glue
from tests.evaluation.support import save, small_model, write_pairs, write_rows
from tests.reporting import simulated


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    save(folder / "net", small_model("gpt2", "causal"))
    write_pairs(folder / "sets/blimp_filtered/a.jsonl")
    write_glue(folder / "glue")
    simulated.save(folder / "runs", *simulated.seeds([50.0]))
    return folder


@pytest.fixture
def command(root, lab):
    def in_folder(name, folder, *more):
        scored = ["model_path=net", f"output_dir={folder}"]
        arguments = {
            "train": lab.settings(f"run_dir={folder}", "trainer.max_steps=1"),
            "evaluate": [*scored, "eval_data=sets"],
            "submit": [*scored, "eval_data=sets"],
            "finetune": [*scored, "eval_data=glue", "tasks=rte", "epochs=1", "cache_dir=cache"],
            "report": ["runs=runs", f"output_dir={folder}"],
        }
        return call(f"babylm.{name}", *arguments[name], *more, cwd=root)

    return in_folder


@pytest.mark.parametrize(
    "name, file, more",
    [
        *(("report", file, []) for file in ("results.tex", "table.tex", "results.md", "figures/eval-demo-means.pdf")),
        *(("train", file, []) for file in ("report.html", "evaluation/scores.json", "error.txt")),
        ("train", "multirun.yaml", ["-m"]),
        ("evaluate", "results/net/main/zero_shot/causal/blimp/blimp_filtered/predictions.json", []),
        ("submit", "items.jsonl", []),
        ("finetune", "results/net/main/finetune/rte/predictions.json", []),
        ("finetune", "seeds.csv", ["-m"]),
    ],
)
def test_a_users_file_in_the_way_is_named_and_nothing_is_written(command, tmp_path, name, file, more):
    write_text(tmp_path / file, "mine")
    command(name, tmp_path, *more).refused(file)
    assert files(tmp_path) == {file: b"mine"}


@pytest.mark.parametrize("name, file", [("report", "items.csv"), ("report", "sentences.csv"), ("submit", ".gitignore")])
def test_a_users_file_that_a_command_can_do_without_stays_also_when_it_is_repeated(command, tmp_path, name, file):
    write_text(tmp_path / file, "mine")
    for _ in range(2):
        command(name, tmp_path).succeeded()
    assert (tmp_path / file).read_text() == "mine"


def test_ewok_is_not_written_where_the_users_gitignore_would_let_it_through(root, tmp_path):
    item = {"Context1": "Up.", "Context2": "Down.", "Target1": "High.", "Domain": "space"}
    write_rows(tmp_path / "sets/ewok_filtered/a.jsonl", [item])
    write_text(tmp_path / "out/.gitignore", "*.pyc\n")
    result = call("babylm.submit", f"model_path={root / 'net'}", "eval_data=sets", "output_dir=out", cwd=tmp_path)
    result.refused("Add the line all_full_preds")
    assert files(tmp_path / "out") == {".gitignore": b"*.pyc\n"}


def test_a_report_replaces_that_of_an_earlier_release_but_no_table_that_was_edited(command, tmp_path):
    command("report", tmp_path).succeeded()
    (tmp_path / ".babylm.json").unlink()
    write_text(tmp_path / "figures/.written", "\n".join(path.name for path in (tmp_path / "figures").iterdir()))
    command("report", tmp_path, "names=[Mine]").succeeded()
    write_text(tmp_path / "table.tex", edited := (tmp_path / "table.tex").read_text().replace("Mine", "Ours"))
    command("report", tmp_path).refused("table.tex", "edited")
    assert (tmp_path / "table.tex").read_text() == edited and "Ours" in edited


def test_scoring_a_run_leaves_a_page_that_the_user_has_edited(command, lab, tmp_path):
    command("train", tmp_path / "run").succeeded()
    write_text(tmp_path / "run/report.html", "mine")
    call("babylm.evaluate", "model_path=run", f"eval_data={lab.pairs}", cwd=tmp_path).succeeded()
    assert (tmp_path / "run/report.html").read_text() == "mine"


@pytest.mark.parametrize("name, key", [("evaluate", "eval_data=sets"), ("finetune", "eval_data=glue")])
def test_a_second_writer_is_refused(root, tmp_path, name, key):
    with OutputFolder(tmp_path, "evaluate").claimed():
        run(f"babylm.{name}", "model_path=net", key, f"output_dir={tmp_path}", cwd=root).refused("another job")
    assert files(tmp_path) == {}


def test_files_stay_ours_if_writing_breaks_off_between_two(tmp_path, monkeypatch):
    folder = OutputFolder(tmp_path, "report")

    def write(text):
        with folder.claimed(), folder.writing() as draft:
            for name in "ab":
                (draft / name).write_text(text)

    write("first")
    replace = type(tmp_path).replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(type(tmp_path), "replace", lambda file, to: replace(file, to) if to.name != "b" else 1 / 0)
        write("second")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["second", "first"]
    write("third")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["third", "third"]
    assert json.loads((tmp_path / ".babylm.json").read_text())["format_version"] == 1


def test_a_whole_folder_does_not_replace_what_came_while_it_was_made(tmp_path):
    with pytest.raises(UserError, match="not empty"), OutputFolder(tmp_path / "out", "merge").created() as place:
        write_text(place / "config.json", "ours")
        write_text(tmp_path / "out/notes", "mine")
    assert files(tmp_path) == {"out/notes": b"mine"}


def test_a_merge_that_cannot_write_says_so_in_a_line(root, tmp_path):
    import resource

    shutil.copytree(root / "net", tmp_path / "other")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        result = call("babylm.merge", f"models=[{root / 'net'},other]", "output_dir=out", cwd=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    result.refused("too large")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
