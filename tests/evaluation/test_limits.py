import os

import pytest

from babylm.errors import UserError
from babylm.evaluation.scoring import evaluate
from babylm.models.heads import GPT_BERT
from tests.evaluation.support import byte_tokenizer, load, run_evaluation, small_model, write_pairs


def test_long_items_are_refused_together_until_the_limit_is_raised(tmp_path):
    file = write_pairs(tmp_path / "x.jsonl", [("a" * 2048, "bc"), ("ab", "bc"), ("ab", "c" * 2049)])
    model = small_model(GPT_BERT, "causal")
    with pytest.raises(UserError, match=r"x\.jsonl, line 1: .*2,048 tokens.*eval_max_tokens.*line 3"):
        evaluate(model, byte_tokenizer(), "causal", load(file))
    assert "x" in evaluate(model, byte_tokenizer(), "causal", load(file, max_tokens=2050)).scores


def test_a_run_refuses_a_long_item_before_it_trains(lab, tmp_path):
    file = write_pairs(tmp_path / "x.jsonl", [("ab", "bc"), ("你" * 20, "bc")])
    with pytest.raises(UserError, match=r"line 2: .*30 tokens.*eval_max_tokens"):
        lab.module(tmp_path / "run", f"eval_data={file}", "eval_max_tokens=30")


def test_a_token_beyond_the_embedding_is_refused_with_both_sizes(tmp_path, capsys):
    tasks, model, tokenizer = load(write_pairs(tmp_path / "x.jsonl")), small_model("gpt2", "causal"), byte_tokenizer()
    tokenizer.add_tokens(["unused"])
    evaluate(model, tokenizer, "causal", tasks)
    assert "261 tokens, but the model's embedding has 260" in capsys.readouterr().err
    tokenizer.add_tokens(["cats"])
    with pytest.raises(UserError, match="262 tokens, but the model's embedding has 260"):
        evaluate(model, tokenizer, "causal", tasks)


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes anywhere")
def test_an_output_folder_that_cannot_be_written_is_refused_before_anything_is_read(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "locked").mkdir(mode=0o555)
    with pytest.raises(UserError, match=r"output_dir=.*cannot write"):
        run_evaluation(str(tmp_path), "missing", output_dir=str(tmp_path / "locked"))


def test_an_output_folder_below_a_file_is_refused_before_anything_is_read(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match=r"output_dir=.*config\.json is a file"):
        run_evaluation(str(tmp_path), "missing", output_dir=str(tmp_path / "config.json/scores"))
