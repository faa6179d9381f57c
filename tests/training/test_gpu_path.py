"""What a CPU can prove of the way that a GPU takes."""

import os
import re
import shutil
import threading

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from babylm.hf import milestones
from babylm.models import layerwise
from babylm.training import compiling
from babylm.training.optimizers import muon, normuon
from benchmarks import gpu_check
from tests.lab import read_summary

QUIET = ("validation.at_start=false", "validation.max_tokens=32")


@pytest.mark.parametrize(
    "model, expected",
    # Rotary has two kinds of block, and a graph for each kind of attention: more than Dynamo's usual limit. The head
    # adds one for causal steps and one for masked ones, whose rooms are the same for all row lengths.
    [("tiny", [2, 3, 3, 3] + [4] * 4 + [5] * 4), ("rotary_tiny", [3, 6, 6, 6, 8, 10, 10, 10, 12, 14, 14, 14])],
)
@pytest.mark.slow
def test_equal_blocks_share_one_unbroken_graph_for_each_shape_whatever_the_mask_rate(lab, tmp_path, model, expected):
    graphs, seen = [], []
    settings = [f"model={model}", "model.layers=4", "objective.mntp_ratio=1", "trainer.compile=true", *QUIET]
    settings += ["data.seq_len_schedule=[[4,0.33],[8,0.66]]", "trainer.max_steps=12", "data.batch_size=64"]
    count = LambdaCallback(on_train_batch_end=lambda *_: seen.append(len(graphs)))
    counters.clear()
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph.forward):
        lab.fit(tmp_path, *settings, callbacks=[count])
    assert seen == expected and not counters["graph_break"]


def test_gpt_bert_layer_by_layer_has_the_states_and_gradients_of_the_whole(lab, tmp_path):
    body = lab.module(tmp_path, "model.layers=3", "model.dropout=0").model.pretrained.model.double()
    for weight in body.parameters():
        nn.init.normal_(weight, std=0.3)
    ids, causal = torch.randint(400, (2, 6)), torch.tensor([True, False])
    mask, direction = torch.arange(6) < torch.tensor([[6], [4]]), torch.randn(2, 6, 16)
    whole, layered = (
        (states, torch.autograd.grad((states * direction).sum(), list(body.parameters())))
        for states in (body(ids, mask, causal=causal)[0], layerwise.encode(body, layerwise.layer, ids, mask, causal))
    )
    torch.testing.assert_close(layered, whole)


class Watch(TorchFunctionMode, lightning.Callback):
    """Notes each step's reads of what stems from the batch or the weights, which a GPU would hold."""

    READS = frozenset(
        "item tolist numpy cpu nonzero masked_select unique equal __bool__ __int__ __float__ __index__".split()  # noqa: SIM905
    )

    def __init__(self):
        super().__init__()
        self.reads, self.attention, self.attended_rows = [], [], []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, result = function.__name__, function(*args, **(kwargs or {}))
        if name == "scaled_dot_product_attention":
            self.attention.append(kwargs)
            self.attended_rows.append(len(args[0]))
        if any(isinstance(x, nn.Parameter) or hasattr(x, "on_device") for x in tree_leaves((args, kwargs))):
            by_mask = name == "__getitem__" and any(getattr(x, "dtype", 0) == torch.bool for x in tree_leaves(args[1]))
            self.reads[-1] += [name] * (name in self.READS or by_mask)
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    tensor.on_device = True
        return result

    def on_train_batch_start(self, trainer, module, batch, *_):
        batch.tokens.on_device = True
        self.reads.append([])
        if len(self.reads) == 1:
            self.__enter__()

    def on_validation_start(self, *_):
        self.__exit__(None, None, None)


@pytest.mark.parametrize("recipe", ["strict_small", "speedrun"])
def test_an_unlogged_step_waits_for_the_device_once_and_rotary_needs_no_mask(lab, tmp_path, monkeypatch, recipe):
    monkeypatch.setattr("babylm.models.fast_ops.writes_attention_out", lambda tensor: False)
    watch, settings = Watch(), [f"experiment={recipe}", "data.seq_len_schedule=[]", "trainer.max_steps=5", *QUIET]
    with torch.compiler.set_stance("force_eager"):
        lab.fit(tmp_path, *settings, "trainer.log_every_n_steps=3", "trainer.compile=true", callbacks=[watch])
    # That one read tells whether the targets fit their room.
    assert [watch.reads[step] for step in (0, 1, 3)] == [["tolist"]] * 3 and "__float__" in watch.reads[2]
    if recipe == "speedrun":
        assert {(call["attn_mask"], call["is_causal"]) for call in watch.attention} == {(None, True), (None, False)}
        assert sum(watch.attended_rows) == 5 * 8  # each row of each step once, in the one layer


@pytest.mark.parametrize(
    "settings, compiler, compiles",
    [
        (["model=rotary_tiny", "trainer.max_steps=100000000"], "sh", True),
        (["model=rotary_tiny", "trainer.max_steps=100000000"], "no-such-compiler", False),
        (["model=rotary_tiny", "trainer.max_steps=100000000", "trainer.compile=false"], "sh", False),
        (["model=rotary_tiny", "trainer.max_steps=1000"], "sh", False),
        (["model=tiny", "trainer.max_steps=100000000"], "sh", False),
    ],
)
def test_a_cpu_compiles_a_long_run_of_rotary_if_it_can(lab, tmp_path, monkeypatch, settings, compiler, compiles):
    monkeypatch.setenv("CXX", compiler)
    assert lab.module(tmp_path, *settings).compiler.works == compiles


def test_the_compilers_cache_follows_cache_dir_unless_the_user_has_placed_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", default_cache_dir())
    for job in "ab":
        compiling.Compiler().start(nn.Identity(), tmp_path / job, True)
        assert cache_dir() == str(tmp_path / job / "compiled")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "mine")
    compiling.Compiler().start(nn.Identity(), tmp_path, True)
    assert cache_dir() == str(tmp_path / "mine")


@pytest.mark.parametrize("source, recipe", [(muon, muon.Muon), (normuon, normuon.NorMuon)])
def test_matrices_of_one_shape_are_orthogonalised_together(monkeypatch, source, recipe):
    shapes, original = [], muon.orthogonalise
    monkeypatch.setattr(source, "orthogonalise", lambda x, *rest: shapes.append(x.shape) or original(x, *rest))
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3)), nn.Linear(8, 4))
    model(torch.ones(8)).sum().backward()
    recipe(lr=0.02, weight_decay=0.1, betas=(0.9, 0.98), eps=1e-8).build(model).step()
    assert shapes == [(3, 8, 8), (1, 4, 8)]


@pytest.mark.parametrize("model", ["rotary_tiny", "gpt2"])
def test_a_milestone_from_the_background_is_the_export_of_that_moment(lab, tmp_path, monkeypatch, model):
    module = lab.module(tmp_path / "run", f"model={model}", "objective=clm")
    live, writer, go, save = module.exported, milestones.MilestoneWriter(), threading.Event(), milestones.save_file
    monkeypatch.setattr(milestones, "save_file", lambda *given: go.wait(10) and save(*given))
    writer.write(tmp_path / "first", module.blueprint, live, module.facts())
    next(live.parameters()).data.add_(0.1)
    facts = module.facts() | {"words_seen": 12345}
    milestones.write_export(tmp_path / "whole", module.blueprint, live.pretrained.state_dict(), facts, live)
    writer.write(tmp_path / "later", module.blueprint, live, facts)
    next(live.parameters()).data.zero_()
    assert not (tmp_path / "later").exists()
    go.set()
    writer.wait()
    later, whole = (
        {file.name: (file.read_bytes(), file.stat().st_mode) for file in (tmp_path / name).iterdir()}
        for name in ("later", "whole")
    )
    assert later == whole


def test_no_checkpoint_passes_a_milestone_that_could_not_be_written(lab, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr("babylm.training.callbacks.exporting._MILLION", 200)
    settings = ["checkpoint.every_steps=1", "trainer.max_steps=30", "budget.max_words_seen=600", *QUIET]
    with monkeypatch.context() as patch:
        patch.setattr(milestones, "save_file", full_disk)
        with pytest.raises(Exception, match="the disk is full"):
            lab.fit(tmp_path, *settings)
    assert [path.name for path in (tmp_path / "milestones").iterdir()] == ["chck_1M"]
    lab.fit(tmp_path, *settings)
    assert sorted(path.name for path in (tmp_path / "milestones").iterdir()) == ["chck_1M", "chck_2M", "chck_3M"]


def test_the_gpu_check_trains_to_the_end_and_prints_each_stage_and_blimp(lab, tmp_path):
    shutil.copytree(lab.pairs, tmp_path / "tasks/blimp_fast")
    small = [setting for setting in lab.settings(*QUIET) if not setting.startswith("data.train")]
    small += ["trainer.max_steps=12", "data.seq_len_schedule=[[8,0.5]]"]
    text = "\n".join(gpu_check.measure(str(lab.train), str(tmp_path / "tasks"), tmp_path, small))
    *stages, (_, total) = re.findall(r"  (.*): ([\d.]+) s", text)
    assert "12 steps" in text and "WITHOUT CUDA graphs" in text and (tmp_path / "cache").is_dir()
    assert re.findall(r"rows of (\d+): .* tokens/s", text) == ["8", "16"] and len(stages) == 6
    assert sum(float(seconds) for _, seconds in stages) == pytest.approx(float(total), abs=0.4)
    assert text.endswith(f"BLiMP: {read_summary(tmp_path / 'run')['eval/blimp']:.2f}")


@pytest.mark.parametrize("arguments, words", [(["corpus", "tasks"], "no GPU"), ([], "CORPUS=")])
def test_the_gpu_check_says_what_it_lacks(monkeypatch, arguments, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=words):
        gpu_check.main(arguments)
