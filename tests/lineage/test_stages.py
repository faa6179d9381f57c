import re
import shutil

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from babylm import load_config
from babylm.errors import UserError
from babylm.evaluation.submission.rules import breaches
from babylm.train import train
from babylm.training.callbacks import exporting
from tests.evaluation.support import save, small_model
from tests.lab import column, read_metrics, read_summary, two_ranks, without_speed

pytestmark = pytest.mark.slow


def bare(lab, folder, *settings):
    """With the default model and tokenizer, as a user leaves them."""
    given = [s for s in lab.settings() if not s.startswith(("model.", "tokenizer"))]
    return train(load_config("train", [*given, f"run_dir={folder}", *settings]))


@pytest.mark.parametrize("objective", ["clm", "gpt_bert"])
def test_a_warm_start_first_scores_as_its_parent_did_and_carries_its_words_on(
    lab, elders, tmp_path, monkeypatch, objective
):
    monkeypatch.setattr(exporting, "_MILLION", 200)
    parent, other = elders(objective), tmp_path / "other.txt"
    other.write_text("\n".join(lab.lines[600:800]))
    child = bare(lab, tmp_path / "run", f"init_from={parent.run_dir}", f"data.train={other}", f"objective={objective}")
    first, before = read_metrics(child.run_dir)[0], parent.summary["words_seen"]
    assert first["valid/bits_per_byte"] == pytest.approx(parent.summary["valid/bits_per_byte"], rel=1e-6)
    assert (
        first["words_seen"] == before
        and child.summary["tokenizer_fingerprint"] == parent.summary["tokenizer_fingerprint"]
    )
    own, card = child.summary["words_seen"] - before, (child.run_dir / "model/README.md").read_text()
    assert (
        own > 0
        and f"| `{objective}` | the weights | {before:,} |" in card
        and f"| this model | the weights | {own:,} |" in card
    )
    assert str(parent.run_dir.parent) not in card
    assert {p.name for p in child.run_dir.glob("milestones/*")} == {
        f"chck_{n + 1}M" for n in range((before + own) // 200)
    }


def test_a_milestone_continues_under_its_runs_recipe_with_another_objective_within_the_budget(lab, elders, tmp_path):
    start = elders("gpt_bert").run_dir / "milestones/chck_1M"
    (tmp_path / "other.txt").write_text("\n".join(lab.lines[600:800]))
    settings = (f"init_from={start}", f"data.train={tmp_path / 'other.txt'}", "objective=clm")
    child = lab.whole(tmp_path / "run", *settings, "budget.max_words_seen=450")
    words = column(read_metrics(child.run_dir), "words_seen")
    assert 200 <= words[0] < 300 and 350 < words[-1] <= 450 and child.summary["steps"] < 8
    assert [path.name for path in child.run_dir.glob("milestones/*")] == ["chck_1M"]
    with pytest.raises(UserError, match=r"leaves nothing of budget.max_words_seen=150"):
        lab.module(tmp_path / "short", *settings, "budget.max_words_seen=150")


def test_a_model_from_elsewhere_starts_a_run_and_its_unknown_words_are_not_taken_for_none(lab, tmp_path):
    model = small_model("gpt2", "causal")
    settings = (f"init_from={save(tmp_path / 'gpt', model)}", "objective=clm")
    with pytest.raises(UserError, match="nothing tells how many words gpt has seen"):
        bare(lab, tmp_path / "limited", *settings, "budget.max_words_seen=9999")
    told = bare(
        lab, tmp_path / "told", *settings, "budget.outside_words=5000", "optimizer.lr=1e-9", "optimizer.adamw_lr=1e-9"
    )
    assert read_metrics(told.run_dir)[0]["words_seen"] == 5000
    ids, again = torch.tensor([[0, 70, 80]]), type(model).from_pretrained(told.run_dir / "model")
    torch.testing.assert_close(again(ids).logits, model(ids).logits, atol=1e-4, rtol=1e-4)
    summary = bare(lab, tmp_path / "untold", *settings).summary
    assert any("counts leave them out" in warning for warning in summary["warnings"])
    assert any("counts as over the limit" in breach for breach in breaches("strict_small", {}, summary, []))


def test_an_export_of_the_first_releases_tells_its_words_too(lab, elders, tmp_path):
    card = shutil.copytree(elders("gpt_bert").run_dir / "model", tmp_path / "old") / "README.md"
    card.write_text(re.sub(r"(?s)babylm:\n.*?\n---", "---", card.read_text(), count=1))
    module = lab.module(tmp_path / "run", f"init_from={card.parent}")
    assert (
        "stages" not in card.read_text() and module.counters["words_seen"] == elders("gpt_bert").summary["words_seen"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["tokenizer.vocab_size=300"], "other token ids .* it has 400, and tokenizer.vocab_size=300"),
        (["tokenizer=unigram"], r"other token ids .* \d+ tokens differ .* tokenizer=pretrained tokenizer.path="),
        (["model.width=32"], r"does not fit this model: \S+ is \[400, 16\] there and \[400, 32\] here"),
        (["model.heads=4"], "gives other logits than it does"),
        (["init_from=./nowhere/run"], r"init_from=./nowhere/run does not exist"),
    ],
)
def test_a_parent_that_does_not_fit_is_refused_before_the_text_is_encoded(lab, elders, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        lab.module(tmp_path / "run", f"init_from={elders('gpt_bert').run_dir}", f"cache_dir={tmp_path}", *settings)
    assert not (tmp_path / "stores").exists()


def test_all_parts_together_resume_exactly_and_give_two_ranks_the_curves_of_one(lab, elders, tmp_path):
    (tmp_path / "text.txt").write_text("\n\n".join(lab.lines[:300]))
    settings = [f"init_from={elders('gpt_bert').run_dir}", f"data.train={tmp_path / 'text.txt'}", "model.dropout=0"]
    settings += [f"distill.teachers=[{elders('clm').run_dir},{elders('mlm').run_dir}]", "masking=whole_word"]
    settings += ["packing=documents", "packing.isolate=true", "packing.blank_lines=true", "curriculum=rarity"]
    settings += ["objective.mix=rows", "objective.mntp_ratio=1", "checkpoint.every_steps=3"]
    lab.fit(tmp_path / "whole", *settings)
    crash = LambdaCallback(on_train_batch_end=lambda trainer, *_: 1 / (trainer.global_step - 5))
    with pytest.raises(ZeroDivisionError):
        lab.fit(tmp_path / "resumed", *settings, callbacks=[crash])
    shutil.copytree(tmp_path / "resumed", tmp_path / "two")
    lab.fit(tmp_path / "resumed", *settings)
    assert without_speed(tmp_path / "resumed") == without_speed(tmp_path / "whole")
    for rank in two_ranks(lab, "srun", *settings, "data.micro_batch_size=3", f"run_dir={tmp_path / 'two'}"):
        rank.succeeded()
    for found, wanted in zip(without_speed(tmp_path / "two"), without_speed(tmp_path / "whole"), strict=True):
        assert found == pytest.approx(wanted, rel=2e-3)
    assert read_summary(tmp_path / "two")["ancillary_words"] == sum(
        elders(o).summary["words_seen"] for o in ("clm", "mlm")
    )
