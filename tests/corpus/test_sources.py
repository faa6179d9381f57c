import lzma
import os
import pickle
import random
from itertools import pairwise

import pytest

from babylm.corpus import scanning
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.errors import UserError
from tests.corpus.forms import save, text_forms

LINES = [
    "Café, naïve; “quoted” – it’s Zoë.",
    '"No," she said.',
    "null",
    "<script>=cmd() {braces} [bold]<mask> </s>",
    *(f"Plain line {number}." for number in range(60)),
]
FORMS = list(text_forms(LINES))


@pytest.fixture
def load(tmp_path):
    return lambda train=None, **keys: load_corpus(CorpusSettings(train=train, **keys), tmp_path / "cache")


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def numbered(count, tag="a"):
    return [f"{tag} line of five {number}" for number in range(count)]


def lines_of(sources):
    return [line for source in sources for line in source.lines()]


def prints(corpus):
    return [source.fingerprint for source in corpus.train + corpus.valid]


@pytest.mark.parametrize("form", FORMS, ids=[form[0] for form in FORMS])
def test_every_way_of_saving_gives_the_same_lines_split_and_fingerprints(form, load, tmp_path):
    clean = load(write(tmp_path / "clean.txt", LINES))
    corpus = load(save(form, tmp_path), encoding=form[2])
    held_out = lines_of(clean.valid)
    assert lines_of(corpus.train) == [line for line in LINES if line not in held_out]
    assert lines_of(corpus.valid) == held_out != []
    assert prints(corpus) == prints(clean)


def test_a_folder_a_glob_and_a_list_give_the_files_in_sorted_order(load, tmp_path, capsys):
    folder = tmp_path / "text [1], é"
    files = [write(folder / name, numbered(20, name)) for name in ["b.txt", "sub/a.txt", "license_plates.txt"]]
    skipped = ["README.md", "LICENSE", "Licence.txt", ".DS_Store", "b.txt~", ".git"]
    for name in [*skipped[:-1], ".git/config"]:
        write(folder / name, ["not corpus"])
    (folder / "sub" / "loop").symlink_to(folder)
    expected = ["b.txt", "license_plates.txt", "sub/a.txt"]
    assert [source.name for source in load(folder).train] == expected
    listed = capsys.readouterr().out
    assert all(name in listed for name in skipped)
    (folder / "sub" / "loop").unlink()
    for train in [f"{tmp_path}/text*/**/*.txt", [*files, files[0]]]:
        assert [source.name for source in load(train).train] == expected


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"train": "absent.txt"}, "data.train: absent.txt does not exist"),
        ({"train": "*.absent"}, "nothing matches"),
        ({"train": []}, "data.train is empty"),
        ({"train": "docs"}, "no text files, only README"),
        ({"train": "blank.txt"}, "blank.txt is empty"),
        ({"train": "word.txt"}, "word.txt has too little text"),
        ({"train": "nested.jsonl"}, "line 1: 'text' holds a list"),
        ({"train": "nested.jsonl", "text_field": "body"}, "no column 'body'.*'text'"),
        ({"valid": "absent.txt"}, "data.valid: absent.txt"),
        ({"max_words": 0}, "data.max_words=0"),
        ({"max_words": 2}, "less than one line"),
        ({"valid_share": 0}, "data.valid_share=0"),
        ({"max_line_bytes": 9}, "data.max_line_bytes"),
        ({"name": "strict"}, "data.name=strict"),
    ],
)
def test_a_mistake_is_named(keys, cause, load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"docs/README": "a", "blank.txt": " \n\n", "word.txt": "hi", "nested.jsonl": '{"text": ["a"]}'}
    for name, text in files.items():
        write(tmp_path / name, [text])
    with pytest.raises(UserError, match=cause):
        load(**{"train": write(tmp_path / "good.txt", numbered(50)), **keys})


def test_rows_without_text_are_counted(load, tmp_path, capsys):
    path = write(tmp_path / "a.jsonl", ['{"body": "a"}', '{"body": null}', '{"id": 3}', '{"body": 7}'])
    assert lines_of(load(path, valid=path, text_field="body").train) == ["a", "7"]
    warnings = capsys.readouterr().err
    assert "2 rows have no text" in warnings and "also in data.train" in warnings


def test_an_edit_of_the_same_size_and_date_changes_the_fingerprint(load, tmp_path):
    path = write(tmp_path / "a.txt", numbered(2000))
    before, stat = load(path), path.stat()
    write(path, numbered(2000, "b"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    assert not set(prints(before)) & set(prints(load(path)))
    with pytest.raises(UserError, match="changed while it was being read"):
        lines_of(before.train)


def test_a_moved_folder_is_not_scanned_again(load, tmp_path, monkeypatch):
    before = load(write(tmp_path / "old" / "a.txt", numbered(2000)).parent)
    monkeypatch.delattr(scanning, "_measure")
    after = load((tmp_path / "old").rename(tmp_path / "new"))
    assert prints(after) == prints(before) and after.train[0].name == before.train[0].name


def test_a_damaged_scan_is_built_again(load, tmp_path, capsys):
    path = write(tmp_path / "a.txt", numbered(2000))
    before = load(path)
    next(tmp_path.rglob("scan.npz")).write_bytes(b"damaged")
    assert prints(load(path)) == prints(before) and "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_a_share_of_each_source_is_held_out_and_not_trained_on(share, load, tmp_path):
    texts = [numbered(80_000, "a"), numbered(1000, "b")]
    corpus = load([write(tmp_path / f"{n}.txt", text) for n, text in enumerate(texts)], valid_share=share)
    for text, train, valid in zip(texts, corpus.train, pickle.loads(pickle.dumps(corpus.valid)), strict=True):
        assert sorted(lines_of([train, valid])) == sorted(text)
        assert len(lines_of([valid])) == pytest.approx(share * len(text), rel=0.1)


@pytest.mark.parametrize(("separator", "count"), [(" ", 300_000), (" ", 60), ("", 100_000), ("。", 100_000)])
def test_a_single_line_is_split_without_loss_and_between_words(separator, count, load, tmp_path):
    units = [f"w{n}" if separator == " " else chr(0x4E00 + n % 20_000) for n in range(count)]
    line = separator.join(units)
    corpus = load(write(tmp_path / "a.txt", [line]))
    train, valid = lines_of(corpus.train), lines_of(corpus.valid)
    if separator == " ":
        assert sorted(" ".join(train + valid).split()) == sorted(units)
    else:
        assert sorted("".join(train + valid)) == sorted(line)
    assert all(part in line for part in train + valid) and len(train) <= len(valid) + 1
    assert 0.01 < len("".join(valid)) / len(line) < (0.03 if count > 100 else 0.5)


def test_tiny_files_give_up_a_line_only_if_no_other_can(load, tmp_path):
    tiny, large = write(tmp_path / "a.txt", ["one", "two"]), write(tmp_path / "b.txt", numbered(100))
    assert sorted(lines_of(load(tiny).train) + lines_of(load(tiny).valid)) == ["one", "two"]
    assert [source.name for source in load([tiny, large]).valid] == ["b.txt"]


def test_a_budget_is_a_seeded_proportional_sample_in_runs(load, tmp_path):
    files = [write(tmp_path / "a.txt", numbered(9000, "a")), write(tmp_path / "b.txt", numbered(3000, "b"))]
    whole, sample = load(files), load(files, max_words=8000)
    assert [5 * len(lines_of([source])) for source in sample.train] == pytest.approx([6000, 2000], abs=5)
    lines = lines_of(sample.train)
    assert 5 * len(lines) <= 8000 and not set(lines) & set(lines_of(sample.valid))
    numbers = [int(line.split()[-1]) for line in sample.train[0].lines()]
    assert numbers == sorted(numbers) and 5 < sum(b != a + 1 for a, b in pairwise(numbers)) < 40

    assert lines_of(load(files, max_words=8000).train) == lines
    assert set(lines) < set(lines_of(load(files, max_words=16_000).train))
    other = load(files, max_words=8000, sample_seed=1)
    assert lines_of(other.train) != lines and prints(other)[0] != prints(sample)[0]
    assert prints(other)[2:] == prints(sample)[2:] == prints(whole)[2:]
    assert prints(load(files, max_words=10**6)) == prints(whole)


def test_a_budget_is_nearly_spent_on_one_long_line_and_on_many_tiny_files(load, tmp_path):
    rng = random.Random(0)
    write(tmp_path / "long" / "a.txt", [" ".join(str(rng.random()) for _ in range(50_000))])
    for number in range(100):
        write(tmp_path / "tiny" / f"{number}.txt", numbered(2, f"t{number}"))
    for folder, budget in [("long", 5000), ("tiny", 200)]:
        words = " ".join(lines_of(load(tmp_path / folder, max_words=budget).train)).split()
        assert 0.9 * budget <= len(words) <= budget


def test_the_demo_brings_validation_text_and_pairs_unless_train_replaces_it(load, tmp_path):
    demo = load()
    assert list(demo.eval_data.glob("demo/*.jsonl")) and lines_of(demo.train) and lines_of(demo.valid)
    path = write(tmp_path / "a.txt", numbered(100))
    own = load(path)
    assert own.eval_data is None and set(lines_of(own.valid)) < set(numbered(100))
    assert lines_of(load(valid=path).valid) == numbered(100)


@pytest.mark.parametrize("name", ["babylm/raw/childes_2024.txt", "books/children.txt.xz", "multilingual/zho.txt"])
@pytest.mark.slow
def test_real_text_keeps_every_word(name, load, real_data):
    content = (real_data / name).read_bytes()
    expected = len((lzma.decompress(content) if name.endswith("xz") else content).decode().split())
    corpus = load(real_data / name)
    assert sum(len(line.split()) for line in lines_of(corpus.train + corpus.valid)) == expected


def cut(folder, lines, sizes):
    start = 0
    for number, size in enumerate(sizes):
        write(folder / f"{number}.txt", lines[start : start + size])
        start += size
    return folder


@pytest.mark.parametrize("sizes", [[1] * 400, [3] * 300, [10] * 100, [95] * 20, [1000] + [4] * 250], ids=len)
def test_the_held_out_part_has_its_size_however_the_corpus_is_cut(sizes, load, tmp_path):
    lines = numbered(sum(sizes))
    corpus = load(cut(tmp_path / "text", lines, sizes))
    assert sorted(lines_of(corpus.train + corpus.valid)) == sorted(lines)
    assert len("".join(lines_of(corpus.valid))) == pytest.approx(0.02 * len("".join(lines)), rel=0.1)


@pytest.mark.parametrize(
    ("kept", "left_out"),
    [
        (["a.train"], ["a.dev", "b.test", "a copy.train", "get.sh", "dataset_info.json"]),
        (["train_10M/a.txt"], ["dev/a.txt", "test/a.txt"]),
        (["train-00000-of-00001.txt"], ["validation-00000-of-00001.txt"]),
        (["a_train.txt", "the_test_of_time.txt"], ["a_dev.txt"]),
        (["a.py", "b.py"], []),
    ],
)
def test_other_splits_copies_and_strays_are_left_out_and_named(kept, left_out, load, tmp_path, capsys):
    for name in kept + left_out:
        write(tmp_path / "c" / name, numbered(20, name.replace(" copy", "")))
    for train in (tmp_path / "c", tmp_path / "c" / "*"):
        assert [scanned.path for scanned in load(train).train_files] == [tmp_path / "c" / name for name in kept]
        warnings = capsys.readouterr().err
        assert all(name in warnings for name in left_out) and bool(warnings) == bool(left_out)


def test_a_file_that_is_named_is_read_and_a_doubtful_one_is_warned_of(load, tmp_path, capsys):
    files = [write(tmp_path / "c" / name, numbered(20, name[0])) for name in ("a.txt", "a2.txt", "dev.txt")]
    assert len(load(files).train) == 3 and "the same text more than once" in capsys.readouterr().err
    assert len(load(tmp_path / "c").train) == 2 and "may be another split" in capsys.readouterr().err
    assert [source.name for source in load(tmp_path / "c", valid=files[2]).train] == ["a.txt"]


def test_one_folder_gives_each_key_its_own_split(load, tmp_path):
    for split in ("train", "dev", "test"):
        write(tmp_path / "c" / f"a.{split}", numbered(20, split))
    corpus = load(tmp_path / "c", valid=tmp_path / "c")
    assert [source.name for source in corpus.train + corpus.valid] == ["a.train", "a.dev"]


def test_a_folder_that_exists_is_no_pattern_and_matches_are_shown(load, tmp_path, capsys):
    write(tmp_path / "br[v2]" / "a.txt", numbered(20, "literal"))
    write(tmp_path / "brv" / "a1.txt", numbered(20, "matched"))
    assert load(tmp_path / "br[v2]/*.txt").train[0].name == "a.txt"
    assert load(tmp_path / "br[v2]/*.txt", rules=1).train[0].name == "a1.txt"
    with pytest.raises(UserError, match="does not exist"):
        load(tmp_path / "br[v2]/a1.txt")
    capsys.readouterr()
    load(tmp_path / "brv/a[1].txt")
    assert f"matches {tmp_path / 'brv/a1.txt'}" in capsys.readouterr().out


def test_the_multilingual_tracks_metadata_is_not_taken_for_text(tmp_path):
    (folder := tmp_path / "babylm-nld").mkdir()
    (folder / "train.jsonl").write_text("".join(f'{{"text": "Dit is zin {n}."}}\n' for n in range(50)))
    (folder / "dataset_metadata.json").write_text('{\n  "language": "nld"\n}')
    (folder / "file_metadata.csv").write_text("doc_id,category\n1,books\n")
    assert [source.name for source in load_corpus(CorpusSettings(train=folder), tmp_path).train] == ["train.jsonl"]
