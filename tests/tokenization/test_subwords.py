import itertools
from collections import Counter

import pytest
import torch
from transformers import AutoTokenizer

from babylm.errors import UserError
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.masking.whole_word import WholeWordMasker
from babylm.objectives.base import Step
from babylm.tokenization.bpe import train_unigram
from babylm.tokenization.segmentations import agreement, read_segmentations
from tests.commands import call

ODD = "The <mask-like> café\tsold 42 猫s, didn't it?"


def pieces(data, text):
    return [data.loaded_tokenizer.decode([id_]) for id_ in data.loaded_tokenizer(text)["input_ids"][1:]]


@pytest.mark.parametrize("option", ["unigram", "wordpiece", "char"])
def test_it_loses_no_text_repeats_itself_and_transformers_gives_the_ids_of_training(lab, tmp_path, option):
    data = lab.data(f"tokenizer={option}")
    store, loaded = data.prepared.train, AutoTokenizer.from_pretrained(data.prepared.tokenizer_folder)
    ids = loaded(lab.lines[:300], add_special_tokens=False)["input_ids"]
    assert [id_ for line in ids for id_ in line] == store.tokens.tolist()
    assert store.widths.sum() == sum(len(line.encode()) + 1 for line in lab.lines[:300])
    assert loaded.decode(loaded(ODD)["input_ids"][1:]) == ODD and len(loaded) <= 400
    assert type(loaded.backend_tokenizer.model).__name__.lower() == option.replace("char", "bpe")
    again = lab.data(f"tokenizer={option}", f"cache_dir={tmp_path}").prepared
    assert again.tokenizer_fingerprint == data.prepared.tokenizer_fingerprint


def test_unigram_keeps_the_most_frequent_words_of_real_text_whole(real_data):
    counts = Counter((real_data / "babylm/train/cbt.train").read_text(encoding="utf-8").split()[:60_000])
    tokenizer = train_unigram(counts, 1000)
    frequent = [word for word, _ in counts.most_common(80) if word.isalpha()]
    assert {"a", "from", "said"} < set(frequent) and tokenizer.get_vocab_size() == 1000
    assert [word for word in frequent if len(tokenizer.encode(word).ids) > 1] == []


def test_char_gives_each_character_one_token_and_wordpiece_takes_the_longest_match(lab, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join([*lab.lines[:50], "café 小猫"]))
    assert len(pieces(lab.data("tokenizer=char", f"data.train={tmp_path}"), "the café 猫小")) == len(" the café 猫小")
    tokenizer = lab.data("tokenizer=wordpiece").loaded_tokenizer
    for word in ("thestudents", "unhappiest", "werewatching"):
        rest, wanted = f"Ġ{word}", []
        while rest:
            wanted.append(max(filter(rest.startswith, tokenizer.get_vocab()), key=len))
            rest = rest[len(wanted[-1]) :]
        assert tokenizer.tokenize(word) == wanted


def test_the_users_table_cuts_its_words_in_training_and_in_the_export_and_no_others(lab, tmp_path):
    (table := tmp_path / "morphs.csv").write_text("word,morphs\nthe,t he\nmice,mouse s\nice-cream,ice - cream\n")
    result = lab.whole(tmp_path / "run", "tokenizer=segmented", f"tokenizer.table={table}", "trainer.max_steps=1")
    tokenizer = AutoTokenizer.from_pretrained(result.run_dir / "model", trust_remote_code=True)
    assert tokenizer.tokenize("The the, is") == ["ĠT", "he", "Ġt", "he", ",", "Ġis"]
    assert lab.data().loaded_tokenizer.tokenize("The") == ["ĠThe"]
    warnings = " ".join(result.summary["warnings"])
    assert "1 of 3 rows are left out" in warnings and "1 words are more than one run of letters" in warnings


@pytest.mark.parametrize(
    "content",
    [
        b"walked\twalk @@ed\t100\ncat\tcat\t000\n",
        b'\xef\xbb\xbfWord;Morphs\r\n"walked";"walk + ed"\r\n;\r\ncat; cat\r\n',
        "# mine\nwalked,walk-ed\ncat,cat".encode("utf-16"),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    assert read_segmentations(tmp_path / "t", "key") == [("walked", [4]), ("cat", [])]


def test_a_row_without_morphs_is_refused_by_its_line(tmp_path):
    (tmp_path / "t").write_text("walked,walk ed\ncat\n")
    with pytest.raises(UserError, match="line 2 has no word and morphs"):
        read_segmentations(tmp_path / "t", "key")
    (tmp_path / "t").write_text("walk ed,walked\ncat,cat\n")
    with pytest.raises(UserError, match="no row that cuts its first column"):
        read_segmentations(tmp_path / "t", "key")


def test_prepare_prints_the_boundary_f1(lab, tmp_path):
    assert agreement([("abcd", [1, 2]), ("ef", [])], lambda word: [0, 1]).f1 == 0.5
    (tmp_path / "gold.tsv").write_text("walked\twalk @@ed\ncats\tcat @@s\n")
    settings = [f"data.train={lab.train}", f"cache_dir={lab.cache}", "tokenizer=char", "gold_morphemes=gold.tsv"]
    output = call("babylm.prepare", *settings, cwd=tmp_path).succeeded().output
    assert "40.0% (precision 25.0%, recall 100.0%; 2 words, 2 boundaries)" in output and "Tokens/word" in output


def test_whole_word_masking_takes_words_whole_at_the_rate_asked_for(lab):
    data = lab.data("tokenizer=char", "data.max_seq_len=64", "data.batch_size=100", "shuffle=words")
    batch, corruption = data.batch_at(0, 1), Corruption(data.prepared.vocabulary)
    step = Step(
        batch.tokens, None, 0, 1, 0.3, Noise(batch.tokens, 0), WholeWordMasker(), corruption, None, batch.word_starts
    )
    masked = step.mask()
    words = (batch.tokens == data.loaded_tokenizer.convert_tokens_to_ids("Ġ")).cumsum(dim=1)
    for row, flags in itertools.product(range(100), (masked.chosen, masked.shows_mask)):
        assert all(len(flags[row, 1:][words[row, 1:] == word].unique()) == 1 for word in words[row, 1:].unique())
    assert float(masked.chosen.sum() / masked.maskable.sum()) == pytest.approx(0.3, abs=0.015)


def test_a_run_hands_its_masker_the_words(lab, tmp_path):
    module, _ = lab.fit(tmp_path, "masking=whole_word", "objective=mlm", "tokenizer=char", "trainer.max_steps=1")
    chosen, starts = module._examples.was_masked, module.data.batch_at(0, 1).word_starts
    assert chosen.any() and torch.equal(chosen[:, 2:][~starts[:, 2:]], chosen[:, 1:-1][~starts[:, 2:]])
