import pytest
import torch
from tokenizers import Tokenizer
from torch.nn import functional
from transformers import PreTrainedTokenizerFast

from babylm import load_config
from babylm.data.curriculum import Units
from babylm.errors import UserError
from babylm.evaluation.submission.rules import breaches
from babylm.hf.load import load_model
from babylm.lineage.difficulty import ModelLoss
from babylm.train import train
from tests.evaluation.support import byte_tokenizer, save, small_model
from tests.lab import column, read_last, read_metrics

pytestmark = pytest.mark.slow

STILL = ("model.dropout=0", "trainer.max_steps=2")


@pytest.mark.parametrize("more", [(), ("objective.mix=rows", "packing=documents", "packing.isolate=true")])
def test_a_teacher_equal_to_the_student_gives_a_kl_of_zero_and_counts_once(lab, elders, tmp_path, more):
    run = elders("gpt_bert").run_dir
    module, rows = lab.fit(
        tmp_path, f"init_from={run}", f"distill.teachers={run}", "objective.mntp_ratio=1", *STILL, *more
    )
    assert rows[0]["train/teacher_kl"] == pytest.approx(0, abs=1e-6) and rows[1]["train/teacher_kl"] > 1e-5
    assert "ancillary_words" not in module.facts()


@pytest.mark.parametrize(
    ("objective", "teachers", "kind", "lags"),
    [
        ("clm", ("clm", "gpt_bert"), "causal", (0, 0)),
        ("mlm", ("mlm", "gpt_bert"), "masked", (0, 1)),
        ("mntp", ("mlm",), "masked", (-1,)),
    ],
)
def test_the_loss_follows_the_formula_with_the_mean_of_the_teachers_logits(
    lab, elders, tmp_path, objective, teachers, kind, lags
):
    folders = [elders(name).run_dir / "model" for name in teachers]
    settings = [f"objective={objective}", f"distill.teachers=[{','.join(map(str, folders))}]", "model.dropout=0"]
    settings += ["distill.alpha=0.3", "distill.temperature=2", "trainer.max_steps=1"]
    student = lab.module(tmp_path / "new", *settings).exported.pretrained
    module, (row,) = lab.fit(tmp_path / "run", *settings)
    inputs, targets = module._examples.inputs, module._examples.targets
    logits, scored = student(input_ids=inputs).logits, targets >= 0
    theirs = [
        load_model(folder, kind)(input_ids=inputs).logits.roll(lag, 1)
        for folder, lag in zip(folders, lags, strict=True)
    ]
    wanted = (torch.stack(theirs).mean(0)[scored] / 2).softmax(1)
    kl = (wanted * (wanted.log() - (logits[scored] / 2).log_softmax(1))).sum(1).mean().item()
    assert row["train/teacher_kl"] == pytest.approx(kl, rel=1e-3)
    own = functional.cross_entropy(logits[scored], targets[scored]).item()
    assert row["train/loss"] == pytest.approx(0.3 * own + 0.7 * 4 * kl, rel=1e-4)
    assert (
        read_last(tmp_path / "run")["state_dict"].keys()
        == lab.module(tmp_path / "plain", settings[0]).state_dict().keys()
    )


def test_a_student_moves_towards_its_teacher_whose_words_count_against_the_budget(lab, elders, tmp_path):
    spent = elders("clm").summary["words_seen"]
    settings = ("objective=clm", f"distill.teachers={elders('clm').run_dir}", "distill.alpha=0", "trainer.max_steps=99")
    module, rows = lab.fit(tmp_path, *settings, f"budget.max_words_seen={spent + 1500}")
    assert column(rows, "train/teacher_kl")[-1] < 0.7 * rows[0]["train/teacher_kl"]
    facts = module.facts()
    assert facts["ancillary_words"] == spent and 1400 < facts["words_seen"] <= 1500
    assert any("teachers and scorers" in b for b in breaches("strict_small", {}, facts | {"words_seen": 10**8}, []))


def test_a_model_whose_tokenizer_lacks_a_mask_and_padding_is_a_parent_and_a_teacher(lab, tmp_path):
    model, full = small_model("gpt2", "causal"), byte_tokenizer().backend_tokenizer.to_str()
    lacking = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(full.replace("<mask>", "<m>").replace("<pad>", "<p>")),
        bos_token="<s>",
        eos_token="</s>",
    )
    folder = save(tmp_path / "gpt", model, lacking)
    given = [
        s
        for s in lab.settings(*STILL, "objective=clm", "packing=sentence")
        if not s.startswith(("tokenizer", *(f"model.{k}" for k in "lwhf")))
    ]
    result = train(
        load_config(
            "train", [*given, f"init_from={folder}", f"distill.teachers={folder}", f"run_dir={tmp_path / 'run'}"]
        )
    )
    assert load_model(result.run_dir / "model", "causal").config.vocab_size == 262
    # The two new ids take a little of the student's probability.
    assert 0 < read_metrics(result.run_dir)[1]["train/teacher_kl"] < 0.01


@pytest.mark.parametrize(
    ("teacher", "settings", "message"),
    [
        ("clm", ["objective=clm", "tokenizer=wordpiece"], "distill.teachers=.* has other token ids"),
        ("clm", ["objective=mlm"], "has learnt only causal attention"),
        ("clm", [], "none of distill.teachers has learnt bidirectional"),
        ("clm", ["objective=mtp"], "cannot teach the objective Mtp"),
        ("mlm", ["objective=rtd"], "cannot teach the objective Rtd"),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused_before_the_text_is_encoded(
    lab, elders, tmp_path, teacher, settings, message
):
    with pytest.raises(UserError, match=message):
        lab.module(
            tmp_path / "run", f"distill.teachers=[{elders(teacher).run_dir}]", f"cache_dir={tmp_path}", *settings
        )
    assert not (tmp_path / "stores").exists()


def test_a_models_loss_orders_the_text_and_its_words_count(lab, elders, tmp_path):
    model, data = small_model("gpt2", "causal"), lab.data()
    curriculum = ModelLoss(model_path=save(tmp_path / "gpt", model), unit="line")
    found = curriculum.difficulty(Units(data.prepared.train, torch.arange(301).numpy()))
    for line in (0, 7, 299):
        ids = curriculum.scorer.loaded.tokenizer(lab.lines[line], return_tensors="pt")["input_ids"]
        assert found[line] == pytest.approx(model(ids, labels=ids).loss.item(), rel=1e-4)
    scorer = elders("gpt_bert")
    module, rows = lab.fit(
        tmp_path / "run", "curriculum=model", f"curriculum.model_path={scorer.run_dir}", "curriculum.unit=line"
    )
    assert rows[0]["data/difficulty"] < rows[-1]["data/difficulty"]
    assert module.facts()["ancillary_words"] == scorer.summary["words_seen"]
