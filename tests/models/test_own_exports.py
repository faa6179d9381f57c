"""A user's own model is exported and scored as it was trained, or refused."""

import importlib
import json
import linecache
import subprocess
import sys
from types import ModuleType

import cloudpickle
import pytest
import torch

from babylm.errors import UserError
from babylm.evaluation.loading import load_scored_model, locate
from babylm.evaluation.scoring import evaluate
from babylm.export import export
from babylm.hf import user_code
from babylm.hf.load import load_model
from babylm.hf.save import blueprint, require_faithful, write_export
from babylm.training.checkpoint import SafeCheckpointIO
from tests.evaluation.support import flat_scores, load, write_pairs
from tests.models.helpers import exported, small_model, token_ids, with_hidden

pytestmark = pytest.mark.slow

LONG = "The children are walking at home, aren't they? The children are painting at home"
BIGRAM = """from torch import nn
{top}

class Mine(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.table = nn.Embedding(vocab_size, vocab_size)

    def forward(self, input_ids):
        return {result}
"""


def bigram(top="", result="self.table(input_ids)"):
    return BIGRAM.format(top=top, result=result)


def planned(prepared, option, backend="causal", **changes):
    model = small_model(option, backend == "causal", prepared.vocabulary, **changes)
    return model, blueprint(model, prepared.tokenizer_folder, backend)


def factor_of(folder, **options):
    """How many times its table an exported bigram model gives."""
    model, ids = load_model(folder, "causal", **options), token_ids()
    with torch.no_grad():
        return pytest.approx((model(ids).logits / model.model.network.table(ids)).median().item())


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a folder on the path, and returns the class Mine of the first."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)

    def write(**files):
        for name, text in files.items():
            (file := folder / f"{name.replace('DOT', '/')}.py").parent.mkdir(exist_ok=True)
            file.write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module(next(iter(files)).replace("DOT", ".")).Mine

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def notebook(monkeypatch):
    """Runs cells as IPython does: in a __main__ without a file, with their text in linecache."""
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    monkeypatch.setattr(linecache, "cache", dict(linecache.cache))

    def run(*cells):
        for cell in cells:
            name = f"<cell-{len(linecache.cache)}>"
            linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
            exec(compile(cell, name, "exec"), vars(main))
        return main

    return run


@pytest.mark.parametrize(
    ("option", "changes"),
    [
        *((name, {}) for name in ("lstm.Lstm", "networks.Transformer", "networks.Echo", "networks.Bigram")),
        *((f"variants.{name}", {}) for name in ("Sharp", "Late", "TokenShift")),
        ("variants.WarmGpt2", {"config": "gpt2"}),
    ],
    ids=str,
)
def test_training_and_the_scores_of_the_export_are_those_of_the_users_forward(tmp_path, prepared, option, changes):
    model, plan = planned(prepared, option, **changes)
    require_faithful(plan, model)
    write_export(tmp_path / "model", plan, model.pretrained.state_dict(), {}, model)
    loaded, pair = load_scored_model(locate(str(tmp_path / "model"))), (f"{LONG}.", f"{LONG}s.")
    expected = []
    for ids in (torch.tensor(loaded.tokenizer(text)["input_ids"]) for text in pair):
        logits, few = model.pretrained(input_ids=ids[None]).logits[0], torch.tensor([15, 3])
        torch.testing.assert_close(model(ids[None], None, True, few), logits[few], atol=1e-5, rtol=1e-5)
        expected.append(logits[:-1].log_softmax(1).gather(1, ids[1:, None]).sum().item())
    tasks = load(write_pairs(tmp_path / "pairs.jsonl", [pair]))
    assert flat_scores(evaluate(loaded.model, loaded.tokenizer, "causal", tasks)) == pytest.approx(expected, abs=1e-3)


def test_a_subclass_serves_both_attentions_unless_its_forward_is_its_own(tmp_path, prepared):
    model, ids = exported(tmp_path, prepared, "variants.Sharp", "mntp"), token_ids()
    stock = small_model("tiny", words=prepared.vocabulary)
    stock.load_state_dict(model.state_dict())
    for kind in ("causal", "masked"):
        found = load_model(tmp_path, kind)(ids).logits.flatten(0, 1)
        torch.testing.assert_close(found, 4 * stock(ids, None, kind == "causal", None), atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="LateLM cannot be exported as a masked model"):
        planned(prepared, "variants.Late", "mntp")


def test_a_loaded_network_has_its_ties_and_only_the_heads_that_it_gives(tmp_path, prepared):
    exported(tmp_path, prepared, "lstm.Lstm", "causal")
    network = load_model(tmp_path, "causal").model.network
    assert network.head.weight is network.embedding.weight
    assert (tmp_path / "lstm.py").read_text() == open(sys.modules["lstm"].__file__).read()  # noqa: SIM115
    with pytest.raises(UserError, match="backend=causal"):
        load_model(tmp_path, "masked")


def test_every_export_is_written_in_the_present_format(tmp_path, prepared):
    for option in ("tiny", "lstm.Lstm"):
        model, plan = planned(prepared, option)
        write_export(tmp_path, plan, model.pretrained.state_dict(), {})
        stored = json.loads((tmp_path / "config.json").read_text())["babylm_format_version"]
        assert plan["format_version"] == stored == 2 and json.loads(json.dumps(plan)) == plan


def patch_a_block(model):
    model.pretrained.model.layers[0].feed_forward.forward = lambda hidden: hidden


def swap_a_block(model):
    model.pretrained.head.dense = torch.nn.Identity()


def double_the_logits(model):
    class Doubled(type(model)):
        def forward(self, *args):
            return 2 * super().forward(*args)

    model.__class__ = Doubled


@pytest.mark.parametrize("change", [patch_a_block, swap_a_block, double_the_logits])
def test_a_change_that_an_export_would_lose_is_refused(prepared, change):
    model, plan = planned(prepared, "tiny")
    change(model)
    with pytest.raises(UserError, match="cannot be exported"):
        require_faithful(plan, model)


def test_an_override_of_forward_reaches_with_hidden_and_the_check_of_an_export(tmp_path, prepared):
    (model, plan), ids = planned(prepared, "tiny"), token_ids()
    before = with_hidden(model, ids, None, True, None)
    double_the_logits(model)
    torch.testing.assert_close(with_hidden(model, ids, None, True, None), (2 * before[0], before[1]))
    with pytest.raises(UserError, match="other logits"):
        write_export(tmp_path / "model", plan, model.pretrained.state_dict(), {}, model)
    assert not list(tmp_path.iterdir())


def test_a_head_that_looks_at_other_positions_is_refused(prepared):
    model, plan = planned(prepared, "variants.Summing")
    with pytest.raises(UserError, match="each position by itself"):
        require_faithful(plan, model)


def test_an_initial_zero_hides_no_difference(prepared):
    model, plan = planned(prepared, "networks.Unsaved")
    model.pretrained.model.network.share.data.zero_()
    with pytest.raises(UserError, match="Unsaved cannot be exported"):
        require_faithful(plan, model)


@pytest.mark.parametrize("option", ["tiny", "lstm.Lstm"])
def test_the_checks_leave_the_weights_the_mode_and_the_random_state(tmp_path, prepared, option):
    model, plan = planned(prepared, option)
    weights, state = model.pretrained.state_dict(), torch.get_rng_state()
    copies = {name: weight.clone() for name, weight in weights.items()}
    with torch.autocast("cpu", torch.bfloat16):
        require_faithful(plan, model.train())
        write_export(tmp_path, plan, weights, {}, model)
    after = model.pretrained.state_dict()
    torch.testing.assert_close(after, copies, rtol=0, atol=0)
    assert all(after[name].data_ptr() == weights[name].data_ptr() for name in weights)
    assert torch.equal(torch.get_rng_state(), state) and all(module.training for module in model.modules())


def test_a_package_is_carried_without_what_only_training_needs(tmp_path, prepared, project):
    top = "import lightning\nfrom . import sizes\nfrom .sizes import (\n    TWO,\n)\nLOGGER = lightning.Callback()"
    files = {"labDOTnet": bigram(top, "sizes.THREE * TWO * self.table(input_ids)"), "labDOT__init__": ""}
    exported(tmp_path / "model", prepared, project(**files, labDOTsizes="TWO, THREE = 2, 3\n"), "causal")
    assert factor_of(tmp_path / "model") == 6 and "lightning" not in (tmp_path / "model/lab_net.py").read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"mine": bigram("from babylm.seeds import derive_seed", "self.table(input_ids) + 0 * id(derive_seed)")},
            "babylm.seeds",
        ),
        ({"mine": bigram("import other"), "other": "def later():\n    from mine import Mine\n"}, "import each other"),
    ],
)
def test_code_that_cannot_be_carried_is_refused(prepared, project, files, message):
    with pytest.raises(UserError, match=message):
        planned(prepared, project(**files))


def test_carried_code_runs_only_if_it_is_the_users_or_trusted(tmp_path, prepared, project):
    model, plan = planned(prepared, project(mine=bigram()))
    folder, checkpoint, trace = tmp_path / "model", tmp_path / "last.ckpt", tmp_path / "ran"
    write_export(folder, plan, model.pretrained.state_dict(), {})
    assert factor_of(folder) == 1

    plan["code"]["files"]["mine"] = bigram(f"open({str(trace)!r}, 'w').close()", "3 * self.table(input_ids)")
    (folder / "mine.py").write_text(plan["code"]["files"]["mine"])
    parts = {"blueprint": plan, "weights": model.pretrained.state_dict(), "facts": {}}
    SafeCheckpointIO().save_checkpoint({"global_step": 1, "export": parts}, checkpoint)
    for use in (lambda: load_scored_model(locate(str(folder))), lambda: export(checkpoint, tmp_path / "out")):
        with pytest.raises(UserError, match=r"mine\.py.*trust_remote_code=true"):
            use()
    # Nor does the export vouch for itself when its folder is on the path.
    del sys.modules["mine"]
    sys.path.insert(0, str(folder))
    with pytest.raises(UserError, match="trust_remote_code=true"):
        load_model(folder, "causal")
    assert not trace.exists()
    assert factor_of(export(checkpoint, tmp_path / "out", trust_remote_code=True), trust_remote_code=True) == 3
    assert load_scored_model(locate(str(folder)), trust_remote_code=True) and trace.exists()


def test_a_notebooks_class_takes_along_what_its_names_stand_for_now(tmp_path, prepared, notebook):
    main = notebook(
        "import torch.nn.functional as F\nfrom torch import ones\nSCALE = 7\ninput_ids = object()",
        "def scaled(x):\n    return x",
        bigram(result="scaled(self.table(input_ids))"),
        "SCALE = {'by': (2.0, F.relu)}",
        "def scaled(x):\n    return x * SCALE['by'][0] * SCALE['by'][1](ones(()))",
        "class Child(Mine):\n    pass",
    )
    exported(tmp_path, prepared, main.Child, "causal")
    assert factor_of(tmp_path) == 2
    notebook("SCALE = {'by': [5.0, F.relu], 'device': object()}")
    with pytest.raises(UserError, match="global SCALE"):
        planned(prepared, main.Child)
    with pytest.raises(UserError, match="trust_remote_code"):
        load_model(tmp_path, "causal")


def test_a_script_is_not_run_again(tmp_path, prepared, notebook):
    script = tmp_path / "script.py"
    top = f"import babylm\nFACTOR = open({str(tmp_path / 'runs')!r}, 'a', buffering=1).write('once\\n')"
    script.write_text(bigram(top, "FACTOR * self.table(input_ids)"))
    main = notebook(f"__file__ = {str(script)!r}\nexec(compile(open(__file__).read(), __file__, 'exec'))")
    exported(tmp_path / "model", prepared, main.Mine, "causal")
    assert factor_of(tmp_path / "model") == 5 and (tmp_path / "runs").read_text() == "once\n"
    assert "babylm" not in (tmp_path / "model/own_main.py").read_text()


def test_a_notebooks_source_travels_with_its_class(prepared, notebook):
    main = notebook(bigram())
    code = planned(prepared, main.Mine)[1]["code"]
    program = (
        f"import json, pickle, sys; from {user_code.__name__} import collect; "
        "print(json.dumps(collect(*pickle.load(sys.stdin.buffer))))"
    )
    sent = cloudpickle.dumps((code["recipe"], [main.Mine]))
    found = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True, check=True).stdout
    assert json.loads(found) == code["files"]
