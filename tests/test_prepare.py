import json
import re

from babylm.data.store import TokenStore
from tests.commands import run
from tests.tokenization.sample import WALKING, sentences, write_lines

MARKUP = "They walked [bold red]home[/] <script> {0} \x1b[2J =cmd()"


def prepare(folder, *arguments):
    return run("babylm.prepare", f"cache_dir={folder / 'cache'}", *arguments, cwd=folder)


def row(output, name):
    return next(line for line in output.splitlines() if line.strip().startswith(name)).replace(",", "").split()


def test_the_look_before_training_shows_sizes_shares_cuts_overlap_and_the_store(tmp_path):
    lines = sentences(900)
    write_lines(tmp_path / "text/large.txt", lines)
    write_lines(tmp_path / "text/[red]small.txt", [MARKUP] * 100)
    write_lines(tmp_path / "valid.txt", ["The end."])
    pairs = [(lines[3], "Not there."), (lines[5], lines[6]), ("Nor this.", "Nor that.")]
    write_lines(tmp_path / "mine.jsonl", [json.dumps({"sentence_good": a, "sentence_bad": b}) for a, b in pairs])
    (tmp_path / "model.segm").write_text(WALKING)
    settings = ["data.train=text", "data.valid=valid.txt", "tokenizer.morfessor_model_path=model.segm"]
    settings += ["packing=sentence", "data.sampling_alpha=0.5"]

    output = prepare(tmp_path, *settings, "eval_data=mine.jsonl").succeeded().stdout
    store = TokenStore(re.search(r"Training store: +(.+)", output)[1])
    words, tokens = sum(len(line.split()) for line in lines), store.sources[1].tokens
    # The square roots of 900 and 100 rows are as 3 to 1.
    assert row(output, "large.txt")[1:] == ["900", str(words), str(tokens), f"{tokens / words:.2f}", "75.0%"]
    assert row(output, "[red]small.txt")[1:3] == ["100", "800"]
    assert row(output, "Validation ")[1:3] == ["1", "2"]
    assert row(output, "mine")[1:] == ["2", "of", "3", "1", "of", "3"]
    assert "walk|ed" in output and "\x1b" not in output
    assert MARKUP.replace("\x1b", "\\x1b") in re.sub("[·|]", "", output)

    again = prepare(tmp_path, *settings).succeeded().stdout
    assert "Encoding" in output and "Encoding" not in again and "verbatim" not in again


def test_mistakes_are_refused_before_anything_is_trained(tmp_path):
    corpus = f"data.train={write_lines(tmp_path / 'text.txt', sentences())}"
    prepare(tmp_path, corpus, "eval_data=absent").refused("eval_data=absent")
    prepare(tmp_path, corpus, "tokenizer.vocab_size=100").refused("tokenizer.vocab_size=100")
    prepare(tmp_path, corpus, "tokenizer=pretrained").refused("tokenizer.path")
    assert not (tmp_path / "cache/tokenizers").exists()
