import json
import os
import pickletools
import shlex
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from transformers import AutoTokenizer

from babylm import load_config
from babylm.config import CONF
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.curate import curate, read_settings
from babylm.curation import pipeline as reading
from babylm.curation.folder import write_pickle
from babylm.errors import UserError
from babylm.output import OutputFolder
from tests.commands import call, run
from tests.corpus.forms import save, table_forms
from tests.curation import reference
from tests.curation.samples import make_rows, make_tokenizer

STEM = "open_orca_gpt4_tokenized_llama"
ROWS = make_rows(400)
FORMS = list(table_forms(ROWS[:80]))


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    make_tokenizer("llama").save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tokenizer(model_dir):
    return AutoTokenizer.from_pretrained(model_dir)


@pytest.fixture(scope="module")
def defaults():
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return OmegaConf.to_container(compose("curate"))


@pytest.fixture
def job(defaults, model_dir, tokenizer, tmp_path):
    return Job(defaults, model_dir, tokenizer.convert_tokens_to_ids("▁"), tmp_path)


class Job:
    def __init__(self, defaults, model_dir, space, folder):
        self.space, self.out, self.input = space, folder / "out", folder / "rows.jsonl"
        self.config = defaults | {
            "dataset_pq_path": str(self.input),
            "model_dir": str(model_dir),
            "export_dir": str(self.out),
            "response_init_token": space,
            "seqlen_limit": 200,
            "num_total_samples": 8,
            "calibration_subset_size": 2,
        }

    def run(self, rows=ROWS, **changes):
        self.input.write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.returned = curate(OmegaConf.merge(self.config, changes))
        return self.table("full", changes.get("stem", STEM))

    def table(self, label, stem=STEM):
        return pd.read_pickle(self.out / f"{stem}.{label}.pkl")

    def funnel(self):
        return json.loads((self.out / "funnel.json").read_text())["origins"]

    def assert_matches(self, expected, dropped):
        for label, table in expected.items():
            pd.testing.assert_frame_equal(self.table(label), table)
            assert pq.read_table(self.out / f"{STEM}.{label}.parquet").to_pylist() == table.to_dict("records")
        counts = {(o, name): n for o, row in self.funnel().items() for name, n in row["dropped"].items() if n}
        assert counts == dropped


def simple(*responses, origin="a", system="Be kind."):
    return [
        {"id": f"{origin}.{n}", "system_prompt": system, "question": "why?", "response": response}
        for n, response in enumerate(responses)
    ]


ONE = {"num_total_samples": 1, "calibration_subset_size": 1}


@pytest.mark.parametrize("seeds", [{}, {"sample_seed": 1, "calibration_seed": 2}])
def test_every_file_has_the_rows_of_a_row_by_row_reading(seeds, job, tokenizer, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_ROWS", 150 if seeds else 3)
    monkeypatch.setattr("babylm.curation.folder._GROUP_ROWS", 16)
    job.run(num_total_samples=40, calibration_subset_size=10, **seeds)
    full, dropped = reference.filter_rows(ROWS, tokenizer, job.space, 200)
    assert len({reason for _, reason in dropped}) == 5
    job.assert_matches(reference.parts(full, 40, 10, **seeds), dropped)
    assert sum(origin["kept"] for origin in job.funnel().values()) == len(full)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilbert-base-uncased"])
@pytest.mark.slow
def test_real_rows_and_tokenizers_agree_with_the_row_by_row_reading(name, job, real_data):
    lines = (real_data / "openorca" / "rows.jsonl").read_bytes().splitlines()
    rows = [{**json.loads(line), "id": f"{['niv', 'flan'][n % 2]}.{n}"} for n, line in enumerate(lines)]
    job.run(rows, model_dir=name, response_init_token=None, seqlen_limit=1024)
    full, dropped = reference.filter_rows(rows, AutoTokenizer.from_pretrained(name), None)
    job.assert_matches(reference.parts(full, 8, 2), dropped)


def test_the_defaults_are_mlperfs(defaults):
    keys = ["seqlen_limit", "num_total_samples", "calibration_subset_size", "response_init_token"]
    assert [defaults[key] for key in keys] == [1024, 24576, 1000, 29871]
    assert defaults["filters"]["blocked_prompt"]["prompts"] == reference.BLOCKED


def test_the_blocked_prompts_are_mlperfs_to_the_letter(real_data):
    assert json.loads((real_data / "openorca" / "blocked_prompts.json").read_bytes()) == reference.BLOCKED


@pytest.mark.parametrize("form", FORMS, ids=[form[0] for form in FORMS])
def test_every_way_of_saving_the_input_gives_the_same_rows(form, job, tmp_path):
    changes = {"dataset_pq_path": str(save(form, tmp_path)), "encoding": form[2]}
    (table,) = reading.read_rows(read_settings(OmegaConf.create(job.config | changes)))
    found = table.select(["id", "system_prompt", "question", "output"]).to_pylist()
    assert [list(row.values()) for row in found] == [[cell or "" for cell in r.values()] for r in ROWS[:80]]


def test_a_length_at_the_limit_is_dropped_and_the_appended_token_counts(job):
    length = job.run(simple("the cat sat"), **ONE)["tok_input_length"][0]
    assert len(job.run(simple("the cat sat"), seqlen_limit=int(length), response_init_token=None, **ONE)) == 1
    with pytest.raises(UserError, match="dropped every row"):
        job.run(simple("the cat sat"), seqlen_limit=int(length), **ONE)


def test_a_kelvin_sign_is_not_taken_for_ascii(job):
    assert len(job.run(simple("the cat 5 K", "the cat 5 \u212a"), **ONE)) == 1


@pytest.mark.parametrize(
    ("phrase", "left"),
    [
        ({"phrase": "sorry"}, [3, 4]),
        ({"phrase": "Sorry", "case": True}, [1, 3, 4]),
        ({"phrase": "Sorry", "startswith": True}, [1, 2, 3, 4]),
        ({"phrase": "a.b ("}, [0, 1, 2, 4]),
    ],
)
def test_a_keyphrase_is_literal_text(phrase, left, job):
    rows = simple("Sorry the cat", "sorry the cat", "the Sorry cat", "the A.b ( cat", "the axb ( cat")
    full = job.run(rows, filters={"keyphrase": {"phrases": [{"col": "output", **phrase}]}}, **ONE)
    assert list(full["id"]) == [f"a.{number}" for number in left]


@dataclass
class OddId:
    columns = ("id",)

    def drops(self, rows):
        return pc.ends_with(rows["id"], "1")


@pytest.mark.parametrize(
    ("filters", "left"),
    [
        ({}, ["a.0", "a.1", "a.9"]),
        ({"blocked_prompt": {"origins": None}}, ["a.0", "a.1"]),
        ({"blocked_prompt": {"origins": ["a"], "prompts": ["Be kind."]}}, ["a.9"]),
        ({"characters": None}, ["a.0", "a.1", "a.2", "a.9"]),
        ({"characters": {"allowed": "é]"}}, ["a.0", "a.1", "a.2", "a.9"]),
        ({"short_output": {"min_tokens": 1}}, ["a.0", "a.1", "a.3", "a.9"]),
        ({"mine": {"_target_": f"{__name__}.OddId"}}, ["a.0", "a.9"]),
    ],
)
def test_filters_can_be_changed_removed_and_added(filters, left, job):
    rows = simple("the cat sat", "the cat sat", "the café", "a")
    rows.append({**rows[0], "id": "a.9", "system_prompt": ""})
    assert list(job.run(rows, filters=filters, **ONE)["id"]) == left


def test_another_data_set_brings_its_own_columns_templates_and_stem(job):
    full = job.run(
        [{"instruction": "say {x}", "context": 5, "answer": "the cat sat"}],
        stem="mine",
        columns={"id": None, "system_prompt": None, "question": "instruction", "response": "answer"}
        | {"context": "context"},
        templates={"without_system": "{{{context}}} Q: {question}", "text": "{question}\n{output}"},
        **ONE,
    )
    assert full[["origin", "input"]].values.tolist() == [["all", "{5} Q: say {x}"]]
    assert json.loads((job.out / "sampled_1.jsonl").read_text()) == {"text": "say {x}\nthe cat sat"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dataset_pq_path": "absent.parquet"}, "absent.parquet does not exist"),
        ({"model_dir": "/no/such"}, "model_dir=/no/such is neither"),
        ({"model_dir": str(CONF / "optimizer")}, "no tokenizer files"),
        ({"response_init_token": 29871}, "response_init_token=29871 is not one of"),
        ({"response_init_token": -1}, "response_init_token=-1 is not one of"),
        ({"calibration_subset_size": 9}, "calibration_subset_size=9.*num_total_samples=8"),
        ({"num_total_samples": 0}, "num_total_samples=0"),
        ({"seqlen_limit": "many"}, "seqlen_limit=many"),
        ({"sample_seed": -1}, "sample_seed=-1"),
        ({"stem": "../up"}, "stem="),
        ({"encoding": "klingon"}, "^encoding=klingon"),
        ({"columns": {"question": "prompt"}}, "no column 'prompt'.*'question'"),
        ({"templates": {"with_system": "{query}"}}, "templates.with_system"),
        ({"templates": {"text": "{input"}}, "templates.text"),
        ({"filters": {"keyphrase": {"phrases": [{"col": "reply", "phrase": "a"}]}}}, "'reply'.*output"),
        ({"filters": {"keyphrase": {"phrases": [{"col": "id", "phrase": "a", "cas": 1}]}}}, "keyphrase"),
        ({"rows": [*ROWS[:2], {**ROWS[2], "id": None}]}, "line 3 has no id"),
        ({"rows": [{**ROWS[0], "question": ["a"]}]}, "line 1: 'question' holds a list"),
        ({"rows": [{**ROWS[0], "id": n} for n in range(1001)]}, "over 1000 origins"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(changes, cause, job):
    with pytest.raises(UserError, match=cause):
        job.run(**changes)
    assert not job.out.exists()


def test_a_response_token_that_is_no_space_is_warned_of(job, capsys):
    job.run()
    assert "not a space" not in capsys.readouterr().err
    assert job.run(response_init_token=1)["tok_input"][0][-1] == 1
    assert "'<s>' in this tokenizer, not a space" in capsys.readouterr().err


@pytest.mark.parametrize(("total", "cause"), [(10, "10 does not divide among 4"), (400, "needs 100 rows")])
def test_filtered_rows_survive_a_sample_that_cannot_be_drawn(total, cause, job, tokenizer, monkeypatch):
    with pytest.raises(UserError, match=cause):
        job.run(num_total_samples=total)
    monkeypatch.delattr("babylm.curation.pipeline.filter_rows")
    job.run()
    full, dropped = reference.filter_rows(ROWS, tokenizer, job.space, 200)
    job.assert_matches(reference.parts(full, 8, 2), dropped)
    assert not list(job.out.glob("earlier*"))


def test_filtered_rows_are_reused_only_while_nothing_changed(job, tmp_path, capsys):
    make_tokenizer("llama_legacy").save_pretrained(tmp_path / "other")
    edited = [{**ROWS[0], "id": ROWS[0]["id"].replace("x", "y")}, *ROWS[1:]]
    changes = {"rows": ROWS[:80]}
    for change in [
        {},
        {"rows": edited[:80]},
        {"model_dir": str(tmp_path / "other")},
        {"seqlen_limit": 199},
        {"response_init_token": None},
        {"templates": {"without_system": "{question}"}},
    ]:
        job.run(**(changes := changes | change))
        assert "Reusing" not in capsys.readouterr().out
    full = job.run(**changes, sample_seed=5)
    assert "Reusing" in capsys.readouterr().out
    os.truncate(job.out / f"{STEM}.full.parquet", 100)
    pd.testing.assert_frame_equal(job.run(**changes), full)
    assert "damaged" in capsys.readouterr().err


def test_other_settings_overwrite_no_result_and_leave_no_stale_file(job):
    job.run()
    first = (job.out / f"{STEM}.sampled_8.pkl").read_bytes()
    job.run(sample_seed=5)
    assert (job.out / "earlier_1" / f"{STEM}.sampled_8.pkl").read_bytes() == first
    assert (job.out / f"{STEM}.sampled_8.pkl").read_bytes() != first
    job.run(simple("the cat sat"), **ONE)
    assert not list(job.out.glob("*.flan.*")) and len(list(job.out.glob("earlier_2/*.flan.*"))) == 2


def test_a_folder_in_use_or_of_a_newer_format_is_refused(job):
    job.run()
    with OutputFolder(job.out, "curate").claimed(), pytest.raises(UserError, match="another job"):
        job.run()
    (job.out / "funnel.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="newer babylm"):
        job.run()


def test_any_origin_gets_files_of_its_own_inside_the_folder_and_prints_as_text(job, tmp_path, capsys):
    origins = ["/up/here", "", "a/b", "a_b", "full", "sampled_11", "X", "x", "[red]\x1b", "o" * 300, "a\\b"]
    rows = [row for origin in origins for row in simple("the cat sat", origin=origin)]
    assert len(job.run(rows, num_total_samples=11)) == 11
    assert len({path.name.casefold() for path in job.out.glob("*.pkl")}) == 11 + 3
    assert {path.parent for path in tmp_path.rglob("*.pkl")} == {job.out}
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize("largest", [65_535, 65_536, 250_000])
def test_a_pickle_holds_any_id_and_names_nothing_but_the_dataframe_class(largest, tmp_path):
    columns = {"text": ["cut", "", "é😀\n"], "ids": [[9], [], [0, largest]], "length": [1, 0, largest]}
    write_pickle(tmp_path / "a.pkl", pa.table(columns).slice(1))
    assert pd.read_pickle(tmp_path / "a.pkl").to_dict("list") == {k: v[1:] for k, v in columns.items()}
    opcodes = pickletools.genops((tmp_path / "a.pkl").read_bytes())
    assert [name for opcode, name, _ in opcodes if "GLOBAL" in opcode.name] == ["pandas DataFrame"]


def test_the_function_returns_the_file_to_train_on_and_names_a_missing_key(job):
    job.run()
    assert job.returned == job.out / "sampled_8.jsonl" and len(job.returned.read_text().splitlines()) == 8
    with pytest.raises(UserError, match="export_dir is required"):
        curate(load_config("curate", ["dataset_pq_path=rows.jsonl", "model_dir=gpt2"]))


def test_the_command_prints_its_funnel_and_a_way_to_train_on_the_sample(job, model_dir, tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "rows.parquet")
    arguments = ["dataset_pq_path=rows.parquet", f"model_dir={model_dir}", "export_dir='é, a=b'"]
    sizes = ["num_total_samples=8", "calibration_subset_size=2", "response_init_token=null"]
    call("babylm.curate", *arguments, cwd=tmp_path).refused("response_init_token=29871")
    printed = run("babylm.curate", *arguments, *sizes, cwd=tmp_path).succeeded().stdout
    assert [line.split()[-1] for line in printed.splitlines() if line.startswith(" read")] == ["400"]

    override = OverridesParser.create().parse_override(shlex.split(printed.splitlines()[-1])[-1])
    path = tmp_path / override.value()
    source = load_corpus(CorpusSettings(train=path, valid=path), tmp_path / "cache").train[0]
    sampled = pd.read_pickle(path.with_name(f"{STEM}.sampled_8.pkl"))
    assert " ".join(source.lines()).split() == " ".join(sampled["input"] + " " + sampled["output"]).split()


def test_the_funnel_records_what_made_the_ids_and_llamas_name_on_others_draws_a_warning(job, model_dir, capsys):
    for text in ("{input} {output}", "{output}"):
        job.run(templates={"text": text})
        record = json.loads((job.out / "funnel.json").read_text())
        assert record["tokenizer"]["model_dir"] == str(model_dir)
        assert record["templates"] == job.config["templates"] | {"text": text}
        assert (record["response_init_token"], record["response_init_text"]) == (job.space, "▁")
        assert "stem=NAME" in capsys.readouterr().err
    job.run(stem="mine")
    assert "stem=NAME" not in capsys.readouterr().err


def test_the_export_folder_is_checked_before_the_tokenizer(job):
    with pytest.raises(UserError, match="export_dir="):
        job.run(export_dir=str(job.input / "out"), model_dir="no such folder")
