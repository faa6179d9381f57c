import json

from babylm.reporting.run_page import write_run_report
from tests.reporting.pages import Page
from tests.reporting.simulated import save, simulated, write_lines


def page_of(root, run):
    write_run_report(root / run.name, run.summary)
    return Page(root / run.name / "report.html")


def test_the_page_has_results_curves_subtasks_and_the_users_text_as_text(tmp_path):
    own = "<script>$\\frac{$"
    summary = {f"eval/{own}": 84.0, "valid/masked_loss": 2.1, "warnings": [f"{own} has no effect"]}
    run = simulated(1, summary, {"data.train": own}, name="run")
    score = {"score": 84.0, "low": 70.1, "high": 92.2, "items": 40}
    details = {"tasks": {own: {**score, "backend": "mlm", "subtasks": {"<b>": score}}}}
    write_lines(save(tmp_path, run) / "run" / "evaluation" / "details.json", [details])
    page = page_of(tmp_path, run)
    assert not page.tags & {"script", "b"}
    assert [caption for caption, _ in page.plots] == [f"eval/{own}", "valid/masked_loss"]
    assert {own, f"{own} has no effect", "<b>", "[70.1, 92.2]", "2,000"} <= set(page.texts)
    assert "valid/masked_loss 0.1000 2.1000 lower is better" in page.text


def test_a_long_speech_run_with_a_torn_log_gets_a_small_page_and_a_warning(tmp_path, capsys):
    run = simulated(1, {"task": "speech", "words_seen": None, "valid/wer": 12.5})
    rows = [json.dumps({"step": step, "train/loss": 1 + step % 7}) for step in range(20_000)]
    (save(tmp_path, run) / "1" / "metrics.jsonl").write_text("\n".join([*rows, '{"step": 2']))
    page = page_of(tmp_path, run)
    assert "12.50" in page.texts and "Words seen" not in page.texts and "20k" in page.plots[0][1]
    assert (tmp_path / "1" / "report.html").stat().st_size < 50_000
    assert "1 unreadable line" in " ".join(capsys.readouterr().err.split())


def test_the_page_begins_with_the_users_corpus_and_the_warnings(tmp_path):
    config = {"choices.data": "demo", "data.name": "demo", "data.train": "mine.txt"}
    run = simulated(1, {"warnings": ["it diverged"]}, config, name="run")
    text = page_of(save(tmp_path, run), run).text
    assert "data=demo" not in text
    places = [text.index(part) for part in ("data.train=mine.txt", "1 warning", "it diverged", "Steps")]
    assert places == sorted(places)
