import random
import textwrap

import lightning
import pytest
import yaml

from babylm.console import cautions, keeping_cautions
from babylm.corpus import survey
from babylm.corpus.sources import CorpusSettings, load_corpus
from tests import commands
from tests.hub import serve
from tests.lab import read_summary, without_speed
from tests.tokenization.sample import write_lines


def prose(count, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices("abcdefgh", k=5)) for _ in range(10)) for _ in range(count)]


@pytest.fixture
def look(lab, tmp_path):
    """The survey of these lines, and its cautions."""

    def look(train, valid, *settings):
        train = write_lines(tmp_path / "a.txt", train) if isinstance(train, list) else train
        with keeping_cautions():
            valid = write_lines(tmp_path / "b.txt", valid)
            found = lab.data(f"data.train={train}", f"data.valid={valid}", *settings).surveyed
            return found, " ".join(cautions())

    return look


def test_the_shared_share_is_stated_and_a_high_one_is_a_caution_with_a_warm_cache_too(look, monkeypatch, capsys):
    monkeypatch.setattr(survey, "CACHED_FROM_CHARACTERS", 0)
    train = prose(400)
    found, said = look(train, train[:2] + prose(198, 1))
    assert found.line_overlap == pytest.approx(0.01) and not said and "(2 of 200" in capsys.readouterr().out
    cold = look(train, train[:150] + prose(50, 1))
    assert cold[0].line_overlap == 0.75 and cold[0].passage_overlap == pytest.approx(0.75, abs=0.08)
    monkeypatch.delattr(survey, "_measure")
    assert look(train, train[:150] + prose(50, 1)) == cold and "75.0% of the validation lines" in cold[1]


def test_text_that_is_wrapped_and_cased_otherwise_is_found_all_the_same(look, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_PASSAGES", 100)
    found, said = look(prose(400), textwrap.wrap(" ".join(prose(200)).upper(), 80))
    assert (found.shared_lines, found.passage_overlap) == (0, 1) and "look too good" in said


def test_a_file_that_joins_the_others_and_tiny_validation_text_are_cautions(look, tmp_path):
    for name, lines in {"one": prose(50), "joined": prose(50) + prose(30, 1), "other": prose(50, 2)}.items():
        write_lines(tmp_path / "c" / name, lines)
    _, said = look(tmp_path / "c", prose(3, 3))
    assert "more than once: joined, one." in said and "only 30 words" in said


@pytest.mark.parametrize(
    ("line", "characters"),
    [
        ("小猫在窗户旁边睡觉。", 9),
        ("ねこがソファーで寝ています。", 13),
        ("แมวกำลังนอนอยู่ข้างหน้าต่าง", 27),
        ("He wrote 小猫在窗户旁边睡觉 on it.", 9),
        ("小猫 在 窗户 旁边 睡觉 。", 0),
        ("แมว กำลัง นอน อยู่ ข้าง หน้าต่าง", 0),
        ("고양이가 창가에서 잔다. Zoë schläft.", 0),
    ],
)
def test_text_without_spaces_is_found_and_counted_by_bytes(look, tmp_path, line, characters):
    lines = prose(100) + [line] * 20
    assert look(lines, prose(60, 1))[0].train_unspaced == 20 * characters
    write_lines(file := tmp_path / "counted.txt", lines)
    by_bytes, by_spaces = round(sum(len(each.encode()) + 1 for each in lines) / 5.43), len(" ".join(lines).split())
    (source,) = load_corpus(CorpusSettings(train=file, valid=file), tmp_path).train
    assert source.words == (by_bytes if characters else by_spaces)


def test_prepare_lists_its_files_first_and_counts_words_too_long_for_morfessor(tmp_path):
    lines = [f"line {number} of the text" for number in range(30)]
    for number, line in enumerate(lines):
        write_lines(tmp_path / "c/many" / f"{number:02}.txt", [line])
    write_lines(tmp_path / "c/many/page.html", ["<html>", f"{'a' * 50} ({'b' * 51}) {'c' * 60} {'d-' * 40}"])
    write_lines(tmp_path / "v.txt", ["The end."])
    settings = ["data.train=c", "data.valid=v.txt", "cache_dir=cache"]
    shown = commands.call("babylm.prepare", *settings, cwd=tmp_path).succeeded().stdout
    before = [" ".join(line.split()) for line in shown.partition("Training Morfessor")[0].splitlines()]
    assert {f"150 c/many/*.txt (30 files) {lines[0]}", "5 c/many/page.html <html>", "2 v.txt The end."} < set(before)
    assert "which skip Morfessor: 2\n" in shown


def test_a_summary_keeps_the_commit_the_share_and_its_caution(lab, tmp_path, monkeypatch):
    with serve({"some/text": {"a.train": "\n".join(prose(100) * 20).encode()}}) as hub:
        hub.redirect(monkeypatch, tmp_path)
        lab.whole(tmp_path / "run", "data.name=some/text", "data.train=null", "data.valid=null", "trainer.max_steps=1")
    summary = read_summary(tmp_path / "run")
    assert summary["data_commit"].startswith("0123456789") and summary["valid_overlap"] == 1
    assert any("look too good" in warning for warning in summary["warnings"])


def mixed_folder(folder):
    lines = [f"this is line {number} of the text" for number in range(600)]
    files = {"a.train": lines[:300], "a copy.train": lines[:300], "a.dev": lines[300:400], "get.sh": ["unzip a.zip"]}
    files["talk.cha"] = ["@Begin", "*MOT:\tlook .", "@End"]
    files |= {f"short/{start}.txt": lines[start : start + 2] for start in range(400, 600, 2)}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join(text))
    return folder


class Crash(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            raise KeyError("crash")


def test_a_run_of_the_first_release_continues_on_all_that_its_folder_gave(lab, tmp_path):
    settings = [f"data.train={mixed_folder(tmp_path / 'c')}", "data.valid=null"]
    settings += ["trainer.max_steps=2", "checkpoint.every_steps=1"]
    run = tmp_path / "run"
    with pytest.raises(KeyError, match="crash"):
        lab.whole(run, *settings, "data.rules=1", callbacks=[Crash()])
    stored = yaml.safe_load((run / "config.yaml").read_text())
    for key in ("rules", "revision", "speakers", "tsv_quotes"):
        del stored["data"][key]
    (run / "config.yaml").write_text(yaml.safe_dump(stored))
    # What commit 8b0686c gives for this folder.
    released = "f100fde237501f744d16"
    assert lab.whole(run, *settings).summary["text_fingerprint"] == released
    assert [row["step"] for row in without_speed(run)] == [0, 1, 2]
    assert lab.data(*settings).facts()["text_fingerprint"] != released
