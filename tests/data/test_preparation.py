import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data import encoding
from babylm.data.preparation import load_encoder, prepare
from babylm.data.store import SourceStats, TokenStore
from babylm.errors import UserError
from babylm.tokenization import blocks
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import Bpe, MorfessorBpe
from tests.tokenization.sample import prepare_lines, sentences, stored_lines, write_lines

LINES = [*sentences(150), 'She said, "null" – twice.']
RECIPE = MorfessorBpe(vocab_size=350)
STAGES = ["Training Morfessor", "Training BPE", "Encoding the training", "Encoding the validation"]


def prepare_path(path, cache, recipe=RECIPE, **settings):
    return prepare(load_corpus(CorpusSettings(train=path, **settings), cache), recipe, cache)


def stages_built(capsys):
    printed = capsys.readouterr().out
    return [stage for stage in STAGES if stage in printed]


def arrays(store):
    return [array.tolist() for array in (store.tokens, store.marks, store.widths, store.line_starts)]


def test_a_store_holds_the_words_lines_and_bytes_of_its_sources(tmp_path):
    write_lines(tmp_path / "text/a.txt", ["aa é", "aa"])
    write_lines(tmp_path / "text/b.txt", ["b\tb  aa"])
    valid = write_lines(tmp_path / "valid.txt", ["b"])
    prepared = prepare_path(tmp_path / "text", tmp_path / "cache", Bpe(vocab_size=263), valid=valid)
    store = prepared.train
    tokens = load_tokenizer(prepared.tokenizer_folder).convert_ids_to_tokens(store.tokens.tolist())
    assert tokens == ["Ġaa", "Ġ", "Ã", "©", "Ġaa", "Ġ", "b", "ĉ", "b", "Ġ", "Ġaa"]
    assert store.marks.tolist() == [129, 1, 0, 0, 129, 129, 0, 0, 1, 0, 1]
    assert store.widths.tolist() == [3, 1, 1, 1, 3, 1, 1, 1, 1, 1, 3]
    assert store.line_starts.tolist() == [0, 4, 5, 11]
    assert store.sources == [SourceStats("a.txt", 2, 3, 5), SourceStats("b.txt", 1, 3, 6)]
    assert store.counts.tolist() == np.bincount(store.tokens, minlength=263).tolist()
    assert store.tokens.dtype == np.uint16


@pytest.fixture(scope="module", params=["split", "space"])
def folder(request, tmp_path_factory):
    recipe = MorfessorBpe(vocab_size=350, boundary=request.param)
    return prepare_lines(tmp_path_factory.mktemp("encoder"), LINES, recipe).tokenizer_folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return load_tokenizer(folder)


FRAGMENTS = [" ", " ", "\t", "\u3000", "\x1c", "walking", "'s", "'l", "<mask>", "走路" * 90, "-" * 250, "1"]
ODD_LINES = st.lists(st.text(max_size=4) | st.sampled_from(FRAGMENTS), min_size=1, max_size=25)


@settings(max_examples=150)
@given(st.lists(ODD_LINES.map("".join).map(str.strip).filter(bool), min_size=1, max_size=4))
def test_small_blocks_and_a_full_word_cache_change_no_id_word_or_byte(folder, tokenizer, lines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_CHARS", 200)
        patch.setattr(encoding, "_MAX_WORDS", 5)
        tokens, marks, widths = map(np.concatenate, zip(*load_encoder(folder).encode(lines), strict=True))
    starts = np.flatnonzero(marks & 128)
    expected = tokenizer(lines, add_special_tokens=False, split_special_tokens=True).input_ids
    assert [ids.tolist() for ids in np.split(tokens, starts[1:])] == expected
    assert np.add.reduceat(marks & 127, starts, dtype=int).tolist() == [len(line.split()) for line in lines]
    assert np.add.reduceat(widths, starts, dtype=int).tolist() == [len(line.encode()) + 1 for line in lines]


@pytest.mark.parametrize(
    "lines",
    [
        [" ".join(sentences(6000))],
        ["他们在公园里走路，我们在家里看书。" * 17_000, "猫坐在垫子上。"],
        ["a <mask> b </s><s> <pad> <unk>"] * 20,
    ],
    ids=["one long line", "Chinese", "special strings"],
)
def test_an_unusual_corpus_decodes_from_its_store_and_holds_no_special_id(tmp_path, lines):
    prepared = prepare_lines(tmp_path, lines, RECIPE)
    tokenizer = load_tokenizer(prepared.tokenizer_folder)
    assert tokenizer.batch_decode(stored_lines(prepared.train)) == lines
    assert prepared.train.tokens.min() >= 5
    assert TokenStore(prepared.train.folder).sources[0].words == sum(len(line.split()) for line in lines)


@pytest.mark.parametrize("letters", ["ascii", "unicode"])
@pytest.mark.slow
def test_real_text_gets_the_ids_that_the_loaded_tokenizer_gives(tmp_path, real_data, letters):
    files = [*(real_data / "multilingual").iterdir(), real_data / "babylm/raw/childes_2024.txt"]
    texts = [unicodedata.normalize("NFC", file.read_text(encoding="utf-8")) for file in sorted(files)]
    lines = [line.strip() for text in texts for line in text.split("\n")[:100] if line.strip()]
    prepared = prepare_lines(tmp_path, lines, MorfessorBpe(letters=letters, morfessor_max_types=1500))
    tokenizer = load_tokenizer(prepared.tokenizer_folder)
    assert stored_lines(prepared.train) == tokenizer(lines, add_special_tokens=False).input_ids


def as_table(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["id", "text"], *enumerate(LINES)])
    return text.getvalue().encode()


def as_parquet():
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": LINES}), content)
    return content.getvalue()


TEXT = "\n".join(LINES) + "\n"
JSONL = "".join(json.dumps({"text": line}) + "\n" for line in LINES).encode()
FORMS = {
    "no_suffix": TEXT.encode(),
    "corpus.train": TEXT.encode(),
    "bom.txt": TEXT.encode("utf-8-sig"),
    "utf16le.txt": ("\ufeff" + TEXT).encode("utf-16-le"),
    "utf16be.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "crlf.txt": TEXT.replace("\n", "\r\n").encode(),
    "cr.txt": TEXT.replace("\n", "\r").encode(),
    "no_final_newline.txt": TEXT.rstrip().encode(),
    "blank_lines.txt": TEXT.replace("\n", "\n\n \n").encode(),
    "indented.txt": TEXT.replace("\n", " \n\t").encode(),
    "nfd.txt": unicodedata.normalize("NFD", TEXT).encode(),
    "cp1252.txt": TEXT.encode("cp1252"),
    "text.txt.gz": gzip.compress(TEXT.encode()),
    "text.txt.xz": lzma.compress(TEXT.encode()),
    "text.txt.bz2": bz2.compress(TEXT.encode()),
    "text.jsonl": JSONL,
    "text.jsonl.gz": gzip.compress(JSONL),
    "text.csv": as_table(","),
    "excel.csv": b"\xef\xbb\xbf" + as_table(";"),
    "text.tsv": as_table("\t"),
    "text.parquet": as_parquet(),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return prepare_path(write_lines(folder / "clean.txt", LINES), folder / "cache")


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_a_text_gives_the_same_stores(tmp_path, clean, name):
    (tmp_path / name).write_bytes(FORMS[name])
    # Found only if the text is the same. The stores, which are compared, are built from this file.
    for kind in ("morfessor", "tokenizers"):
        shutil.copytree(clean.tokenizer_folder.parents[1] / kind, tmp_path / "cache" / kind)
    encoding = "cp1252" if name == "cp1252.txt" else None
    prepared = prepare_path(tmp_path / name, tmp_path / "cache", encoding=encoding)
    assert arrays(prepared.train) == arrays(clean.train) and arrays(prepared.valid) == arrays(clean.valid)
    assert prepared.fingerprint == clean.fingerprint


def test_each_stage_is_built_only_when_its_own_inputs_change(tmp_path, capsys):
    first = prepare_lines(tmp_path, LINES, RECIPE)
    assert stages_built(capsys) == STAGES
    assert prepare_lines(tmp_path, LINES, RECIPE).fingerprint == first.fingerprint
    assert capsys.readouterr() == ("", "")

    other = prepare_lines(tmp_path, LINES, MorfessorBpe(vocab_size=300, min_morph_len=3))
    assert stages_built(capsys) == STAGES[1:]
    assert other.fingerprint != first.fingerprint and other.text_fingerprint == first.text_fingerprint

    other = prepare_lines(tmp_path, LINES, RECIPE, valid=["Another end."])
    assert stages_built(capsys) == STAGES[3:]
    assert other.fingerprint != first.fingerprint and other.tokenizer_fingerprint == first.tokenizer_fingerprint


def test_an_edit_that_keeps_size_and_date_rebuilds_and_a_move_does_not(tmp_path, capsys):
    file = write_lines(tmp_path / "here/a.txt", LINES)
    first = prepare_path(file.parent, tmp_path / "cache")
    file = shutil.move(file.parent, tmp_path / "there") / "a.txt"
    capsys.readouterr()
    assert prepare_path(file.parent, tmp_path / "cache").train.folder == first.train.folder
    assert stages_built(capsys) == []

    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"walk", b"wink"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = prepare_path(file.parent, tmp_path / "cache")
    assert stages_built(capsys) == STAGES
    assert "wink" in load_tokenizer(edited.tokenizer_folder).decode(edited.train.tokens.tolist())


@pytest.mark.parametrize("pattern", ["stores/*/tokens.bin", "tokenizers/*/morfessor.json", "*/*/counts.bin"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "deleted"])
def test_a_damaged_entry_is_named_and_built_again(tmp_path, capsys, clean, pattern, damage):
    shutil.copytree(clean.tokenizer_folder.parents[1], tmp_path / "cache")
    for file in (tmp_path / "cache").glob(pattern):
        content = file.read_bytes()
        file.unlink()
        if damage != "deleted":
            file.write_bytes(bytes([content[0] ^ 1]) + content[1:] if damage == "flipped" else content[:-2])
    rebuilt = prepare_path(write_lines(tmp_path / "clean.txt", LINES), tmp_path / "cache")
    assert arrays(rebuilt.train) == arrays(clean.train)
    assert f"{file.parent} is damaged" in capsys.readouterr().err


def test_the_result_pickles_as_paths(clean):
    pickled = pickle.dumps(clean)
    assert len(pickled) < clean.train.tokens.nbytes / 2
    assert arrays(pickle.loads(pickled).train) == arrays(clean.train)


def test_a_store_that_is_cut_off_or_of_a_newer_format_is_refused(clean, tmp_path):
    copy = shutil.copytree(clean.train.folder, tmp_path / "store")
    (copy / "marks.bin").write_bytes(b"\x81")
    with pytest.raises(UserError, match=r"marks\.bin is missing or damaged"):
        TokenStore(copy)
    (copy / "store.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="newer version"):
        TokenStore(copy)


def test_preparing_imports_neither_transformers_nor_torch(tmp_path):
    script = """
import sys, pathlib
from babylm.tokenization.recipes import MorfessorBpe
from tests.tokenization.sample import prepare_lines, sentences
prepare_lines(pathlib.Path(sys.argv[1]), sentences(), MorfessorBpe())
assert not {"transformers", "torch"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, check=True)
