"""The parts of the interface that docs/extending.md has for the hard cases."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer
from torch import nn
from transformers import AutoModelForCausalLM

from babylm import Scorer, load_config
from babylm.errors import UserError
from babylm.evaluate import evaluate
from babylm.masking.base import Masker
from babylm.models.base import BIDIRECTIONAL, CAUSAL, isolating
from babylm.models.inputs import Inputs
from babylm.models.plain import Plain
from babylm.objectives.base import NO_TARGET, Examples, ScoringRule
from babylm.objectives.clm import Clm
from babylm.objectives.mlm import Mlm
from babylm.report import report
from babylm.tokenization.folder import whole_vocabulary
from babylm.tokenization.vocabulary import Vocabulary
from tests import commands
from tests.lab import column, read_metrics, read_summary, without_speed

pytestmark = pytest.mark.slow

VOCABULARY = Vocabulary(50, 1, 2, 3, 4, (0, 1, 2, 3, 4))


def own(group, name):
    return f"{group}._target_={__name__}.{name}"


class RowRates(Masker):
    def choose(self, tokens, maskable, rate, noise):
        rates = 0.2 + 0.8 * noise("rate")[:, 0]
        return noise("choice") < rates[:, None], {"rate": rates}


class Weighted(Mlm):
    corruption, denominator, metrics = (1.0, 0.0), "maskable", ("valid/nelbo",)

    def loss_terms(self, scored):
        return {"nelbo": scored.cross_entropy / scored.attached["rate"]}


def test_a_maskers_tensor_reaches_the_loss_in_micro_batches_and_in_validation(lab, tmp_path):
    settings = ["objective=mlm", own("objective", "Weighted"), own("masking", "RowRates"), "data.batch_size=128"]
    settings += ["model=rotary_tiny", "model.unigram_bias=false", "trainer.max_steps=2"]
    lab.fit(tmp_path / "whole", *settings)
    lab.fit(tmp_path / "parts", *settings, "data.micro_batch_size=48")
    rows = without_speed(tmp_path / "whole")
    assert without_speed(tmp_path / "parts") == [pytest.approx(row, abs=1e-4) for row in rows]
    # The weights undo the rates, and a new model guesses evenly among 400 tokens.
    assert [rows[0]["valid/nelbo"], rows[1]["train/loss"]] == pytest.approx([5.99, 5.99], rel=0.07)


class Echo(nn.Module):
    attention_kind = "both"

    def __init__(self, vocab_size):
        super().__init__()
        self.head = nn.Linear(3, vocab_size)

    def forward(self, input_ids, attention_mask=None, causal=True, by_row=None, by_token=None):
        zeros = torch.zeros(input_ids.shape)
        given = [
            input_ids,
            zeros if by_row is None else by_row[:, None] + zeros,
            zeros if by_token is None else by_token,
        ]
        return self.head(torch.stack(given, dim=2))


@pytest.mark.parametrize("marker", [None, 1])
@pytest.mark.parametrize("causal", [True, torch.tensor([True, False, True])])
def test_tensors_stay_with_their_tokens_through_padding_documents_and_mixed_rows(causal, marker):
    model = Plain(Echo, {}).build(VOCABULARY, 8, attention=CAUSAL | BIDIRECTIONAL)
    ids, real = torch.arange(5, 29).view(3, 8), torch.ones(3, 8, dtype=torch.bool)
    ids[1, 3], real[2, 6:], real[0, :2] = 1, False, marker is not None
    attached = {"by_row": torch.tensor([7.0, 8, 9]), "by_token": -ids.float(), "unread": ids}
    positions = real.flatten().nonzero()[:, 0]
    with isolating(model, marker):
        found = model.hidden(Inputs(ids, real, causal, positions, attached=attached)).vectors
    assert torch.equal(found, torch.stack([ids[real], 7.0 + positions // 8, -ids[real]], dim=1))
    exported = model.pretrained(ids, by_row=attached["by_row"], by_token=attached["by_token"]).logits
    assert torch.allclose(exported[real], model.predict(found))


class Reading(Clm):
    reads_layers = True

    def loss_terms(self, scored):
        Reading.seen = [layer.detach() for layer in scored.layers], scored.hidden, scored.at(scored.layers[-1])
        Reading.inputs, Reading.embedding = scored.examples.inputs, scored.embedding
        return {"cross_entropy": scored.cross_entropy}


@pytest.mark.parametrize(
    "model, count", [(["model=tiny"], 3), (["model=gpt2"], 3), (["model=rotary_tiny", "model.loops=3"], 7)]
)
def test_a_loss_reaches_the_embedding_and_the_states_that_transformers_shows(lab, tmp_path, model, count):
    settings = ["objective=clm", *model, "model.layers=2", "model.dropout=0"]
    module, rows = lab.fit(tmp_path / "own", *settings, own("objective", "Reading"))
    plain = lab.fit(tmp_path / "plain", *settings)[1]
    assert column(rows, "train/loss") == pytest.approx(column(plain, "train/loss"), abs=1e-4)
    module.share(module.micro_batches(module.data.batch_at(8, 9))[0])
    (layers, hidden, last), pretrained = Reading.seen, module.exported.pretrained.eval()
    wanted = pretrained(input_ids=Reading.inputs, output_hidden_states=True).hidden_states
    assert len(layers) == count and all(torch.allclose(a, b, atol=1e-4) for a, b in zip(layers, wanted, strict=True))
    assert torch.equal(hidden, last) and Reading.embedding is pretrained.get_input_embeddings()


class MasksItself(Mlm):
    def examples(self, step):
        chosen = step.noise("mine") < 0.5
        targets = step.tokens.masked_fill(~chosen, NO_TARGET)
        return Examples(
            step.tokens.masked_fill(chosen, 4), None, False, targets, was_masked=chosen, maskable=chosen | True
        )


@pytest.mark.parametrize(
    "settings, row",
    [
        (["objective=mlm"], "`standard`; 80% masks, 10% random tokens, 10% unchanged"),
        (["objective=mlm", own("objective", "MasksItself")], "The objective's own"),
        (["objective=clm"], None),
    ],
)
def test_the_card_and_the_logs_tell_how_it_was_masked(lab, tmp_path, settings, row):
    lab.whole(tmp_path, *settings)
    card = (tmp_path / "model/README.md").read_text()
    assert f"| Masking | {row} |" in card if row else "| Masking |" not in card
    assert bool(column(read_metrics(tmp_path), "mask/target")) == (row is not None and "standard" in row)


@dataclass
class ByLength(ScoringRule):
    backend = "causal"
    cost: float = 1.0

    def log_probs(self, model, input_ids, scored, mask_id):
        return torch.full(input_ids.shape, -self.cost)


class Counting(Clm):
    scorer = ByLength(cost=2.0)


def test_an_objectives_own_rule_scores_in_training_and_from_its_export(lab, tmp_path):
    lab.whole(tmp_path, "objective=clm", own("objective", "Counting"), f"eval_data={lab.pairs}")
    item = json.loads((tmp_path / "evaluation/items.jsonl").read_text().splitlines()[0])
    table = Scorer(tmp_path).sentences(item["sentences"])
    assert item["log_probs"] == table.log_prob.tolist() == (-2 * table.n_tokens).tolist()
    words = Scorer(tmp_path).words(item["sentences"])
    assert words.surprisal.tolist() == (2 * words.n_tokens).tolist()
    config = json.loads((file := tmp_path / "model/config.json").read_text())
    config["babylm_scorer"]["class"] = "this.Rule"
    file.write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"this\.Rule, which has to be imported"):
        Scorer(tmp_path)
    assert Scorer(tmp_path, backend="causal").sentences("A cat.").log_prob[0] < 0


class Unknown(Mlm):
    scorer = "elbo"


class Lopsided(Mlm):
    def examples(self, step):
        return super().examples(step).attach(weight=torch.ones(3))


class ByColumn(Masker):
    def choose(self, tokens, maskable, rate, noise):
        return maskable, {"rate": torch.ones(len(tokens), 1)}


@pytest.mark.parametrize(
    "setting, words",
    [
        (own("objective", "Unknown"), ["Unknown has the scorer 'elbo'"]),
        (own("objective", "Lopsided"), ["Lopsided attaches 'weight' as [3]"]),
        (own("masking", "ByColumn"), ["ByColumn attaches 'rate' as [8, 1]", "[8, 16, ...]"]),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_class(lab, tmp_path, setting, words):
    lab.call("objective=mlm", setting, f"run_dir={tmp_path}").refused(*words)


@pytest.mark.parametrize("tokenizer", ["bpe", "wordpiece", "unigram", "morfessor_bpe"])
def test_the_pieces_of_a_texts_tokens_spell_it(lab, tokenizer):
    data = lab.data(f"tokenizer={tokenizer}", "tokenizer.vocab_size=300")
    vocabulary, text = whole_vocabulary(data.prepared.tokenizer_folder), "These friends are cooking"
    ids = data.loaded_tokenizer(text, add_special_tokens=False).input_ids
    assert "".join(vocabulary.pieces[id_] for id_ in ids) == f" {text}" and len(ids) > 4


class Counted(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(vocabulary.size))
        self.register_buffer("counts", torch.tensor(vocabulary.counts), persistent=False)

    def forward(self, input_ids):
        return (self.shift + (self.counts + 1).log()).expand(*input_ids.shape, -1)


class Peeking(nn.Module):
    def __init__(self, vocab_size, path: str, in_rust: bool):
        super().__init__()
        self.known = Tokenizer.from_file(path).to_str() if in_rust else Path(path).read_text()
        self.table = nn.Embedding(vocab_size, vocab_size)

    def forward(self, input_ids):
        return self.table(input_ids)


def network(lab, folder, name, *settings):
    (folder / "conf/model").mkdir(parents=True, exist_ok=True)
    (folder / "conf/model/mine.yaml").write_text("_target_: mine.Net")
    source = Path(__file__).read_text().partition(f"class {name}(nn.Module):")[2].partition("\n\n\n")[0]
    imports = "from pathlib import Path\nimport torch\nfrom tokenizers import Tokenizer\nfrom torch import nn\n"
    (folder / "mine.py").write_text(f"{imports}class Net(nn.Module):{source}\n")
    general = [each for each in lab.settings("objective=clm", "run_dir=run") if not each.startswith("model.")]
    return commands.run("babylm.train", "--config-dir", folder / "conf", *general, "model=mine", *settings, cwd=folder)


def test_a_network_gets_the_counts_and_its_export_carries_them(lab, tmp_path):
    network(lab, tmp_path, "Counted").succeeded()
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "run/model", trust_remote_code=True)
    tokens = torch.from_numpy(lab.data().prepared.train.tokens.astype(int))
    assert torch.equal(model.model.network.counts, tokens.bincount(minlength=400))


@pytest.mark.parametrize("is_absolute, in_rust", [(False, False), (False, True), (True, False)])
def test_a_network_that_reads_a_file_outside_its_export_is_refused_before_training(lab, tmp_path, is_absolute, in_rust):
    (file := tmp_path / "mine.json").write_bytes((lab.data().prepared.tokenizer_folder / "tokenizer.json").read_bytes())
    settings = [f"+model.path={file if is_absolute else file.name}", f"+model.in_rust={in_rust}"]
    network(lab, tmp_path, "Peeking", *settings).refused("Net cannot be exported: it reads a file", "vocabulary")
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_loops_change_at_test_time_and_the_report_draws_their_curve(lab, tmp_path):
    settings = ["objective=clm", "model=rotary_tiny", "model.loops=2", "optimizer.lr=0.05", f"eval_data={lab.pairs}"]
    lab.whole(run := tmp_path / "run", *settings)
    scoring = [f"model_path={run}", f"eval_data={lab.pairs}"]
    commands.run("babylm.evaluate", "-m", *scoring, "model.loops=1,2,4", cwd=tmp_path).succeeded()
    found = report(load_config("report", [f"runs={run}", f"output_dir={tmp_path / 'report'}"]))
    means = {result.metric: result.mean.value for result in found.results if result.metric.startswith("eval/")}
    assert len(means) == 4 and means["eval/pairs (loops=2)"] == read_summary(run)["eval/pairs"]
    assert list(tmp_path.glob("report/figures/*by-loops-at-test-time.pdf"))

    by_hand = AutoModelForCausalLM.from_pretrained(run / "model", trust_remote_code=True)
    told = AutoModelForCausalLM.from_pretrained(run / "model", trust_remote_code=True, overrides={"loops": 4})
    by_hand.model.network.loops, ids = 4, torch.arange(5, 15)[None]
    assert torch.equal(told(ids).logits, by_hand(ids).logits)
    texts, scorers = ["The boy is."], [Scorer(run), Scorer(run, overrides={"loops": 4})]
    trained, deeper = (scorer.sentences(texts).log_prob[0] for scorer in scorers)
    assert trained != deeper == pytest.approx(Scorer(by_hand, scorers[0].tokenizer).sentences(texts).log_prob[0])
    for setting, message in [
        ("model.loops=0", "refuses model.loops=0"),
        ("+model.depth=2", "refuses model.depth=2"),
        ("+model.layers=2", "has other weights"),
        ("+model.width=32", "has other weights"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(load_config("evaluate", [*scoring, setting, f"output_dir={tmp_path / 'refused'}"]))


def test_the_classes_in_the_guides_work_as_they_are_shown(lab, tmp_path, monkeypatch):
    pages = "".join((Path(__file__).parents[2] / "docs" / name).read_text() for name in ("extending.md", "rearing.md"))
    blocks = [own for own in re.findall(r"```python\n(.*?)```", pages, re.S) if not own.startswith("# examples")]
    imports = "from dataclasses import dataclass\nfrom babylm.objectives.base import ScoringRule\n"
    imports += "from babylm.objectives.clm import Clm\nfrom babylm.objectives.mlm import Mlm, fill_masks\n"
    (tmp_path / "guide.py").write_text("\n".join([imports, *blocks, "class Cool(Clm):\n    scorer = Cooled(1.0)\n"]))
    monkeypatch.syspath_prepend(tmp_path)
    data = ["filter._target_=guide.Long", "+filter.words=9", "transform._target_=guide.LastFirst"]
    summary = lab.whole(tmp_path / "a", "objective=mlm", "objective._target_=guide.LinearDiffusion", *data).summary
    assert summary["removed_sentences"] and summary["valid/nelbo_loss"] == pytest.approx(5.99, rel=0.15)
    lab.whole(tmp_path / "b", "objective=clm", "objective._target_=guide.Cool")
    cooled, plain = (Scorer(tmp_path / "b", backend=backend).tokens("The boy is.") for backend in (None, "causal"))
    assert cooled.surprisal.tolist() == pytest.approx(plain.surprisal.tolist(), abs=1e-4)
