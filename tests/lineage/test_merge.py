import pytest
import torch
from transformers import AutoModelForCausalLM

from babylm import load_config
from babylm.errors import UserError
from babylm.hf.load import load_model
from babylm.hf.stages import words_seen
from babylm.lineage.pretrained import OtherModel
from babylm.merge import merge
from tests.commands import call
from tests.evaluation.support import byte_tokenizer, save, small_model

pytestmark = pytest.mark.slow


def merged(folder, *models, settings=()):
    return merge(load_config("merge", [f"models=[{','.join(map(str, models))}]", f"output_dir={folder}", *settings]))


def test_branches_merge_into_their_weighted_mean_which_has_seen_the_trunk_and_each_branch(
    lab, elders, tmp_path, capsys
):
    trunk = elders("clm")
    settings = (f"init_from={trunk.run_dir}", "model=rotary_tiny", "objective=clm")
    one, two = (lab.whole(tmp_path / str(n), *settings, f"seed={n}", f"model.dropout=0.{n}") for n in (1, 2))
    folder = merged(tmp_path / "mean", one.run_dir, two.run_dir, settings=["weights=[3,1]"])
    assert "not known to come from one" not in capsys.readouterr().err
    first, second = (load_model(run.run_dir / "model", "causal").state_dict() for run in (one, two))
    found = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True).state_dict()
    torch.testing.assert_close(found, {name: 0.75 * first[name] + 0.25 * second[name] for name in first})
    words = one.summary["words_seen"] + two.summary["words_seen"] - trunk.summary["words_seen"]
    assert f"| Words seen | {words:,} |" in (folder / "README.md").read_text()
    assert lab.module(tmp_path / "next", f"init_from={folder}", *settings[1:]).counters["words_seen"] == words


def test_milestones_of_one_run_count_its_words_once(elders, tmp_path, capsys):
    run = elders("gpt_bert")
    folder = merged(tmp_path / "mean", run.run_dir / "milestones/chck_1M", run.run_dir)
    assert words_seen(OtherModel("", str(folder)).history) == run.summary["words_seen"]
    assert "not known to come from one" not in capsys.readouterr().err


def test_independent_models_are_merged_with_a_warning_and_no_folder_is_overwritten(tmp_path):
    model = small_model("gpt2", "causal")
    save(tmp_path / "a", model)
    weight = model.lm_head.weight.detach().clone()
    model.lm_head.weight.data += 1
    save(tmp_path / "b", model)
    output = call("babylm.merge", "models=[a,b]", "output_dir=mean", cwd=tmp_path).succeeded().output
    assert "not known to come from one trained checkpoint" in output and "not counting a, b" in output
    torch.testing.assert_close(
        AutoModelForCausalLM.from_pretrained(tmp_path / "mean").lm_head.weight.data, weight + 0.5
    )
    call("babylm.merge", "models=[a,b]", "output_dir=mean", cwd=tmp_path).refused("output_dir=mean is not empty")


def test_models_that_do_not_fit_get_one_line_and_leave_nothing(tmp_path):
    first, other = save(tmp_path / "first", small_model("gpt2", "causal")), byte_tokenizer()
    other.add_tokens(["more"])
    for message, model, tokenizer in [
        (r"differ in shape, .* is \[1024, 16\] and \[99, 16\]", small_model("gpt2", "causal", n_positions=99), None),
        (
            "differ in their config, .* is gelu_new and relu",
            small_model("gpt2", "causal", activation_function="relu"),
            None,
        ),
        ("have other token ids", small_model("gpt2", "causal"), other),
    ]:
        with pytest.raises(UserError, match=message):
            merged(tmp_path / "mean", first, save(tmp_path / "second", model, tokenizer))
    with pytest.raises(UserError, match="there are 3 weights for 2 models"):
        merged(tmp_path / "mean", first, first, settings=["weights=[1,2,3]"])
    (weights := tmp_path / "second/model.safetensors").write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(UserError, match="cut off or damaged"):
        merged(tmp_path / "mean", first, weights.parent)
    assert not (tmp_path / "mean").exists()
