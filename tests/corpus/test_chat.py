import gzip

import pytest

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.errors import UserError

TRANSCRIPT = """@UTF8
@Begin
@Languages:\teng
@Participants:\tCHI Target_Child, MOT Mother, FAT Father
@ID:\teng|sample|CHI|2;06.||||Target_Child|||
*MOT:\t<do you> [//] &-um would you like
\tsome ice+cream ? \x15100_900\x15
%mor:\tmod|will&COND pro|you v|like qn|some n|+n|ice+n|cream ?
*CHI:\tmore [/] more xxx &=laughs !
%com:\treaches for the bowl
@Comment:\tthe phone rings
*CHI:\t0 [=! cries] .
*FAT:\tZoë ‡ (be)cause it's so:: +...
@End
"""
SAID = ["would you like some ice cream?", "more!", "Zoë, because it's so..."]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "valid.txt").write_text("Other text.")
    (tmp_path / "a.cha").write_text(TRANSCRIPT, encoding="utf-8")

    def read(name="a.cha", **keys):
        settings = CorpusSettings(train=tmp_path / name, valid=tmp_path / "valid.txt", **keys)
        return [line for source in load_corpus(settings, tmp_path / "cache").train for line in source.lines()]

    return read


def test_a_transcript_gives_the_words_of_its_utterances_however_it_is_saved(read, tmp_path, capsys):
    assert read() == SAID
    shown = capsys.readouterr().out
    assert "CHI (2), MOT (1), FAT (1)" in shown and "1 have no word" in shown
    (tmp_path / "b.CHA.gz").write_bytes(gzip.compress(TRANSCRIPT.replace("\n", "\r\n").encode("utf-16")))
    assert read("b.CHA.gz") == SAID


@pytest.mark.parametrize(("speakers", "kept"), [(["MOT", "FAT"], [0, 2]), (["-CHI"], [0, 2]), ("chi", [1])])
def test_speakers_are_chosen_also_when_the_cache_knows_the_file(read, tmp_path, speakers, kept):
    (tmp_path / "long.cha").write_text(TRANSCRIPT * 60, encoding="utf-8")
    assert read("long.cha") == SAID * 60 and list(tmp_path.rglob("scan.npz"))
    assert read("long.cha", speakers=speakers, max_words=10**6) == [SAID[place] for place in kept] * 60


def test_a_transcript_without_the_speakers_is_skipped_and_a_mistake_is_named(read, tmp_path, capsys):
    (tmp_path / "b.cha").write_text("@Begin\n*CHI:\tball .\n@End\n")
    (tmp_path / "silent.cha").write_text("@Begin\n@End\n")
    assert read("*.cha", speakers="MOT") == SAID[:1]
    assert f"give no word: {tmp_path / 'b.cha'}" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"no transcript has MUM\. They have MOT, CHI, FAT"):
        read(speakers="MUM")
    with pytest.raises(UserError, match="no word is left"):
        read("b.cha", speakers="-CHI")
    (tmp_path / "c.cha").write_text("@Begin\n%com:\tlater\nMOT:\tlook .")
    with pytest.raises(UserError, match=r"c\.cha, line 3: .* is not CHAT"):
        read("c.cha")


@pytest.mark.parametrize(("name", "rules"), [("a.cha", 1), ("a.txt", 2)])
def test_a_transcript_that_is_read_as_plain_text_is_named(read, tmp_path, capsys, name, rules):
    (tmp_path / name).write_text(TRANSCRIPT, encoding="utf-8")
    assert read(name, rules=rules) == [line.strip() for line in TRANSCRIPT.splitlines()]
    assert f"{name} begins as a CHAT transcript" in capsys.readouterr().err


def test_marks_of_prosody_are_no_part_of_a_word(tmp_path):
    said = [
        "is the ↑pot on ⇗",
        "°not now° .",
        "I like ba^nanas .",
        "the hen # clucks .",
        "that is \x02\x01my\x02\x02 ↫c-c↫cup .",
    ]
    (tmp_path / "talk.cha").write_text("@UTF8\n@Begin\n" + "".join(f"*MOT:\t{line}\n" for line in said) + "@End\n")
    (source,) = load_corpus(CorpusSettings(train=tmp_path / "talk.cha", valid=tmp_path / "talk.cha"), tmp_path).train
    assert list(source.lines()) == [
        "is the pot on",
        "not now.",
        "I like bananas.",
        "the hen clucks.",
        "that is my cup.",
    ]
