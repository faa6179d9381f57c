import itertools
import json
from collections import Counter

import pytest
import torch

from babylm.errors import UserError
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.masking.standard import StandardMasker
from babylm.objectives.base import NO_TARGET, Step
from babylm.objectives.clm import look_ahead
from tests.evaluation.made_up import write_table

DOCUMENTS = "packing=documents"


def epoch(data, number=0):
    steps = data.order.steps_per_epoch
    return torch.cat([data.batch_at(step, 9 * steps).tokens for step in range(number * steps, (number + 1) * steps)])


def documents_of(data, blank_lines=False):
    store = data.prepared.train
    bounds = [*store.line_starts[store.document_lines(blank_lines)], len(store.tokens)]
    return [data.loaded_tokenizer.decode(store.tokens[a:b].tolist()) for a, b in itertools.pairwise(bounds)]


@pytest.fixture(scope="module")
def headed(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("headed")
    for name, start in (("a.txt", 0), ("b.txt", 100)):
        parts = [[f"= = = text {n} = = =", *lab.lines[start + 5 * n : start + 5 * n + 1 + n % 5]] for n in range(20)]
        (folder / name).write_text("\n".join(line for part in parts for line in part))
    return f"data.train={folder}"


def test_files_headers_rows_and_on_request_blank_lines_open_documents(lab, tmp_path):
    (tmp_path / "a.txt").write_bytes(
        b"One.\r\n= = = x.cha = = =\r\nTwo.\r\n \r\n\r\nThree.\r\n= = = = Part = = = =\r\n"
    )
    rows = [{"text": "Four.\nFive.\n\nSix."}, {"text": None}, {"text": " "}, {"text": "Seven."}]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = lab.data(f"data.train={tmp_path}")
    third = "Three. = = = = Part = = = ="
    assert documents_of(data) == ["One.", f"= = = x.cha = = = Two. {third}", "Four. Five. Six.", "Seven."]
    assert documents_of(data, True) == ["One.", "= = = x.cha = = = Two.", third, "Four. Five.", "Six.", "Seven."]


def test_a_sample_keeps_apart_the_documents_whose_beginning_it_has_left_out(lab, tmp_path):
    rows = [{"text": "\n".join(f"w{n} " * (9000 if n == 7 else 9) for _ in range(5))} for n in range(40)]
    data = lab.data(f"data.train={write_table(tmp_path / 'rows.csv', rows)}", "data.valid=null", "data.max_words=20000")
    words = [set(text.split()) for text in documents_of(data)]
    assert all(len(own) == 1 for own in words) and len(set.union(*words)) == len(words) > 10


def test_the_official_headers_are_found(lab, real_data):
    file = real_data / "babylm/raw/childes_2024.txt"
    texts = documents_of(lab.data(f"data.train={file}"))
    assert sum(text.startswith("= = = ") for text in texts) == 105 >= len(texts) - 1


@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_an_epoch_holds_each_token_once_in_full_rows_and_only_shuffling_cuts_anew(lab, headed, shuffle):
    data = lab.data(headed, DOCUMENTS, f"packing.shuffle={shuffle}", "data.batch_size=7")
    bos, store, cuts = data.prepared.vocabulary.bos_id, data.prepared.train, []
    for number in (0, 1):
        rows = epoch(data, number)
        assert rows.shape[1] == 16 and (rows[:, 0] == bos).all()
        assert Counter(rows[rows != bos].tolist()) == Counter(store.tokens.tolist())
        texts = [text for row in rows for text in data.loaded_tokenizer.decode(row).split("<s>")]
        assert sum(text.strip().startswith("= = = text") for text in texts) >= 25
        assert not any("= = = text" in text.strip()[1:] for text in texts)
        # Markers stand together only where they fill a row's end.
        assert all((row[1:] == bos).all() for row in rows if row[1] == bos)
        cuts.append(set(map(tuple, rows.tolist())))
    assert (cuts[0] == cuts[1]) == (shuffle == "false")
    steps = range(data.order.steps_per_epoch)
    assert sum(data.batch_at(step, 99).words for step in steps) == sum(s.words for s in data.corpus.train)
    assert epoch(lab.data(headed, DOCUMENTS, f"packing.shuffle={shuffle}", "data.batch_size=7"), 1).equal(rows)


@pytest.mark.parametrize(("distance", "wanted"), [(1, [7, 8, None, 9, 10, None]), (2, [8, None, None, 10, None, None])])
def test_no_target_is_a_marker_or_lies_in_the_next_document(lab, distance, wanted):
    tokens, corruption = torch.tensor([[1, 7, 8, 1, 9, 10]]), Corruption(lab.data().prepared.vocabulary)
    step = Step(tokens, None, 0, 1, 0.3, Noise(tokens, 0), StandardMasker(), corruption, (tokens == 1).cumsum(1))
    assert look_ahead(step, distance).targets[0].tolist() == [NO_TARGET if x is None else x for x in wanted]


def test_isolation_reaches_training_and_validation(lab, headed, tmp_path):
    settings = (headed, headed.replace("train", "valid"), DOCUMENTS, "objective=clm", "model.dropout=0")
    module, apart = lab.fit(tmp_path / "apart", *settings, "packing.isolate=true")
    assert apart[0]["train/loss"] != lab.fit(tmp_path / "open", *settings)[1][0]["train/loss"]
    nats = size = 0
    for batch in module.data.validation_batches():
        size += int(batch.widths.sum())
        for row, real, documents in zip(batch.tokens, batch.tokens != 3, batch.documents, strict=True):
            for piece in (row[real & (documents == number)] for number in documents.unique()):
                logits = module.model.eval()(piece[None], None, True, None)
                nats += torch.nn.functional.cross_entropy(logits[:-1], piece[1:], reduction="sum").item()
    assert apart[-1]["valid/bits_per_byte"] == pytest.approx(nats / size / 0.693147, rel=1e-4)


def test_a_run_does_not_continue_on_the_same_text_in_other_documents(lab, tmp_path):
    (file := tmp_path / "text.txt").write_text("\n".join(lab.lines[:99]))
    settings = (f"data.train={file}", DOCUMENTS, "packing.blank_lines=true")
    lab.whole(tmp_path / "run", *settings, "+trainer.max_time=00:00:00:00")
    file.write_text("\n\n".join(lab.lines[:99]))
    with pytest.raises(UserError, match="the data has changed"):
        lab.whole(tmp_path / "run", *settings)


@pytest.mark.parametrize("shuffle", ["false", "true"])
def test_line_starts_open_every_line_and_leave_the_lines_of_a_document_in_order(lab, tmp_path, shuffle):
    for name, lines in {"a.txt": lab.lines[:40], "b.txt": lab.lines[40:70]}.items():
        (tmp_path / name).write_text("\n".join(lines))
    settings = [DOCUMENTS, "packing.line_starts=true", f"packing.shuffle={shuffle}", "data.batch_size=1"]
    data = lab.data(f"data.train={tmp_path}", *settings)
    rows, _ = data.order.at(0, 1)
    bos, stream = data.prepared.vocabulary.bos_id, []
    for row in rows.starts.argsort():
        # Each row has a start token of its own, also in the middle of a line, and its end may be filled.
        tokens = rows.read(rows.store.tokens, row[None], bos)[0, : 1 + rows.lengths[row]].tolist()
        stream += tokens if rows.starts[row] in rows.markers + 1 else tokens[1:]
    found = [line.strip() for line in data.loaded_tokenizer.decode(stream).split("<s>") if line]
    assert found == lab.lines[:70] or (shuffle == "true" and found == lab.lines[40:70] + lab.lines[:40])
    assert "2 documents" in rows.losses
