"""A recorded step against an eager one. On a CPU, a tape of operators stands in for the CUDA graph."""

import signal

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from babylm.models.rotary import Rotary
from babylm.objectives.clm import Clm
from babylm.training import pretraining
from tests.lab import column, options, read_last, read_metrics, without_speed

pytestmark = pytest.mark.slow

QUIET = ("validation.at_start=false", "validation.max_tokens=32", "trainer.compile=true")
ADAPTIVE = ("masking=amlm_soft", "masking.amlm_update_interval=3", "z_loss=1e-3")


class Tape(TorchDispatchMode):
    """Like a graph, it keeps operators with their tensors and numbers, and runs no Python of the step again."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(name in str(function) for name in ("_local_scalar", "nonzero", "masked_select", "unique")):
            raise RuntimeError(f"{function} would wait for the device")
        result = function(*args, **(kwargs or {}))
        if function.namespace == "aten":
            self.calls.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        with torch.autocast("cpu", enabled=False):
            for function, args, kwargs, result in self.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


class TapeRecorder:
    def __init__(self):
        self.tapes, self.replays = [], 0

    def rehearse(self, step, strict):
        return step()

    def record(self, step):
        with Tape() as tape:
            result = step()
        self.tapes.append(tape)

        def replay():
            self.replays += 1
            tape.replay()

        return replay, result

    def callback(self):
        return LambdaCallback(on_train_batch_start=lambda _, module, *__: self._start(module))

    def _start(self, module):
        if not hasattr(self, "module"):
            self.module = module
            module.record_steps(self)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The CPU's own dropout draws with numpy, and its attention is not the one that a GPU runs."""
    for module in ("fast_ops", "modeling_gpt_bert"):
        monkeypatch.setattr(f"babylm.models.{module}.eager_on_cpu", lambda tensor: False)
    with torch.compiler.set_stance("force_eager"):
        yield


def assert_same_run(one, other):
    assert without_speed(one) == without_speed(other)
    first, second = ({key: read_last(run)[key] for key in ("state_dict", "average")} for run in (one, other))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(
        *(read_last(run)["optimizer_states"][0]["state"] for run in (one, other)), atol=0, rtol=0
    )


CASES = [
    *((f"objective={objective}", "model=rotary_tiny") for objective in options("objective")),
    *((f"optimizer={optimizer}", "objective.mntp_ratio=1") for optimizer in options("optimizer")),
    ("model=rotary_tiny", "objective.mix=rows", "objective.mntp_ratio=2", "optimizer=normuon", "model.tied=true"),
    ("model=rotary_tiny", "data.micro_batch_size=3", "ema_decay=0.9", "+trainer.gradient_clip_algorithm=value"),
    ("model=rotary_tiny", "packing=sentence", "data.max_seq_len=32"),
    ("model=rotary_tiny", "packing=documents", "packing.line_starts=true", "packing.isolate=true"),
    ("model=rotary_tiny", "data.seq_len_schedule=[[8,0.5]]", "trainer.precision=bf16-mixed"),
]


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_replays_on_later_batches_give_the_eager_run_bit_for_bit(lab, tmp_path, as_on_a_gpu, case):
    settings, recorder = (
        [*QUIET, *ADAPTIVE, "model.dropout=0.1", "trainer.gradient_clip_val=0.1", *case],
        TapeRecorder(),
    )
    lab.fit(tmp_path / "eager", *settings)
    module, _ = lab.fit(tmp_path / "recorded", *settings, callbacks=[recorder.callback()])
    # Each tape is replayed once on trial.
    assert module.replays_steps and recorder.replays - len(recorder.tapes) == 8 and len(recorder.tapes) <= 2
    assert_same_run(tmp_path / "eager", tmp_path / "recorded")


def stop_after(steps):
    return LambdaCallback(
        on_train_batch_end=lambda trainer, *_: trainer.global_step == steps and signal.raise_signal(signal.SIGTERM)
    )


def test_a_recorded_run_resumes_exactly(lab, tmp_path, as_on_a_gpu):
    settings = [*QUIET, *ADAPTIVE, "model=rotary_tiny", "model.dropout=0.1", "optimizer=normuon"]
    lab.fit(tmp_path / "whole", *settings, callbacks=[TapeRecorder().callback()])
    with pytest.raises(KeyboardInterrupt):
        lab.fit(tmp_path / "broken", *settings, callbacks=[TapeRecorder().callback(), stop_after(4)])
    assert lab.fit(tmp_path / "broken", *settings, callbacks=[TapeRecorder().callback()])[0].replays_steps
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def _freeze(module):
    module.exported.pretrained.get_input_embeddings().requires_grad_(False)


def _decay_more(module):
    module.trainer.optimizers[0].param_groups[0]["weight_decay"] = 5.0


def _hook(module):
    module.exported.pretrained.model.network.blocks[0].feed_forward.register_forward_hook(lambda *seen: 3 * seen[2])


@pytest.mark.parametrize("change", [_freeze, _decay_more, _hook])
def test_what_a_callback_changes_in_the_middle_of_a_run_takes_effect(lab, tmp_path, as_on_a_gpu, change):
    callback = LambdaCallback(
        on_train_batch_end=lambda trainer, module, *_: trainer.global_step == 3 and change(module)
    )
    lab.fit(tmp_path / "eager", *QUIET, "model=rotary_tiny", callbacks=[callback])
    lab.fit(tmp_path / "recorded", *QUIET, "model=rotary_tiny", callbacks=[callback, TapeRecorder().callback()])
    assert_same_run(tmp_path / "eager", tmp_path / "recorded")


class Undeclared(Clm):
    pass


class Declared(Clm):
    recordable = True


class Heir(Declared):
    pass


class Counting(Clm):
    """Vouches for itself wrongly: its loss depends on a Python number that changes."""

    recordable, calls = True, 0

    def loss_terms(self, scored):
        self.calls += 1
        return {"scaled": self.calls * scored.cross_entropy}


class Waiting(Clm):
    recordable = True

    def loss_terms(self, scored):
        return {"scaled": scored.cross_entropy / float(scored.cross_entropy.detach().mean())}


class OwnRotary(Rotary):
    pass


def own(kind):
    return ["objective=clm", f"objective._target_={__name__}.{kind.__name__}"]


@pytest.mark.parametrize(
    "settings, callbacks, reason",
    [
        (own(Declared), [], None),
        (own(Undeclared), [], "Undeclared does not declare"),
        (own(Heir), [], "Heir does not declare"),
        (own(Counting), [], "a replay differs"),
        (own(Waiting), [], "would wait"),
        ([f"model._target_={__name__}.OwnRotary"], [], "OwnRotary does not declare"),
        ([], [LambdaCallback(on_after_backward=lambda *_: None)], "on_after_backward"),
        (["+trainer.detect_anomaly=true"], [], "detect_anomaly"),
    ],
)
def test_what_cannot_be_recorded_runs_eagerly_and_says_why_once(
    lab, tmp_path, as_on_a_gpu, capsys, monkeypatch, settings, callbacks, reason
):
    # This file is no part of an export.
    monkeypatch.setattr(pretraining, "require_faithful", lambda *_: None)
    module, rows = lab.fit(
        tmp_path, *QUIET, "model=rotary_tiny", *settings, callbacks=[*callbacks, TapeRecorder().callback()]
    )
    said = [line for line in capsys.readouterr().out.splitlines() if "not as a CUDA graph" in line]
    assert module.replays_steps == (reason is None) and len(column(rows, "train/loss")) == 7
    assert [reason in line for line in said] == [True] * (reason is not None)


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_a_compiled_run_follows_the_eager_one_and_resumes_exactly(lab, tmp_path, device):
    settings = ["experiment=speedrun", "data.seq_len_schedule=[]", "model.rank=8", f"trainer.accelerator={device}"]
    settings += [*QUIET, *ADAPTIVE, "trainer.precision=bf16-mixed", "model.width=32"]
    module, _ = lab.fit(tmp_path / "whole", *settings)
    assert module.compiler.works and module.replays_steps == (device == "cuda")
    with pytest.raises(KeyboardInterrupt):
        lab.fit(tmp_path / "broken", *settings, callbacks=[stop_after(4)])
    lab.fit(tmp_path / "broken", *settings)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    lab.fit(tmp_path / "eager", *settings, "trainer.compile=false")
    compiled, eager = (column(read_metrics(tmp_path / run), "train/loss") for run in ("whole", "eager"))
    assert compiled == pytest.approx(eager, abs=0.02)


def test_compiled_micro_batches_on_two_devices_give_the_losses_of_one_eager_pass(lab, tmp_path):
    settings = ["experiment=speedrun", "data.seq_len_schedule=[]", "model.rank=8", *QUIET, *ADAPTIVE]
    lab.fit(tmp_path / "one", *settings, "trainer.compile=false")
    two = lab.run(*settings, "trainer.devices=2", "data.micro_batch_size=2", f"run_dir={tmp_path / 'two'}").succeeded()
    assert "uncompiled" not in two.output
    found, expected = (column(read_metrics(tmp_path / run), "train/loss") for run in ("two", "one"))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["tiny", "rotary_tiny"])
def test_a_cuda_graph_draws_the_dropout_of_the_same_step_without_one(lab, tmp_path, monkeypatch, model):
    settings = [*QUIET, f"model={model}", "model.dropout=0.3", "objective=mntp", "trainer.accelerator=cuda"]
    module, recorded = lab.fit(tmp_path / "recorded", *settings)
    monkeypatch.setattr(pretraining, "obstacle", lambda *_: "of a test")
    other, eager = lab.fit(tmp_path / "eager", *settings)
    assert module.replays_steps and not other.replays_steps
    assert column(recorded, "train/loss") == pytest.approx(column(eager, "train/loss"), abs=2e-3)
