import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import LambdaCallback
from safetensors.torch import load_file
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from babylm import load_config
from babylm.models.gpt_bert import GptBert
from babylm.objectives.base import NO_TARGET, Examples, Scoring, shift_left
from babylm.report import report
from babylm.tokenization.folder import whole_vocabulary
from babylm.train import train
from tests import commands
from tests.lab import column, read_last, read_metrics, read_summary, two_ranks, without_speed
from tests.training.test_wandb import logged

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
WITH_EXAMPLES = ("--config-dir", EXAMPLES / "conf")


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))


def lstm_settings(lab, *more):
    general = [setting for setting in lab.settings(*more) if not setting.startswith("model.")]
    return [*general, "model=lstm", "model.width=16", "model.dropout=0", "objective=recall", f"eval_data={lab.pairs}"]


def test_the_guide_shows_the_examples_as_they_are():
    shown = re.findall(r"```\w+\n# examples/(\S+)\n(.*?)```", (EXAMPLES.parent / "docs/extending.md").read_text(), re.S)
    assert len(shown) >= 4 and all(text in (EXAMPLES / name).read_text() for name, text in shown)
    assert len((EXAMPLES / "lstm.py").read_text().splitlines()) <= 50


def test_the_masker_keeps_the_rate_and_changes_the_run(lab, tmp_path):
    for tilt in "03":
        settings = lab.settings("objective=mlm", "data.batch_size=128", "masking=late", f"masking.tilt={tilt}")
        commands.call("babylm.train", *WITH_EXAMPLES, *settings, f"run_dir={tilt}", cwd=tmp_path).succeeded()
    rows = read_metrics(tmp_path / "3")
    assert yaml.safe_load((tmp_path / "3/config.yaml").read_text())["choices"]["masking"] == "late"
    assert column(rows, "mask/realised") == pytest.approx(column(rows, "mask/target"), abs=0.04)
    assert column(read_metrics(tmp_path / "0"), "train/loss") != column(rows, "train/loss")


def test_the_lstm_with_the_loss_is_trained_resumed_run_on_two_ranks_scored_and_exported(lab, tmp_path, monkeypatch):
    def run(name, *more, **objects):
        settings = lstm_settings(lab, f"run_dir={tmp_path / name}", *more)
        return train(load_config("train", settings, EXAMPLES / "conf"), **objects)

    at_start = {}
    keep = LambdaCallback(on_fit_start=lambda _, module: at_start.update(reader=module.objective.reader.weight.clone()))
    summary, rows = run("whole", callbacks=[keep]).summary, read_metrics(tmp_path / "whole")
    assert summary["valid/bits_per_byte"] < rows[0]["valid/bits_per_byte"] and "eval/pairs" in summary
    assert summary["train/loss"] == pytest.approx(summary["train/cross_entropy"] + summary["train/recall"])
    (reader,) = [weight for name, weight in read_last(tmp_path / "whole")["state_dict"].items() if "reader.w" in name]
    assert not torch.equal(reader, at_start["reader"])
    assert not any("reader" in name for name in load_file(tmp_path / "whole/model/model.safetensors"))
    assert any(file.read_text() == (EXAMPLES / "lstm.py").read_text() for file in tmp_path.glob("whole/model/*.py"))

    assert not run("resumed", "+trainer.max_time=00:00:00:00").finished and run("resumed").finished
    assert without_speed(tmp_path / "resumed") == without_speed(tmp_path / "whole")

    settings = lstm_settings(lab, f"run_dir={tmp_path / 'two'}")
    monkeypatch.setattr(lab, "settings", lambda *_: [*map(str, WITH_EXAMPLES), *settings])
    for rank in two_ranks(lab, "srun"):
        rank.succeeded()
    assert without_speed(tmp_path / "two") == [
        pytest.approx(row, abs=1e-4) for row in without_speed(tmp_path / "whole")
    ]


def test_the_examples_pass_the_check_which_leaves_no_run(lab, tmp_path):
    settings = lstm_settings(lab, "check=true", "run_dir=run", "data.train=never_read.txt")
    result = commands.call("babylm.train", *WITH_EXAMPLES, *settings, cwd=tmp_path).succeeded()
    assert result.stdout.count("passed") >= 6 and not list(tmp_path.iterdir())


SHARP = """
from babylm.models.gpt_bert import GptBert
from babylm.models.modeling_gpt_bert import GptBertForCausalLM

class SharpLM(GptBertForCausalLM):
    def predict(self, hidden):
        return 4 * super().predict(hidden)

class Sharp(GptBert):
    def build(self, *args, **kwargs):
        model = super().build(*args, **kwargs)
        model.pretrained = SharpLM(model.pretrained.config)
        return model
"""


def test_a_subclass_with_another_forward_pass_is_scored_as_it_was_trained(lab, tmp_path, monkeypatch):
    (tmp_path / "sharper.py").write_text(SHARP)
    monkeypatch.syspath_prepend(tmp_path)
    modules, run = [], tmp_path / "run"
    keep = LambdaCallback(on_fit_end=lambda _, module: modules.append(module))
    lab.whole(run, "objective=clm", "model._target_=sharper.Sharp", f"eval_data={lab.pairs}", callbacks=[keep])
    commands.call(
        "babylm.evaluate", "model_path=run", f"eval_data={lab.pairs}", "output_dir=again", cwd=tmp_path
    ).succeeded()

    data = modules[0].data
    stock = GptBert(1, 16, 2, 32).build(data.prepared.vocabulary, 16, attention=frozenset({"causal"})).eval()
    stock.load_state_dict(modules[0].model.state_dict())
    sentence = json.loads((lab.pairs / "some.jsonl").read_text().splitlines()[0])["sentence_good"]
    ids = torch.tensor([data.loaded_tokenizer(sentence)["input_ids"]])
    true = (4 * stock(ids, None, True, None)).log_softmax(1)[:-1].gather(1, ids[0, 1:, None]).sum().item()
    for folder in (run / "evaluation", tmp_path / "again"):
        first = json.loads((folder / "items.jsonl").read_text().splitlines()[0])
        assert first["log_probs"][0] == pytest.approx(true, abs=1e-3)


def rates_and_figures(folder):
    runs = [path.parent for path in folder.glob("*/summary.json")]
    rates = [yaml.safe_load((run / "config.yaml").read_text())["optimizer"]["lr"] for run in runs]
    return {rate: read_summary(run)["valid/bits_per_byte"] for rate, run in zip(rates, runs, strict=True)}


def test_the_search_finds_the_best_rate_that_it_tried_and_the_report_takes_its_folder(lab, tmp_path):
    settings = lab.settings("experiment=lr_search", "hydra.sweeper.n_trials=3", "run_dir=search")
    result = commands.call("babylm.train", *WITH_EXAMPLES, *settings, cwd=tmp_path).succeeded()
    tried = rates_and_figures(tmp_path / "search")
    best = min(tried, key=tried.get)
    found = yaml.safe_load((tmp_path / "search/optimization_results.yaml").read_text())
    assert len(tried) == 3 and (found["best_params"], found["best_value"]) == ({"optimizer.lr": best}, tried[best])
    assert f"Best: optimizer.lr={best}" in result.stdout
    comparison = report(load_config("report", [f"runs={tmp_path / 'search'}"]))
    assert [setting.label for setting in comparison.settings] == [f"optimizer.lr={rate}" for rate in sorted(tried)]


def test_the_command_lines_of_a_wandb_agent_log_its_metric_under_its_ids_in_one_folder(lab, tmp_path):
    sweep = yaml.safe_load((EXAMPLES / "wandb_sweep.yaml").read_text())
    (key,), metric = sweep["parameters"], sweep["metric"]["name"]
    for run_id, rate in [("first", 1e-05), ("second", 0.02)]:
        macros = create_sweep_command_args({"args": {key: {"value": rate}}}) | {"program": [sweep["program"]]}
        module, *arguments = [
            word for part in sweep["command"][3:] for word in macros.get(part[2:-1], shlex.split(part))
        ]
        agent = {"WANDB_SWEEP_ID": "abc", "WANDB_RUN_ID": run_id, "WANDB_PROJECT": "thesis"}
        commands.run(module, *lab.settings("logger=wandb", *arguments), cwd=tmp_path, env=agent).succeeded()
        (found,) = logged(tmp_path / "multirun/abc" / run_id)
        assert (found.run.run_id, found.run.sweep_id, found.run.project) == (run_id, "abc", "thesis")
        assert column(found.history, metric)[-1] == rates_and_figures(tmp_path / "multirun/abc")[rate]
    assert len(report(load_config("report", [f"runs={tmp_path / 'multirun/abc'}"])).settings) == 2


IDEAS = {
    "diffusion": ["objective=diffusion", "masking=frequency", "model=rotary_tiny"],
    "n_hot": ["objective=clm", "model=n_hot"],
    "next_latent": ["objective=next_latent", "objective.inner=8", "model=rotary_tiny"],
}
WITHOUT_BABYLM = """
import sys, torch, transformers
sys.modules["babylm"] = None
model = getattr(transformers, sys.argv[2]).from_pretrained(sys.argv[1], trust_remote_code=True)
torch.save(model(torch.arange(300, 316)[None]).logits[0], "logits.pt")
"""


@pytest.mark.parametrize("idea", IDEAS)
def test_an_idea_passes_the_check(lab, tmp_path, idea):
    settings = lab.settings(*IDEAS[idea], "check=true")
    commands.call("babylm.train", *WITH_EXAMPLES, *settings, cwd=tmp_path).succeeded()


@pytest.mark.parametrize("idea", IDEAS)
def test_an_idea_resumes_exactly_runs_on_two_ranks_and_loads_without_babylm(lab, tmp_path, monkeypatch, idea):
    def run(name, *more, **objects):
        return lab.whole(tmp_path / name, *IDEAS[idea], *more, config_dir=EXAMPLES / "conf", **objects)

    live, is_causal = [], idea != "diffusion"
    run("whole", callbacks=[LambdaCallback(on_fit_end=lambda _, module: live.append(module.exported))])
    assert not run("resumed", "+trainer.max_time=00:00:00:00").finished and run("resumed").finished
    assert without_speed(tmp_path / "resumed") == (rows := without_speed(tmp_path / "whole"))

    settings = lab.settings(*IDEAS[idea], f"run_dir={tmp_path / 'two'}")
    monkeypatch.setattr(lab, "settings", lambda *_: [*map(str, WITH_EXAMPLES), *settings])
    for rank in two_ranks(lab, "srun"):
        rank.succeeded()
    assert without_speed(tmp_path / "two") == [pytest.approx(row, rel=1e-4, abs=1e-4) for row in rows]

    (elsewhere := tmp_path / "elsewhere").mkdir()
    arguments = [tmp_path / "whole/model", "AutoModelForCausalLM" if is_causal else "AutoModelForMaskedLM"]
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_BABYLM, *arguments], cwd=elsewhere, check=True)
    wanted = live[0].eval()(torch.arange(300, 316)[None], None, is_causal, None)
    assert torch.allclose(torch.load(elsewhere / "logits.pt"), wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["n_hot", "next_latent"])
def test_an_idea_is_short_and_imports_documented_names(name):
    text, guide = (EXAMPLES / f"{name}.py").read_text(), (EXAMPLES.parent / "docs/extending.md").read_text()
    assert len(text.splitlines()) <= 50
    imported = re.findall(r"from (babylm\S+) import (\w+)", text)
    assert imported and all(f"{module}.{name}" in guide for module, name in imported)


def test_the_n_hot_sum_is_the_dense_product(lab):
    from n_hot import NHotEmbedding

    vocabulary = whole_vocabulary(lab.data().prepared.tokenizer_folder)
    table, pieces, special = (
        NHotEmbedding(vocabulary, torch.nn.Parameter(torch.randn(400, 8))),
        vocabulary.pieces,
        vocabulary.special_ids,
    )
    table.parts.weight.data.normal_()
    dense = torch.tensor(
        [
            [i == j or (i not in special and j not in special and pieces[j] in pieces[i]) for j in range(400)]
            for i in range(400)
        ]
    )
    assert dense.sum() > 800
    assert torch.allclose(table(torch.arange(400)), table.weight + dense.float() @ table.parts.weight, atol=1e-5)


def test_the_latent_loss_is_the_published_formula_and_at_weight_zero_changes_nothing(lab, tmp_path):
    def run(name, *settings, **objects):
        lab.whole(tmp_path / name, *settings, config_dir=EXAMPLES / "conf", **objects)
        return column(read_metrics(tmp_path / name), "train/loss")

    modules, plain = [], run("plain", "objective=clm", "model=rotary_tiny")
    assert run("zero", *IDEAS["next_latent"], "objective.weight=0") == pytest.approx(plain, abs=1e-4)
    run("two", *IDEAS["next_latent"], callbacks=[LambdaCallback(on_fit_end=lambda _, module: modules.append(module))])
    objective, model, ids = modules[0].objective, modules[0].model, torch.arange(300, 316).view(2, 8)
    examples = Examples(ids, None, True, shift_left(ids, 1, NO_TARGET))
    found = objective.loss(model, examples, Scoring()).terms["next_latent"]

    embedded, *_, states = model.pretrained(ids, output_hidden_states=True).hidden_states
    joined = torch.cat([states[:, :-1], embedded[:, 1:].detach()], dim=2)
    gaps = (objective.norm(states[:, :-1] + objective.predictor(joined)) - states[:, 1:].detach()).abs()
    wanted = 2 * torch.where(gaps < 1, gaps.square() / 2, gaps - 0.5).sum()
    table = model.pretrained.get_input_embeddings().weight
    gradients = [torch.autograd.grad(loss, table)[0] for loss in (found, wanted)]
    assert found.item() == pytest.approx(wanted.item(), rel=1e-4) and torch.allclose(*gradients, atol=1e-3)
    # A row's last token is only ever a target.
    assert gradients[0][306].any() and not gradients[0][307].any()


@pytest.mark.parametrize("idea", IDEAS)
def test_an_idea_gives_the_same_losses_compiled(lab, tmp_path, capsys, idea):
    for name in ("false", "true"):
        lab.whole(tmp_path / name, *IDEAS[idea], f"trainer.compile={name}", config_dir=EXAMPLES / "conf")
    eager, compiled = (column(read_metrics(tmp_path / name), "train/loss") for name in ("false", "true"))
    assert compiled == pytest.approx(eager, rel=1e-3) and "compil" not in capsys.readouterr().err
