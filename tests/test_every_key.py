"""Every key of every command changes what the command gives, or is refused.

The keys are read from conf/, so a new one fails here until it has an effect. A number or a switch is changed by rule.
Any other needs an entry: its new value, and the settings under which that shows. `@` stands for the folder of inputs.
"""

import functools
import hashlib
import importlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from omegaconf import OmegaConf

from babylm import load_config
from babylm.cli.command import COMMANDS
from babylm.config import CONF
from babylm.errors import UserError
from babylm.files import read_yaml, write_text
from babylm.trees import flatten
from tests.curation.samples import make_rows, make_tokenizer
from tests.evaluation.made_up import write_glue
from tests.evaluation.support import PAIRS, save, small_model, write_pairs, write_rows
from tests.lab import options
from tests.reporting import simulated
from tests.speech.toy import TINY, write_toy

pytestmark = pytest.mark.slow
TESTS = Path(__file__).parent


class Refused(str):
    """A value that the command has to refuse."""


class Idle(str):
    """Another choice leaves the key nothing to do. A sweep may cross the two, so the command says it and goes on."""


class In(NamedTuple):
    """The key changes how a result comes about, or needs the Hub. This file of tests shows what it does."""

    file: str


SCORED = ["eval_data=@/sets", "evaluation.every_steps=2"]
TAUGHT = ["objective=clm", "distill.teachers=@/run"]
SHORT = ["data.max_words=600"]
COLUMNS = {
    f"eval_columns.{key}": In("evaluation/test_stimuli.py")
    for key in ("text", "item", "conditions", "position", "measures", "frequency", "missing_words", "spillover")
} | {f"eval_columns.{key}": In("evaluation/test_suites.py") for key in ("good", "bad", "first")}
OF_RUNS = {
    "run_dir": In("cli/test_train.py"),
    "cache_dir": In("test_prepare.py"),
    "optimized_metric": In("cli/test_train.py"),
    "trainer.max_epochs": ("0.06", "trainer.max_steps=null", "trainer.max_epochs=0.03"),
    "trainer.accelerator": Refused("tpu"),
    "trainer.devices": In("training/test_distributed.py"),
    "trainer.num_nodes": Refused("2"),
    "trainer.precision": "bf16-mixed",
    "trainer.gradient_clip_val": "1e-9",
    "schedule.shape": "flat",
    "schedule.warmup": "0.5",
    "schedule.cooldown": "0.5",
    "checkpoint.every_steps": In("training/test_resuming.py"),
    "validation.every_steps": "2",
    "optimizer.betas": "[0.5,0.5]",
    "optimizer.eps": "0.01",
    **dict.fromkeys(("data.num_workers", "data.micro_batch_size"), In("training/test_pretraining.py")),
    **{f"logger.{key}": In("training/test_wandb.py") for key in read_yaml(CONF / "logger/wandb.yaml")},
}
READING = {
    "eval_encoding": In("evaluation/test_tasks.py"),
    "eval_tsv_quotes": In("evaluation/test_tasks.py"),
    "eval_revision": Refused("main"),
    "eval_max_tokens": Refused("1"),
}
SCORING = READING | {
    "model_path": "@/other",
    "output_dir": In("test_output.py"),
    "revision": Refused("main"),
    "trust_remote_code": In("models/test_own_exports.py"),
    "batch_tokens": In("evaluation/test_scoring.py"),
    "cache_dir": In("evaluation/test_finetuning.py"),
    **dict.fromkeys(("device", "devices"), Refused("cuda:99")),
}
RECIPE = {"betas": "[0.5,0.5]", "eps": "0.01", "epochs": "2", "batch_size": "4", "warmup": "0.5", "max_length": "8"}
RECIPE |= {"padding_side": "right", "pooling": "mean", "head_norm_eps": "1.0", "weight_decay": "9.0"}
RECIPE |= {"valid_batch_size": In("evaluation/test_finetuning.py")}
CHANGES = {
    "train": OF_RUNS
    | COLUMNS
    | {key: (value, *SCORED) if isinstance(value, Refused) else value for key, value in READING.items()}
    | {
        "data.name": Refused("nobody"),
        **dict.fromkeys(("data.train", "data.valid"), "@/two/b.txt"),
        "data.valid_share": ("0.2", "data.valid=null"),
        "data.revision": In("corpus/test_hub.py"),
        "data.speakers": ("MOT", "data.train=@/talk.cha"),
        "data.rules": ("1", "data.train=@/talk.cha"),
        "data.text_field": ("other", "data.train=@/table.csv"),
        "data.tsv_quotes": In("corpus/test_records.py"),
        "data.encoding": In("corpus/test_reading.py"),
        "data.max_line_bytes": Refused("10"),
        "data.max_words": "600",
        "data.sample_seed": ("1", *SHORT),
        "data.sampling_alpha": ("0.1", "data.train=@/two"),
        "data.source_weights": ("{a:9}", "data.train=@/two"),
        "data.languages": ("{train:{premium:2}}", "data.valid=null"),
        "data.seq_len_schedule": "[[8,0.5]]",
        **{f"filter.{key}": In("data/test_filters.py") for key in read_yaml(CONF / "text.yaml")["filter"]},
        **{f"transform.{key}": In("data/test_transforms.py") for key in ("seed", "window")},
        "budget.max_corpus_words": Refused("10"),
        "budget.max_words_seen": "200",
        "budget.milestones": ("false", "+data.languages.train.premium=0.0002", "data.valid=null"),
        "budget.outside_words": In("lineage/test_stages.py"),
        "eval_data": ("@/sets/blimp_filtered", *SCORED),
        "evaluation.every_steps": ("1", *SCORED),
        "evaluation.tasks": ("[blimp]", *SCORED),
        "evaluation.backend": ("causal", *SCORED),
        "validation.max_tokens": "100",
        "init_from": "@/run",
        "distill.teachers": ("@/run", "objective=clm"),
        "distill.alpha": ("0.1", *TAUGHT),
        "distill.temperature": ("3", *TAUGHT),
        "distill.backend": Refused("other"),
        "trust_remote_code": In("models/test_own_exports.py"),
        "check": In("checking/test_checks.py"),
        "trainer.compile": In("training/test_recorded_step.py"),
        **dict.fromkeys(("ema_decay", "tail_average"), "0.9"),
        "masking.amlm_update_interval": ("2", "masking=amlm"),
        "masking.freq_alpha": "1",
        "masking.rescale": ("false", "masking.amlm_update_interval=1"),
        "masking.amlm_lambda": ("0.9", "masking.amlm_update_interval=1"),
        "tokenizer.vocab_size": ("300", "tokenizer.vocab_size=264"),
        "tokenizer.algorithm": Refused("other"),
        "tokenizer.boundary": "space",
        "tokenizer.letters": In("tokenization/test_segmenter.py"),
        **dict.fromkeys(("tokenizer.min_word_len", "tokenizer.min_morph_len"), "9"),
        "tokenizer.morfessor_max_types": "3",
        "tokenizer.morfessor_seed": In("tokenization/test_recipes.py"),
        **dict.fromkeys(("tokenizer.morfessor_model_path", "tokenizer.table", "tokenizer.path"), Refused("/no/file")),
        "tokenizer.revision": Refused("main"),
        "tokenizer.encoding": In("tokenization/test_subwords.py"),
        "packing.min_tokens": "9",
        "packing.blank_lines": ("true", "data.train=@/two"),
        "packing.isolate": ("true", "packing.line_starts=true"),
        "curriculum.unit": "line",
        "curriculum.order": "reverse",
        "curriculum.pacing": "step",
        **{(None, f"curriculum.{key}"): Idle(value) for key, value in [("order", "reverse"), ("pacing", "step")]},
        **{(f"curriculum={by}", "curriculum.unit"): Idle("line") for by in ("column", "sources")},
        **{(f"curriculum={by}", "curriculum.passage_tokens"): Idle("9") for by in ("column", "sources")},
        ("tokenizer=char", "tokenizer.vocab_size"): Refused("10"),
        "curriculum.sources": "[b,a]",
        "curriculum.column": "place",
        "curriculum.function": "babylm.seeds.derive_seed",
        "curriculum.model_path": "@/other",
        "curriculum.backend": Refused("other"),
        "curriculum.trust_remote_code": In("models/test_own_exports.py"),
        "shuffle.unit": "words",
        "shuffle.initial_seed_salt": "other",
        "objective.mntp_ratio": "1",
        "objective.mix": "rows",
        "objective.schedule": "linear",
        "objective.scoring": ("bound", *SCORED),
        "objective.draws": ("3", "objective.scoring=bound", *SCORED),
        "objective.mtp_k_start": "3",
        "model.config": "opt",
        "model.context": Refused("4"),
        "model.overrides": In("models/test_native.py"),
        "model.activation": "relu2",
        "model.values": ("first", "model.layers=2"),
        "model.unet": ("false", "model.layers=2"),
        "model.rank": "8",
        **{f"optimizer.{key}": "0.5" for key in ("embedding_lr", "vector_lr", "adamw_weight_decay")},
        "optimizer.head_lr": ("0.5", "model=rotary_tiny"),
    },
    "speech.train": OF_RUNS
    | {f"data.{key}": In("speech/test_text.py") for key in ("src_dict", "tgt_dict", "config_yaml")}
    | {f"data.{key}_sentencepiece": Refused("/no/file") for key in ("src", "tgt")}
    | {f"data.{key}": In("speech/test_screening.py") for key in ("skip_bad_audio", "rules")}
    | {
        "trainer.max_epochs": ("0.4", "trainer.max_steps=null", "trainer.max_epochs=0.2"),
        "data.train": "[@/toy/train.tsv]",
        "data.valid": "[@/toy/test_de.tsv]",
        **dict.fromkeys(("data.audio_root", "data.parallel_text_data"), Refused("/no/folder")),
        **dict.fromkeys(("data.tgt_lang", "data.encoding"), In("speech/test_audio.py")),
        "data.langpairs": "[en-de]",
        "data.batch_size": "2",
        "data.update_mix_data": ("true", "data.batches_per_update=3"),
        "data.max_source_positions": "40",
        **dict.fromkeys(("data.max_positions_text", "data.max_target_positions"), "3"),
        "data.mask_text_type": ("tail", "data.mask_text_ratio=0.5"),
        "data.noise_token": ("'</s>'", "data.mask_text_ratio=0.5"),
        "tokenizer.vocab_size": "262",
        "model.shared_layers": "2",
        "guide_after_steps": ("9", "guide_alpha=0.5"),
    },
    "prepare": {"gold_morphemes": Refused("/no/file")},
    "evaluate": SCORING
    | {
        "eval_data": "@/sets/blimp_filtered",
        "milestones": Refused("true"),
        "surprisal": "@/two/a.txt",
        "stimuli": In("evaluation/test_stimuli.py"),
        **dict.fromkeys(("start_token", "within_word"), In("evaluation/test_suites.py")),
        "model.loops": In("objectives/test_own_parts.py"),
        "word_boundary": In("evaluation/test_reading.py"),
        **COLUMNS,
        "backend": Refused("mlm"),
        "tasks": "blimp",
    },
    "finetune": SCORING
    | RECIPE
    | {
        "eval_data": "@/plain.csv",
        "tasks": "mrpc",
        **{
            key: (value, "eval_data=@/table.csv", "text_columns=text")
            for key, value in [("text_columns", "other"), ("label_column", "level"), ("metric", "matthews")]
        },
    },
    "submit": SCORING
    | {f"finetune.{key}": value for key, value in RECIPE.items()}
    | {
        "eval_data": "@/sets",
        "backend": Refused("mlm"),
        "track": "strict",
        "milestones": Refused("/no/folder"),
        "check": Refused("true"),
    },
    "report": {
        "runs": "@/runs/1",
        "baseline": "amlm",
        "names": "[A,B]",
        "models": Refused("@/runs"),
        "metrics": "demo",
        "decimals": "1",
        **dict.fromkeys(("by_phenomenon", "spread", "chance"), In("reporting/test_effects.py")),
        "output_dir": In("test_output.py"),
    },
    "export": {
        "checkpoint": Refused("@/two"),
        "license": "mit",
        "trust_remote_code": In("models/test_own_exports.py"),
        **dict.fromkeys(("output_dir", "private"), In("models/test_export_command.py")),
        "push_to_hub": Refused("a/b/c"),
    },
    "merge": {"models": "[@/model,@/model]", "weights": "[1,2]", "output_dir": In("test_output.py")},
    "counts": dict.fromkeys(("data_file", "token_counts_dump", "vocab_size", "overwrite"), In("test_counts.py")),
    "curate": {
        "dataset_pq_path": "@/fewer.jsonl",
        "model_dir": "@/model",
        "stem": "other",
        **dict.fromkeys(("export_dir", "encoding", "filters.keyphrase.phrases"), In("curation/test_curate.py")),
        "tsv_quotes": In("corpus/test_records.py"),
        **{f"columns.{key}": Refused("absent") for key in ("id", "system_prompt", "question", "response")},
        **{f"templates.{key}": "'Say {question}'" for key in ("with_system", "without_system")},
        "templates.text": "'{output}'",
        **dict.fromkeys(("filters.missing.columns", "filters.characters.columns"), "[id]"),
        "filters.characters.allowed": "''",
        "filters.blocked_prompt.origins": "[cot]",
        "filters.blocked_prompt.prompts": "[]",
    },
    "speech.transcribe": {
        "model_path": Refused("@/two"),
        "input": "@/toy/test_de.tsv",
        "infer_target_lang": "de",
        "device": Refused("mps"),
        **dict.fromkeys(("audio_root", "references"), Refused("/no/file")),
        "max_source_positions": Refused("1"),
        "max_positions_text": (Refused("1"), "input=@/toy/text/train.en-fr.en"),
        **dict.fromkeys(("output_dir", "overwrite", "encoding", "batch_size"), In("speech/test_commands.py")),
        "skip_bad_audio": In("speech/test_commands.py"),
        "max_tokens": Refused("0"),
        "beam": "1",
        "length_penalty": In("speech/test_model.py"),
    },
}
SPEECH = ["data.train=[@/toy/train.tsv,@/toy/train_de.tsv]", "data.valid=[@/toy/test.tsv]", "cache_dir=@/cache"]
SPEECH += ["data.parallel_text_data=@/toy/text", "data.langpairs=[en-de,en-fr]", "logger=none", "data.max_tokens=200"]
SPEECH += [*(f"model.{key}={value}" for key, value in TINY.items()), "trainer.max_steps=6", "run_dir=out"]
SPEECH += ["trainer.log_every_n_steps=1", "validation.at_start=false"]
USUAL = {
    "train": ["trainer.max_steps=4", "run_dir=out", "validation.max_tokens=200"],
    "speech.train": SPEECH,
    "prepare": ["data.train=@/two", "cache_dir=@/cache"],
    "evaluate": ["model_path=@/model", "eval_data=@/sets", "output_dir=out"],
    "finetune": [
        "model_path=@/model",
        "eval_data=@/glue",
        "output_dir=out",
        "cache_dir=cache",
        "epochs=1",
        "batch_size=8",
    ],
    "submit": [
        "model_path=@/model",
        "eval_data=@/glue",
        "output_dir=out",
        "finetune.epochs=1",
        "finetune.batch_size=8",
    ],
    "report": ["runs=@/runs", "output_dir=out"],
    "export": ["checkpoint=@/run", "output_dir=out"],
    "merge": ["models=[@/model,@/other]", "output_dir=out"],
    "counts": [],
    "curate": [
        *("dataset_pq_path=@/rows.jsonl", "model_dir=@/llama", "export_dir=out", "response_init_token=5"),
        *("seqlen_limit=200", "num_total_samples=8", "calibration_subset_size=2"),
    ],
    "speech.transcribe": ["model_path=@/speech", "input=@/toy/test.tsv", "output_dir=out"],
}
# What an option needs, so that its keys can show.
NEEDS = {
    "tokenizer=pretrained": ["tokenizer.path=@/run/model", "tokenizer.morfessor_model_path=@/morfessor.txt"],
    "tokenizer=segmented": ["tokenizer.table=@/cuts.csv"],
    "curriculum=column": ["curriculum.column=level", "data.train=@/table.csv"],
    "curriculum=function": ["curriculum.function=builtins.len"],
    "curriculum=model": ["curriculum.model_path=@/model"],
    "curriculum=sources": ["curriculum.sources=[a,b]", "data.train=@/two"],
    "model=gpt2": ["objective=clm"],
    "masking=amlm_paper": ["masking.amlm_update_interval=1"],
}


def leaves(tree):
    """A mapping that users fill in is one key."""
    return {
        key.partition(".overrides.")[0] + ".overrides" * (".overrides." in key): v for key, v in flatten(tree).items()
    }


def cases():
    for command in COMMANDS:
        keys = leaves(OmegaConf.to_container(load_config(command)))
        if command == "prepare":
            # It hands the others to the code of train.
            keys = keys.keys() - leaves(OmegaConf.to_container(load_config("train")))
        keys = [key for key in keys if not key.endswith("_target_") and not key.startswith(("choices.", "overridden"))]
        yield from ((command, None, key) for key in sorted(keys) if command != "train" or "tokenizer." not in key)
    seen = {"babylm.models.gpt_bert.GptBert"}
    for group in ("tokenizer", "packing", "curriculum", "shuffle", "masking", "objective", "model", "optimizer"):
        for option in sorted(options(group), key=lambda name: (name not in ("gpt2", "rotary_tiny"), name)):
            section = read_yaml(CONF / group / f"{option}.yaml")
            if (target := section.pop("_target_", None)) and target not in seen:
                seen.add(target)
                yield from (("train", f"{group}={option}", key) for key in leaves({group: section}))


@pytest.fixture(scope="module")
def inputs(lab, tmp_path_factory):
    root, lines = tmp_path_factory.mktemp("inputs"), lab.lines
    write_text(root / "two/a.txt", "\n\n".join(lines[:60]))
    write_text(root / "two/b.txt", "\n\n".join(lines[60:400]))
    write_text(root / "talk.cha", "".join(f"*{['MOT', 'CHI'][n % 2]}:\t{line}\n" for n, line in enumerate(lines[:200])))
    columns = {"text": lines[:200], "other": lines[200:400], "label": [0, 1] * 100, "level": [0, 0, 1, 2] * 50}
    pd.DataFrame(columns | {"place": range(200)}).to_csv(root / "table.csv", index=False)
    pd.DataFrame(columns)[["text", "label"]].to_csv(root / "plain.csv", index=False)
    words = sorted({word for line in lines for word in line.split() if word.isalpha() and len(word) > 4})
    write_text(root / "cuts.csv", "".join(f"{word},{word[:2]} {word[2:]}\n" for word in words))
    write_text(root / "morfessor.txt", "".join(f"1 {word[:2]} + {word[2:]}\n" for word in words))
    write_pairs(root / "sets/blimp_filtered/a.jsonl")
    write_pairs(root / "sets/supplement_filtered/a.jsonl", PAIRS[:3])
    write_glue(root / "all", train=43, valid=70)
    for file in (root / "all").glob("[rm][tr]*"):
        write_text(root / "glue/glue_filtered" / file.name, file.read_text())
    save(root / "model", model := small_model("gpt2", "causal"))
    model.transformer.wte.weight.data.neg_()
    save(root / "other", model)
    lab.whole(root / "run")
    simulated.save(root / "runs/1", *simulated.seeds([50.0]))
    simulated.save(root / "runs/2", simulated.simulated(1, {"eval/demo": 51.0, "valid/loss": 1}, simulated.AMLM))
    write_rows(root / "rows.jsonl", rows := make_rows(400))
    write_rows(root / "fewer.jsonl", rows[:300])
    make_tokenizer("llama").save_pretrained(root / "llama")
    (root / "toy").mkdir()
    write_toy(root / "toy")
    speech = [*(setting.replace("@", str(root)) for setting in SPEECH), f"run_dir={root / 'speech'}"]
    importlib.import_module("babylm.speech.train").train(load_config("speech.train", speech))
    return root


def digest(folder):
    """Of the results in `folder`, without the clock, and without the files and entries that only repeat settings."""
    found = {}
    for file in sorted(folder.rglob("*")):
        if file.name == "metrics.jsonl":
            found[file.name] = [json.loads(row) | {"train/tokens_per_s": 0} for row in file.read_text().splitlines()]
        elif file.name in ("details.json", "funnel.json"):
            content = json.loads(file.read_text())
            found[file.name] = [
                content.get(key) for key in ("origins", "track", "finetuning", "recipe" in content and "tasks")
            ]
        elif file.is_file() and file.suffix not in (".yaml", ".html", ".ckpt", ".pdf", ".svg"):
            is_result = file.name not in ("summary.json", ".babylm.json") and "work" not in file.parts
            if is_result and not (file.name == "README.md" and file.parent != folder):
                found[str(file.relative_to(folder))] = hashlib.sha256(file.read_bytes()).hexdigest()
    return found


@pytest.fixture(scope="module")
def outcome(lab, inputs, tmp_path_factory):
    @functools.cache
    def of(command, *settings):
        folder = tmp_path_factory.mktemp("key")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            if command == "train":
                own = lab.fit(folder / "out", *(s for s in settings if not s.startswith("run_dir")))[0]
                weights = [weight.sum().item() for weight in own.exported_weights().values()]
                return digest(folder / "out"), weights
            function = getattr(importlib.import_module(f"babylm.{command}"), command.rpartition(".")[2])
            function(load_config(command, settings))
        found = digest(folder / "out")
        shutil.rmtree(folder)
        return found

    return of


def by_rule(value):
    assert isinstance(value, int | float), "this key needs an entry in CHANGES"
    if isinstance(value, bool):
        return str(not value).lower()
    return str(2 * value or 1) if isinstance(value, int) else str(value / 2 or 0.3)


@pytest.mark.parametrize("command, option, key", list(cases()))
def test_a_key_takes_effect_or_is_refused(lab, inputs, outcome, monkeypatch, capsys, command, option, key):
    change = CHANGES[command].get((option, key), CHANGES[command].get(key))
    if isinstance(change, In):
        assert key.rpartition(".")[2] in (TESTS / change.file).read_text()
        return
    value, *context = change if type(change) is tuple else [change]
    if option == "tokenizer=pretrained":
        usual = lab.settings
        monkeypatch.setattr(lab, "settings", lambda *more: [s for s in usual(*more) if "vocab_size" not in s])

    def settings(*more):
        given = [*USUAL[command], *context, *([option, *NEEDS.get(option, ())] if option else ()), *more]
        return list({each.partition("=")[0]: each.replace("@", str(inputs)) for each in given}.values())

    if value is None:
        config = load_config(command, lab.settings(*settings()) if command == "train" else settings())
        value = by_rule(OmegaConf.select(config, key))
    before = outcome(command, *settings())
    if isinstance(value, Refused):
        with pytest.raises(UserError):
            outcome(command, *settings(f"{key}={value}"))
    elif isinstance(value, Idle):
        outcome(command, *settings(f"{key}={value}"))
        assert f"{key} has no effect" in capsys.readouterr().err
    else:
        assert outcome(command, *settings(f"{key}={value}")) != before


@pytest.mark.parametrize("command", [command for command, usual in USUAL.items() if "out" in " ".join(usual)])
def test_the_same_settings_give_the_same_outcome(inputs, outcome, command):
    """Otherwise every key would seem to have an effect."""
    settings = [each.replace("@", str(inputs)) for each in USUAL[command]]
    assert outcome(command, *settings) == outcome.__wrapped__(command, *settings)
