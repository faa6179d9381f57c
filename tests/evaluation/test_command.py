import json
import shutil

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModel

from babylm import load_config
from babylm.corpus.sources import CorpusSettings, load_corpus
from babylm.data.preparation import prepare
from babylm.errors import UserError
from babylm.evaluate import evaluate
from babylm.evaluation.batches import encode_items
from babylm.evaluation.loading import load_scored_model, locate
from babylm.hf.load import load_model
from babylm.hf.save import blueprint, write_export
from babylm.models.base import BIDIRECTIONAL, CAUSAL
from babylm.models.gpt_bert import GptBert
from babylm.models.heads import KIND_OF_BACKEND
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.recipes import MorfessorBpe
from tests.commands import call, run
from tests.evaluation.support import (
    byte_tokenizer,
    flat_scores,
    load,
    plain_scores,
    run_evaluation,
    save,
    small_model,
    write_all_tasks,
    write_pairs,
)
from tests.hub import serve

STEMS = ["walk", "talk", "jump", "paint", "climb", "kick", "lift", "pull", "push", "wash"]
LINES = [f"They {stem} as the {stem}ers {stem}ed,  still {stem}ing." for stem in STEMS]
# Frequent pairs of letters that plain BPE would merge across the cut in walk|ed and walk|ing.
LINES += [" ".join(["ke,ki,"] * 200), "Café <mask> walkers </s> 42!"]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "train.txt").write_text("\n".join(LINES), encoding="utf-8")
    (folder / "valid.txt").write_text("She walks.")
    corpus = load_corpus(CorpusSettings(train=folder / "train.txt", valid=folder / "valid.txt"), folder / "cache")
    return prepare(corpus, MorfessorBpe(vocab_size=400), folder / "cache")


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory, prepared):
    folder = tmp_path_factory.mktemp("runs") / "first"
    torch.manual_seed(0)
    model = GptBert(2, 16, 2, 24).build(prepared.vocabulary, 32, attention=CAUSAL | BIDIRECTIONAL)
    plan = blueprint(model, prepared.tokenizer_folder, "mntp")
    write_export(folder / "model", plan, model.pretrained.state_dict(), {})
    return folder


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_pairs(tmp_path / "pairs.jsonl")


def written_scores(folder):
    rows = map(json.loads, (folder / "items.jsonl").read_text().splitlines())
    return [score for row in rows for score in row["log_probs"]]


@pytest.mark.parametrize(("arguments", "backend"), [([], "mntp"), (["backend=causal"], "causal")])
def test_a_run_is_scored_on_all_tasks_with_its_own_backend_or_the_named_one(tmp_path, run_dir, arguments, backend):
    data = write_all_tasks(tmp_path / "data")
    settings = [f"model_path={run_dir}", "eval_data=data", "output_dir=out", *arguments]
    finished = run("babylm.evaluate", *settings, cwd=tmp_path).succeeded()
    names = ["blimp", "supplement", "ewok", "entity_tracking", "comps", "global_piqa"]
    assert list(json.loads((tmp_path / "out/scores.json").read_text())) == names
    assert all(f"Found {name} in" in finished.stdout for name in names) and not finished.stderr
    model, tokenizer = load_model(run_dir / "model", KIND_OF_BACKEND[backend]), load_tokenizer(run_dir / "model")
    expected = plain_scores(model, tokenizer, backend, load(data))
    assert written_scores(tmp_path / "out") == pytest.approx(expected, abs=1e-3)
    assert (tmp_path / f"out/results/first/main/zero_shot/{backend}/blimp/blimp_fast/predictions.json").is_file()


def test_raw_text_is_cut_for_scoring_exactly_as_for_training(tmp_path, run_dir, prepared):
    tokenizer = load_scored_model(locate(str(run_dir))).tokenizer
    unsegmented = Tokenizer.from_file(str(run_dir / "model/tokenizer.json"))
    assert any(unsegmented.encode(line).ids != tokenizer(line)["input_ids"] for line in LINES[:-1])
    (task,) = load(write_pairs(tmp_path / "lines.jsonl", [(line, "no") for line in LINES]))
    store, start = prepared.train, prepared.vocabulary.bos_id
    trained = [(start, *store.tokens[a:b]) for a, b in zip(store.line_starts, store.line_starts[1:], strict=False)]
    assert [good.ids for good, _ in encode_items(tokenizer, task.items, None, shifted=True)] == trained


def test_a_sweep_gives_each_job_a_new_folder(tmp_path, run_dir, pairs):
    settings = [f"model_path={run_dir}", "eval_data=pairs.jsonl", "backend=causal,mlm"]
    finished = call("babylm.evaluate", "-m", *settings, cwd=tmp_path).succeeded()
    details = [json.loads(file.read_text()) for file in tmp_path.glob("outputs/evaluate/*/details.json")]
    assert sorted(found["tasks"]["pairs"]["backend"] for found in details) == ["causal", "mlm"]
    assert finished.stderr.count("trained for backend=mntp") == 1


@pytest.mark.parametrize("keys", [[], ["output_dir=out"]])
def test_the_function_returns_the_scores_and_their_folder_and_leaves_the_precision_alone(run_dir, pairs, keys):
    evaluation = evaluate(load_config("evaluate", [f"model_path={run_dir}", "eval_data=pairs.jsonl", *keys]))
    assert json.loads((evaluation.folder / "scores.json").read_text()) == evaluation.scores
    assert written_scores(evaluation.folder) == flat_scores(evaluation)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [([], "eval_data is required"), (["eval_data=pairs.jsonl", "output_dir=pairs.jsonl/out"], "pairs.jsonl/out")],
)
def test_the_function_raises_a_mistake_as_a_user_error(run_dir, pairs, keys, cause):
    with pytest.raises(UserError, match=cause):
        evaluate(load_config("evaluate", [f"model_path={run_dir}", *keys]))


def test_a_finished_result_is_not_overwritten(run_dir, pairs):
    run_evaluation(str(run_dir), str(pairs), output_dir="out")
    with pytest.raises(UserError, match=r"already holds scores\.json"):
        run_evaluation(str(run_dir), str(pairs), output_dir="out", backend="causal")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["model_path=./nowhere"], ["model_path=./nowhere does not exist"]),
        (["model_path=empty/typo"], ["does not exist"]),
        (["model_path=empty"], ["holds no model"]),
        (["model_path=unfinished"], ["has no model/ yet", "babylm.export"]),
        (["model_path=pairs.jsonl"], ["is a file", "babylm.export"]),
        (["eval_data=empty"], ["holds no task"]),
        (["eval_data=nowhere"], ["eval_data=nowhere does not exist"]),
        (["backend=masked"], ["backend=masked", "causal, mlm, mntp, rtd"]),
        (["tasks=[blimp]"], ["no task blimp", "pairs"]),
        (["batch_tokens=0"], ["batch_tokens=0"]),
        (["device=abacus"], ["device=abacus"]),
        (["revision=chck_1M"], ["revision applies"]),
        (["output_dir=pairs.jsonl"], ["is a file"]),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_output(tmp_path, run_dir, pairs, arguments, words):
    (tmp_path / "empty").mkdir()
    (tmp_path / "unfinished/checkpoints").mkdir(parents=True)
    call("babylm.evaluate", f"model_path={run_dir}", "eval_data=pairs.jsonl", *arguments, cwd=tmp_path).refused(*words)
    assert not (tmp_path / "outputs").exists()


def test_an_unknown_model_is_named_and_the_revision_is_asked_for(tmp_path, pairs, monkeypatch):
    with serve({}) as hub:
        hub.redirect(monkeypatch, tmp_path)
        # transformers keeps one client, with the address that it was made for.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        with pytest.raises(UserError, match="model_path=nobody/nothing is no folder, and the Hub does not"):
            run_evaluation("nobody/nothing", str(pairs), revision="chck_1M")
        assert any("/chck_1M/" in request for request in hub.requests)


def test_tasks_chooses_among_those_found(tmp_path, run_dir, pairs):
    data = str(write_all_tasks(tmp_path / "data"))
    assert list(run_evaluation(str(run_dir), data, tasks=["comps", "blimp"]).scores) == ["blimp", "comps"]


def test_a_milestone_is_filed_as_a_revision_of_its_run(tmp_path, run_dir):
    folder = shutil.copytree(run_dir / "model", tmp_path / "second/milestones/chck_2M")
    location = locate(str(folder))
    assert (location.name, location.revision) == ("second", "chck_2M")


@pytest.mark.parametrize(("model_type", "backend"), [("gpt2", "causal"), ("llama", "causal"), ("bert", "mlm")])
def test_the_backend_of_another_model_follows_from_its_architecture(tmp_path, pairs, model_type, backend):
    model = small_model(model_type, backend)
    evaluation = run_evaluation(save(tmp_path / "other", model), str(pairs))
    expected = plain_scores(model, byte_tokenizer(), backend, load(pairs))
    assert flat_scores(evaluation) == pytest.approx(expected, abs=1e-3)


def test_a_model_is_not_scored_with_a_random_head_or_a_made_up_tokenizer(tmp_path, pairs):
    model = small_model("bert", "mlm")
    with pytest.raises(UserError, match="lacks weights that backend=mlm needs"):
        run_evaluation(save(tmp_path / "headless", AutoModel.from_config(model.config)), str(pairs))
    model.save_pretrained(tmp_path / "mute")
    with pytest.raises(UserError, match="has no tokenizer"):
        run_evaluation("mute", str(pairs))


def test_foreign_code_runs_only_when_the_user_allows_it(tmp_path, pairs):
    folder = tmp_path / "custom"
    save(folder, small_model("gpt2", "causal"))
    (folder / "own.py").write_text(
        "from transformers import GPT2Config, GPT2LMHeadModel\n"
        "open('code_ran', 'w').close()\n"
        "class Config(GPT2Config):\n    model_type = 'own'\n"
        "class Model(GPT2LMHeadModel):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    command = ["babylm.evaluate", "model_path=custom", "eval_data=pairs.jsonl"]
    call(*command, cwd=tmp_path).refused("trust_remote_code=true")
    assert not (tmp_path / "code_ran").exists()
    run(*command, "trust_remote_code=true", cwd=tmp_path).succeeded()
    assert (tmp_path / "code_ran").exists()


def test_the_code_inside_one_of_our_exports_is_never_run(tmp_path, run_dir, pairs):
    folder = shutil.copytree(run_dir / "model", tmp_path / "copy")
    for file in folder.glob("*.py"):
        file.write_text("raise SystemExit('ran')")
    assert flat_scores(run_evaluation("copy", str(pairs))) == flat_scores(run_evaluation(str(run_dir), str(pairs)))
