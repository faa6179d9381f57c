import json
import shutil

import pytest
import torch
from huggingface_hub import ModelCard

from babylm import load_config
from babylm.errors import UserError
from babylm.export import export
from babylm.hf.load import load_model
from babylm.hf.save import blueprint
from babylm.hf.stages import SKETCH_FILE
from babylm.training.checkpoint import SafeCheckpointIO
from tests.commands import call
from tests.models.helpers import exported, small_model
from tests.models.model_hub import serve_models

MILESTONES = {"chck_1M": 1, "chck_2M": 3, "chck_10M": 4}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, prepared):
    folder = tmp_path_factory.mktemp("run")
    model = small_model("tiny", words=prepared.vocabulary)
    parts = {
        "blueprint": blueprint(model, prepared.tokenizer_folder, "mntp"),
        "weights": model.pretrained.state_dict(),
        "facts": {"words_seen": 4321, "config": {"seed": 7}},
    }
    SafeCheckpointIO().save_checkpoint({"global_step": 20, "export": parts}, folder / "checkpoints/last.ckpt")
    (folder / "summary.json").write_text(json.dumps({"steps": 20, "eval/blimp": 55.5}))
    for name, layers in MILESTONES.items():
        exported(folder / "milestones" / name, prepared, "tiny", "mntp", layers=layers)
    return folder


@pytest.fixture
def hub(monkeypatch):
    with serve_models(monkeypatch) as server:
        yield server


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != SKETCH_FILE}


def test_the_command_turns_a_run_into_a_folder_with_its_weights_and_scores(finished, tmp_path, prepared):
    call("babylm.export", f"checkpoint={finished}", "output_dir=mine", cwd=tmp_path).succeeded()
    expected = small_model("tiny", words=prepared.vocabulary).pretrained.state_dict()
    torch.testing.assert_close(load_model(tmp_path / "mine", "masked").state_dict(), expected, rtol=0, atol=0)
    card = (tmp_path / "mine/README.md").read_text()
    assert all(part in card for part in ("55.50%", "4,321", "seed: 7"))
    call("babylm.export", "checkpoint=nowhere", "output_dir=other", cwd=tmp_path).refused("checkpoint=nowhere")


def test_scores_of_another_step_stay_off_the_card(finished, tmp_path):
    shutil.copytree(finished / "checkpoints", tmp_path / "checkpoints")
    (tmp_path / "summary.json").write_text(json.dumps({"steps": 30, "eval/blimp": 55.5}))
    config = load_config("export", [f"checkpoint={tmp_path}/checkpoints/last.ckpt", f"output_dir={tmp_path}/out"])
    assert export(config) == tmp_path / "out"
    assert "55.5" not in (tmp_path / "out/README.md").read_text()


def test_a_folder_with_other_content_is_never_overwritten(finished, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/README.md").write_text("mine")
    shutil.copytree(finished / "milestones/chck_1M", tmp_path / "another_model")
    for folder in list(tmp_path.iterdir()):
        before = files(folder)
        with pytest.raises(UserError, match="holds other content"):
            export(finished, folder)
        assert files(folder) == before


def test_a_checkpoint_without_a_language_model_is_refused(tmp_path):
    SafeCheckpointIO().save_checkpoint({"global_step": 1}, tmp_path / "speech.ckpt")
    with pytest.raises(UserError, match="no language model"):
        export(tmp_path / "speech.ckpt", tmp_path / "out")


@pytest.mark.parametrize(("name", "private"), [("team/model", True), ("model", False)])
def test_pushing_uploads_the_model_and_each_milestone_as_its_revision(finished, tmp_path, hub, name, private):
    export(finished, tmp_path / "out", name, private)
    expected = {revision: files(finished / "milestones" / revision) for revision in MILESTONES}
    full_name = name if "/" in name else "me/model"
    assert hub.repositories == {full_name: expected | {"main": files(tmp_path / "out")}}
    assert hub.private == {full_name: private}


def test_a_broken_upload_mislabels_nothing_and_the_same_command_completes_it(finished, tmp_path, hub):
    hub.broken = {"chck_2M"}
    with pytest.raises(UserError, match="same command again"):
        export(finished, tmp_path / "out", "team/model")
    assert hub.repositories["team/model"]["chck_2M"] == {}
    hub.broken = set()
    (tmp_path / "out/README.md").write_text("An edited card.")
    export(finished, tmp_path / "out", "team/model")
    assert hub.repositories["team/model"]["chck_2M"] == files(finished / "milestones/chck_2M")
    assert hub.repositories["team/model"]["main"]["README.md"] == b"An edited card."


def test_an_upload_makes_a_private_repository_public_and_removes_an_earlier_models_lexicon(finished, tmp_path, hub):
    hub.repositories["team/model"], hub.private["team/model"] = {"main": {"morfessor.json": b"", "mine.md": b""}}, True
    export(finished, tmp_path / "out", "team/model", private=False)
    assert hub.private == {"team/model": False}
    assert hub.repositories["team/model"]["main"] == files(tmp_path / "out") | {"mine.md": b""}


def test_a_repository_with_another_runs_further_milestones_is_left_as_it_is(finished, tmp_path, hub):
    hub.repositories["team/model"] = {"main": {}, "chck_30M": {"config.json": b"theirs"}}
    with pytest.raises(UserError, match="chck_30M of another run"):
        export(finished, tmp_path / "out", "team/model")
    assert hub.repositories["team/model"] == {"main": {}, "chck_30M": {"config.json": b"theirs"}}


@pytest.mark.parametrize("given, written", [("null", "unknown"), ("mit", "mit")])
def test_the_card_has_a_license(finished, tmp_path, given, written):
    export(load_config("export", [f"checkpoint={finished}", f"output_dir={tmp_path / 'out'}", f"license={given}"]))
    assert ModelCard.load(tmp_path / "out/README.md").data.license == written


def test_a_wrong_token_or_name_gets_its_remedy(finished, tmp_path, hub, monkeypatch):
    with pytest.raises(UserError, match="owner/name"):
        export(finished, tmp_path / "out", "a/b/c")
    assert not (tmp_path / "out").exists()
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(UserError, match="hf auth login"):
        export(finished, tmp_path / "out", "team/model")


def test_a_dot_in_the_name_of_a_folder_with_code_draws_a_warning(finished, tmp_path, capsys):
    export(finished, tmp_path / "v1.0/plain")
    assert "dot" not in capsys.readouterr().err
    export(finished, tmp_path / "my-v1.0")
    assert "Name it my-v1_0" in capsys.readouterr().err


def test_the_output_folder_is_checked_before_the_checkpoint_is_read(tmp_path):
    (tmp_path / "damaged.ckpt").touch()
    for folder, cause in [(tmp_path / "damaged.ckpt/out", "is a file, not a folder"), (tmp_path, "other content")]:
        with pytest.raises(UserError, match=f"output_dir=.*{cause}"):
            export(tmp_path / "damaged.ckpt", folder)
