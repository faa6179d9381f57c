"""What the user types takes effect, and what they did not type does not stop them."""

import pytest

from babylm import load_config
from babylm.errors import UserError
from babylm.files import read_yaml
from babylm.prepare import prepare
from tests.commands import call
from tests.lab import options


@pytest.fixture(scope="module")
def parent(lab, tmp_path_factory):
    return lab.whole(tmp_path_factory.mktemp("parent"), "model=rotary_tiny", "trainer.max_steps=1").run_dir


def without(settings, *starts):
    return [setting for setting in settings if not setting.startswith(starts)]


def stage(lab, parent, folder, *settings):
    usual = without(lab.settings("trainer.max_steps=1"), "model.", "tokenizer")
    return call("babylm.train", *usual, f"init_from={parent}", "run_dir=run", *settings, cwd=folder)


def test_a_dropout_that_equals_the_default_reaches_a_stage(lab, parent, tmp_path):
    stage(lab, parent, tmp_path, "model.dropout=0.1").succeeded()
    assert read_yaml(tmp_path / "run/config.yaml")["model"] == read_yaml(parent / "config.yaml")["model"] | {
        "dropout": 0.1
    }


@pytest.mark.parametrize("setting", ["model=tiny", "model.layers=4"])
def test_a_default_that_is_asked_for_does_not_yield_to_the_parents(lab, parent, tmp_path, setting):
    stage(lab, parent, tmp_path, setting).refused("does not fit this model")


@pytest.mark.parametrize(
    "recipe, choices, dropped",
    [
        ("cpu_speedrun", ["model=gpt2"], "model.qk_norm"),
        ("laptop", ["packing=sentence", "optimizer=adamw"], "data.seq_len_schedule"),
        ("laptop", ["curriculum=length"], "packing.shuffle"),
        ("speedrun", ["objective=clm", "ema_decay=0.9"], "objective.mntp_ratio"),
    ],
)
def test_another_option_drops_the_recipes_keys_that_it_lacks_and_says_so(lab, tmp_path, recipe, choices, dropped):
    schedule = [] if "packing=sentence" in choices else ["data.seq_len_schedule=null"]
    rows = ["data.max_seq_len=128", "data.batch_size=2", "trainer.max_steps=1", "trainer.precision=32"]
    result = lab.call(f"experiment={recipe}", *choices, *schedule, *rows, f"run_dir={tmp_path}").succeeded()
    assert f"Leaving out {dropped}=" in result.stdout


def test_a_key_that_the_user_typed_is_still_refused(lab, tmp_path):
    lab.call("experiment=cpu_speedrun", "model=gpt2", "model.qk_norm=true", f"run_dir={tmp_path}").refused(
        "model.qk_norm"
    )


@pytest.mark.parametrize("recipe", [name for name in options("experiment") if name != "multilingual"])
def test_prepare_fills_the_cache_that_a_recipe_trains_from(lab, parent, recipe):
    own = [f"experiment={recipe}", "tokenizer=pretrained", f"tokenizer.path={parent / 'model'}"]
    given = [s for s in lab.settings() if s.startswith(("data.train", "data.valid", "cache_dir"))]
    prepared = prepare(load_config("prepare", [*given, *own]))
    assert prepared.train.folder == lab.data().prepared.train.folder


def test_prepare_refuses_what_does_not_shape_the_data(lab):
    with pytest.raises(UserError, match="model does not shape the data"):
        prepare(load_config("prepare", ["model=gpt2", f"cache_dir={lab.cache}"]))


@pytest.mark.parametrize("key, more", [("distill.teachers", []), ("curriculum.model_path", ["curriculum=model"])])
def test_a_check_does_not_pass_with_a_model_that_does_not_exist(lab, key, more):
    lab.call("check=true", *more, f"{key}=/no/such/place").refused(key, "does not exist")


def test_help_explains_each_key_with_its_comment(tmp_path):
    shown = call("babylm.train", "--help", "masking=amlm", cwd=tmp_path).succeeded().stdout.splitlines()
    assert "  alpha: 0.5  # the weight of the objective's own loss; the teachers' has the rest" in shown
    assert "  amlm_lambda: 0.2  # 0 is standard masking, 1 follows the model alone" in shown
