import io

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from babylm.errors import UserError
from babylm.speech.fairseq_files import read_binarised, read_dictionary
from babylm.speech.scores import score
from babylm.speech.vocabulary import Vocabulary
from babylm.speech.vocabulary_sources import trained_vocabulary
from tests.speech.toy import GERMAN, HEADER, WORDS, load, write_binarised, write_lines, write_manifest, write_pair


def pairs_of(data):
    examples = map(data.text[0].example, data.text[0].rows)
    return [(data.source.decode(e.source[:-1]), data.target.decode(e.target[:-1])) for e in examples]


@pytest.fixture(scope="module")
def bpe(tmp_path_factory):
    return trained_vocabulary(WORDS, 300, tmp_path_factory.mktemp("cache")).with_tags(["de"])


@given(st.lists(st.text() | st.sampled_from(["</s>", "<pad>", "<mask>", "<lang:de>", " red"])).map("".join))
def test_a_trained_vocabulary_spells_any_text_and_never_with_special_ids(bpe, text):
    (ids,) = bpe.encode([text])
    assert bpe.decode(ids) == " ".join(text.split())
    assert not {0, 1, 2, 3, bpe.tag("de")} & set(ids)


def test_vocab_size_bounds_a_trained_vocabulary(tmp_path):
    assert [len(trained_vocabulary(WORDS, size, tmp_path).symbols) for size in (262, 270)] == [262, 270]


def test_parallel_files_stay_in_step_across_odd_line_breaks_and_blank_lines(tmp_path):
    write_pair(tmp_path / "text", "en-de", ["a\u2028b\x0cc", "", "null"], ["x", "y", "NA", "", ""])
    data, _ = load(tmp_path, langpairs=["en-de"])
    assert pairs_of(data) == [("a b c", "x"), ("null", "NA")]
    assert data.left_out == {"a blank side": 1}


def test_parallel_files_of_unequal_length_are_refused_with_the_first_odd_line(tmp_path):
    write_pair(tmp_path / "text", "en-de", "abcd", "xy")
    with pytest.raises(UserError, match=r"en-de\.en, line 3: .* 4 lines .*en-de\.de has 2"):
        load(tmp_path, langpairs=["en-de"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parallel_text_data": "text"}, "needs data.langpairs"),
        ({"langpairs": ["en-cs"]}, "train.en-cs.en is missing"),
        ({"langpairs": ["ende"]}, "source-target"),
        ({"langpairs": ["en-de"], "parallel_text_data": "nowhere"}, "nowhere is not a folder"),
    ],
)
def test_text_that_cannot_be_found_is_refused(toy, keys, message):
    with pytest.raises(UserError, match=message):
        load(toy, train=["train.tsv"], **keys)


def test_a_relative_text_folder_is_found_beside_the_first_manifest_and_stays_out_of_validation(toy):
    data, _ = load(toy, train=["train.tsv"], valid=["test.tsv"], parallel_text_data="text", langpairs="en-fr")
    assert [len(dataset.rows) for dataset in data.text + data.valid] == [10, 8]


@pytest.mark.parametrize(("code", "largest"), [(4, 2**31 - 1), (5, 2**40), (8, 65535), (9, 2**32 - 1)])
def test_every_type_code_of_binarised_text_is_read(tmp_path, code, largest):
    write_binarised(tmp_path / "t", [[4, largest, 2], [2], [5, 2]], code)
    sentences = read_binarised(tmp_path / "t.idx", tmp_path / "t.bin")
    assert [ids.tolist() for ids in sentences] == [[4, largest], [], [5]]


@pytest.mark.parametrize(
    ("header", "message"),
    [({"magic": b"TNTIDX\0\0\1"}, "TNTIDX"), ({"version": 2}, "version 2"), ({"code": 6}, "type code 6")],
)
def test_another_index_header_is_refused_by_name(tmp_path, header, message):
    write_binarised(tmp_path / "t", [[4, 2]], **header)
    with pytest.raises(UserError, match=rf"t\.idx .*{message}"):
        read_binarised(tmp_path / "t.idx", tmp_path / "t.bin")


@pytest.mark.parametrize("name", ["t.idx", "t.bin"])
def test_binarised_text_that_is_cut_anywhere_is_refused(tmp_path, name):
    write_binarised(tmp_path / "t", [[4, 2], [5, 6, 2]])
    content = (tmp_path / name).read_bytes()
    for size in range(len(content)):
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(UserError, match=name):
            read_binarised(tmp_path / "t.idx", tmp_path / "t.bin")


def test_a_dictionary_numbers_its_lines_after_the_four_special_symbols(tmp_path):
    (tmp_path / "d").write_bytes("\ufeffnull 9\r\n\u2028 3\r\n<unk> 1 #fairseq:overwrite\r\n\r\n".encode())
    assert read_dictionary(tmp_path / "d") == ["<s>", "<pad>", "</s>", "<unk>", "null", "\u2028", "<unk>"]
    for lines in (["a 1", "b"], ["a 1", "a 2"]):
        with pytest.raises(UserError, match="line 2"):
            read_dictionary(write_lines(tmp_path / "d", lines))


@pytest.fixture
def binarised(tmp_path):
    write_lines(tmp_path / "text/dict.en.txt", ["▁re 5", "d 4", "▁blue 1"])
    write_lines(tmp_path / "text/dict.de.txt", ["ro@@ 5", "t 4", "blau 1", "<lang:de> 1"])
    write_binarised(tmp_path / "text/train.en-de.en", [[4, 5, 6, 2], [6, 2]])
    write_binarised(tmp_path / "text/train.en-de.de", [[7, 4, 5, 6, 2], [6, 2]])
    return tmp_path


def test_binarised_text_is_the_same_data_as_its_plain_text(binarised):
    data, _ = load(binarised, langpairs=["en-de"])
    assert pairs_of(data) == [("red blue", "rot blau"), ("blue", "blau")]
    write_pair(binarised / "plain", "en-de", *zip(*pairs_of(data), strict=True))
    plain, _ = load(binarised, langpairs=["en-de"], parallel_text_data=str(binarised / "plain"))
    assert plain.fingerprint == data.fingerprint


def test_binarised_text_keeps_its_ids_under_its_own_dictionaries(binarised):
    source = (binarised / "text/dict.en.txt").rename(binarised / "source.txt")
    with pytest.raises(UserError, match="needs its dictionary"):
        load(binarised, langpairs=["en-de"])
    keys = {"langpairs": ["en-de"], "src_dict": str(source), "tgt_dict": str(binarised / "text/dict.de.txt")}
    example = load(binarised, **keys)[0].text[0].example(0)
    assert (example.source.tolist(), example.tag, example.target.tolist()) == ([4, 5, 6, 2], 7, [4, 5, 6, 2])
    write_lines(source, ["▁re 5"])
    with pytest.raises(UserError, match=r"sentence 1: it has ids that .*source\.txt lacks"):
        load(binarised, **keys)


def test_a_data_config_supplies_vocabularies_and_audio_root_relative_to_its_folder(tmp_path, toy, capsys):
    folder, sides = tmp_path / "fairseq", {}
    for name, words in [("en", WORDS), ("de", GERMAN.values())]:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(words), model_writer=model, model_type="bpe", vocab_size=25, minloglevel=2
        )
        splitter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces = sorted(splitter.id_to_piece(i) for i in range(3, 25))
        write_lines(folder / f"{name}.txt", [f"{piece} 1" for piece in pieces])
        (folder / f"{name}.model").write_bytes(model.getvalue())
        sides[name] = splitter, pieces
    (folder / "clips").symlink_to(toy)
    entries = [
        *("audio_root: clips", "vocab_filename: de.txt", "src_vocab_filename: en.txt", "input_channels: 1"),
        "bpe_tokenizer: {bpe: sentencepiece, sentencepiece_model: de.model}",
        "src_bpe_tokenizer: {bpe: sentencepiece, sentencepiece_model: en.model}",
    ]
    config = write_lines(folder / "config.yaml", entries)
    write_manifest(tmp_path / "m.tsv", [["x", "1.wav", 1, "grün schwarz", "green black", "de"]], HEADER)
    data, _ = load(tmp_path, train=["m.tsv"], config_yaml=str(config))
    assert "input_channels will not be used" in capsys.readouterr().err
    example = data.speech[0].example(0)
    assert len(example.features) == 21 and example.tag == 4 + 22
    for name, text, ids, vocabulary in [
        ("en", "green black", example.source, data.source),
        ("de", "grün schwarz", example.target, data.target),
    ]:
        splitter, pieces = sides[name]
        assert ids.tolist() == [*(4 + pieces.index(piece) for piece in splitter.encode(text, out_type=str)), 2]
        vocabulary.save(tmp_path / name)
        (folder / f"{name}.model").rename(folder / f"{name}.moved")
        copy = Vocabulary.load(tmp_path / name)
        assert copy.encode([text])[0].tolist() == ids[:-1].tolist() and copy.decode(ids[:-1]) == text

    moved = {"src_sentencepiece": str(folder / "en.moved"), "tgt_sentencepiece": str(folder / "de.moved")}
    assert load(tmp_path, train=["m.tsv"], config_yaml=str(config), **moved)[0].fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("bpe_tokenizer: {bpe: gpt2}", "gpt2"),
        ("pre_tokenizer: {tokenizer: moses}", "moses"),
        ("vocab_filename: gone.txt", "vocab_filename names .*gone.txt, which is not a file"),
        ("bpe_tokenizer: {bpe: sentencepiece, sentencepiece_model: c.yaml}", "not a SentencePiece model"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_data_config_that_cannot_be_followed_is_refused(tmp_path, toy, entry, message):
    with pytest.raises(UserError, match=message):
        load(toy, train=["train.tsv"], config_yaml=str(write_lines(tmp_path / "c.yaml", [entry])))


def test_a_dictionary_that_misses_much_of_the_text_draws_a_warning(tmp_path, toy, capsys):
    load(toy, train=["train.tsv"], tgt_dict=str(write_lines(tmp_path / "d", ["red 1"])))
    assert "75% of the target tokens are not in the dictionary" in capsys.readouterr().err


def test_wer_is_in_percent_over_all_reference_words():
    assert score(["a b x d", ""], ["a b c d", "e"])["wer"] == pytest.approx(100 * 2 / 5)
    assert score(["a b c d"], ["a b c d"]) == pytest.approx({"wer": 0, "bleu": 100, "chrf": 100})
