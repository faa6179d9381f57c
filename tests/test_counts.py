import json
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from babylm import load_config
from babylm.counts import counts
from babylm.data.token_counts import count_ids
from babylm.errors import UserError
from babylm.tokenization.recipes import Bpe
from tests.commands import call, run
from tests.tokenization.sample import prepare_lines, sentences

ROWS = [[0, 3, 3], [], [4, 3]]
COUNTS = [1, 0, 0, 3, 1, 0]


def dump(folder, content, protocol=4):
    (folder / "ids.pickle").write_bytes(pickle.dumps(content, protocol))
    return folder / "ids.pickle"


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        [np.array(row) for row in ROWS],
        [np.array(row, np.uint16) for row in ROWS],
        [np.array(row, ">i4") for row in ROWS],
        [[np.int64(id_) for id_ in row] for row in ROWS],
        np.array([[0, 3, 3, 4, 3]]),
    ],
    ids=["lists", "arrays", "uint16", "big-endian", "scalars", "matrix"],
)
def test_lists_and_arrays_give_the_same_counts(tmp_path, content, protocol):
    assert count_ids(dump(tmp_path, content, protocol), 6) == COUNTS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([[1], [2, 6]], "sequence 1: id 6 is out of range for vocab_size=6"),
        ([[1, -100]], "id -100 is negative"),
        ([[1.5]], "sequence 0: expected"),
        ([1, 2], "sequence 0: expected"),
        ([[1, [2]]], "sequence 0: expected"),
        ({"ids": [1]}, "holds one dict"),
        ([[Fraction(1)]], "asks for fractions.Fraction"),
        ([np.array([1], object)], "type object"),
    ],
)
def test_anything_but_ids_in_range_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        count_ids(dump(tmp_path, content), 6)


def test_a_store_gives_the_counts_of_its_tokens(tmp_path):
    store = prepare_lines(tmp_path, sentences(), Bpe(vocab_size=300)).train
    expected = Counter(store.tokens.tolist())
    assert count_ids(store.folder, 400) == [expected[id_] for id_ in range(400)]
    with pytest.raises(UserError, match=f"id {max(expected)} is out of range"):
        count_ids(store.folder, 280)


def test_the_command_writes_a_plain_list_as_a_pickle_or_json_and_keeps_an_earlier_one(tmp_path):
    def count(*arguments, start=call):
        return start("babylm.counts", f"data_file={dump(tmp_path, ROWS)}", *arguments, cwd=tmp_path)

    count("token_counts_dump=out/counts.pickle", start=run).succeeded()
    written = pickle.loads((tmp_path / "out/counts.pickle").read_bytes())
    assert written == COUNTS + [0] * 30516 and {type(count) for count in written} == {int}

    count("token_counts_dump=counts.json", "vocab_size=6").succeeded()
    count("token_counts_dump=counts.json", "vocab_size=5").refused("counts.json", "overwrite=true")
    assert json.loads((tmp_path / "counts.json").read_text()) == COUNTS
    count("token_counts_dump=counts.json", "vocab_size=5", "overwrite=true").succeeded()
    assert json.loads((tmp_path / "counts.json").read_text()) == COUNTS[:5]

    count("token_counts_dump=other.json", "vocab_size=4").refused("id 4")
    count().refused("token_counts_dump")


def test_the_function_returns_the_list_that_it_writes_and_raises_mistakes(tmp_path):
    config = load_config("counts", [f"data_file={dump(tmp_path, ROWS)}", "vocab_size=6"])
    with pytest.raises(UserError, match="token_counts_dump is required"):
        counts(config)
    config.token_counts_dump = str(tmp_path / "ids.pickle/counts.json")
    with pytest.raises(UserError, match=r"ids\.pickle"):
        counts(config)
    config.token_counts_dump = str(tmp_path / "counts.json")
    assert counts(config) == COUNTS == json.loads((tmp_path / "counts.json").read_text())


def test_the_output_folder_is_checked_before_the_ids_are_read(tmp_path):
    (tmp_path / "file").touch()
    call("babylm.counts", "data_file=gone", "token_counts_dump=file/a.json", cwd=tmp_path).refused("token_counts_dump")
