import gzip
import pickle
from fractions import Fraction

import morfessor
import pytest

from babylm.errors import UserError
from babylm.tokenization.morfessor_model import read_morfessor_model
from babylm.tokenization.segmenter import Viterbi
from tests.tokenization.sample import STEMS, SUFFIXES, WALKING, package_model

WORDS = sorted({stem + suffix for stem in STEMS for suffix in SUFFIXES})
UNSEEN = [*WORDS, "rewalking", "zzzing", "playxyzzyed", "inging", "cookbooks"]


def assert_cuts_like(path, model):
    search = Viterbi(read_morfessor_model(path))
    expected = [list(model.segmentation_to_splitloc(model.viterbi_segment(word)[0])) for word in UNSEEN]
    assert any(expected) and [search.cuts(word) for word in UNSEEN] == expected


@pytest.mark.parametrize("options", [{}, {"corpusweight": 0.05}, {"nosplit_re": "ki"}])
@pytest.mark.parametrize("reduced", [False, True])
def test_a_binary_model_cuts_as_it_does_in_the_package(tmp_path, options, reduced):
    model = package_model(WORDS, **options)
    if reduced:
        model.make_segment_only()
    morfessor.MorfessorIO().write_binary_model_file(str(tmp_path / "model.bin"), model)
    assert_cuts_like(tmp_path / "model.bin", model)


def test_segmentation_text_cuts_as_it_does_in_the_package(tmp_path):
    io, file = morfessor.MorfessorIO(encoding="utf-8"), str(tmp_path / "model.segm")
    io.write_segmentation_file(file, package_model(WORDS).get_segmentations())
    assert_cuts_like(tmp_path / "model.segm", io.read_any_model(file))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.txt", WALKING.replace("\n", "\r\n").encode("utf-8-sig")),
        ("notepad.txt", WALKING.encode("utf-16")),
        ("tabs.txt", WALKING.replace("5 ", "5\t").encode()),
        ("model.gz", gzip.compress(WALKING.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_segmentation_text_reads_the_same_however_it_is_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    lexicon = read_morfessor_model(tmp_path / name)
    assert lexicon.morphs == {"walk": 15, "talk": 15, "ing": 10, "ed": 15, "s": 5, "un": 5}
    assert lexicon.compounds == 30


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps(Fraction(1, 2)), "asks for fractions.Fraction"),
        (pickle.dumps([1, 2]), "holds a list"),
        (pickle.dumps(morfessor.BaselineModel())[:60], "not a Morfessor Baseline model"),
        (pickle.dumps(morfessor.BaselineModel()), "no morphs"),
        (b"1 walk + ing\nwalk ing\n", "line 2"),
        (b"# nothing\n", "no segmentations"),
        ("1 café + s\n".encode("cp1252"), "line 1: byte 0xe9 is not UTF-8. Save the file as UTF-8"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_morfessor_model(tmp_path / "model")
