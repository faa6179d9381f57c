"""Writes a model as a Hugging Face folder.

A blueprint is all that an export needs besides the weights. It holds only built-in types, so a checkpoint can
carry it, and be exported without the cache or the corpus. The functions here run the code that a blueprint holds:
pass one from a file through `user_code.require_trusted` first.
"""

import copy
import json
import shutil
import site
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from babylm.errors import UserError, require
from babylm.files import atomic_folder, read_json, write_json, write_text
from babylm.hf.bundle import ENTRY, shipped
from babylm.hf.card import model_card
from babylm.hf.load import FORMAT_VERSION, carried_class, load_model, quiet_transformers
from babylm.hf.stages import COUNTS_FILE, SKETCH_FILE
from babylm.hf.user_code import all_files, own_code, own_name
from babylm.models.base import LanguageModel
from babylm.models.heads import AUTO_CLASSES, GPT_BERT, KIND_OF_BACKEND, PLAIN, Kind, model_class
from babylm.models.probing import agree, disturbed, one_line, probe_mode
from babylm.tokenization.code_isolation import write_loader
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.tokenization_babylm import AUTO_MAP, write_code

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_PROBE = "The unhappiest children weren't walking home.  Café, 42!"
_MODELING, _PIPELINE = "modeling_gpt_bert", "pipelines"
_USUAL_LENGTH = 512


def blueprint(model: LanguageModel, tokenizer_folder: Path, backend: str) -> dict[str, Any]:
    """`backend` is the scorer that suits the objective: causal, mlm, mntp or rtd."""
    code, kind, model_type = own_code(model), KIND_OF_BACKEND[backend], model.pretrained.config.model_type
    if code:
        fits = AUTO_CLASSES[kind] in set(code["recipe"]["models"]) - set(code["recipe"]["borrow_body"])
    else:
        fits = model_type == GPT_BERT or type(model.pretrained) is model_class(model_type, kind)
    require(
        fits,
        f"{type(model.pretrained).__name__} cannot be exported as a {kind} model, which this objective trains. "
        "Choose another objective, or extend the class with that head.",
    )
    tokenizer = load_tokenizer(tokenizer_folder)
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        files = [file for file in sorted(Path(scratch).iterdir()) if file.is_file()]
        texts = {file.name: file.read_bytes().decode() for file in files}
    config = json.loads(model.pretrained.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return {
        "format_version": FORMAT_VERSION,
        **({"code": code} if code else {}),
        "backend": backend,
        "config": config,
        "tokenizer": texts,
        "probe": {"text": _PROBE, "ids": list(tokenizer(_PROBE, verbose=False)["input_ids"])},
    }


def materialise(blueprint: Mapping[str, Any], weights: Mapping[str, Tensor]) -> "PreTrainedModel":
    """A copy of the weights on their device, in eval mode, under the class that suits the backend."""
    from transformers import CONFIG_MAPPING

    require(
        blueprint["format_version"] <= FORMAT_VERSION,
        "This checkpoint was written by a newer babylm. Upgrade babylm to export it.",
    )
    settings, code, kind = (
        copy.deepcopy(blueprint["config"]),
        blueprint.get("code"),
        KIND_OF_BACKEND[blueprint["backend"]],
    )
    with torch.random.fork_rng(devices=[]):
        chosen = carried_class(code, kind) if code else model_class(settings["model_type"], kind)
        require(chosen, f"This model has no {kind} head, so backend={blueprint['backend']} does not suit it.")
        if code:
            settings["model_type"] = code["recipe"]["model_type"]
        is_native = not code and settings["model_type"] != GPT_BERT
        config = (CONFIG_MAPPING[settings["model_type"]] if is_native else chosen.config_class).from_dict(settings)
        config.babylm_backend, config.babylm_format_version = blueprint["backend"], FORMAT_VERSION
        if code or is_native:
            model = chosen(config).float()
        else:
            # GPT-BERT has nothing but weights, and drawing them would take most of the time.
            with torch.device("meta"):
                model = chosen(config).float()
            model.to_empty(device="cpu")
    if code and model.can_generate() and not getattr(config, "caches", False):
        # The user's code may look at earlier tokens in ways that a cache knows nothing of.
        model.generation_config.use_cache = False
    model.load_state_dict(weights)
    return model.to(next(iter(weights.values())).device).eval()


def require_faithful(blueprint: Mapping[str, Any], live: LanguageModel) -> None:
    """Refuse a model whose export would give other logits than training does. `live` is left as it was."""
    with probe_mode(live), disturbed(live), tempfile.TemporaryDirectory() as scratch, quiet_transformers():
        weights = live.pretrained.state_dict()
        try:
            if "code" in blueprint:
                # Only a round trip shows what becomes of the user's buffers and tied weights.
                with _elsewhere(_name(live)) if blueprint["code"]["files"] else nullcontext():
                    _save(Path(scratch), blueprint, materialise(blueprint, weights))
                    exports = {kind: load_model(scratch, kind, trust_remote_code=True) for kind in _kinds(blueprint)}
            else:
                backends = {kind: "causal" if kind == "causal" else blueprint["backend"] for kind in _kinds(blueprint)}
                exports = {kind: materialise({**blueprint, "backend": b}, weights) for kind, b in backends.items()}
            for kind, exported in exports.items():
                _compare(exported, kind, live)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"{_name(live)} cannot be exported: its class does not rebuild it ({one_line(error)})."
            ) from error


@contextmanager
def _elsewhere(name: str) -> Iterator[None]:
    """As on another machine: the user's code runs in an empty folder, and may open none of their files."""
    path, here = sys.path[:], Path.cwd()
    opened = _watching_files()
    try:
        sys.path[:] = [entry for entry in path if Path(entry).resolve() != here]
        with tempfile.TemporaryDirectory() as empty, chdir(empty):
            opened.append([])
            yield
        missed = next(iter(opened[-1]), None)
    except UserError:
        raise
    except Exception as error:
        # A library that is written in Rust raises a bare Exception.
        if not isinstance(error, OSError) and "No such file" not in str(error):
            raise
        missed = one_line(error)
    finally:
        sys.path[:] = path
        opened.clear()
    require(
        missed is None,
        f"{name} cannot be exported: it reads a file that its export does not hold ({missed}). For the tokens' texts, "
        "give its constructor the argument vocabulary. Read initial values in start_from_counts.",
    )


@cache
def _watching_files() -> list[list[str]]:
    """While the result holds a list, that gets each file that an export's code opens. The hook stays for good."""
    from huggingface_hub.constants import HF_HOME, HF_HUB_CACHE

    opened: list[list[str]] = []
    # Another machine has these too, or can fetch them.
    installed = (
        sys.prefix,
        sys.base_prefix,
        site.getusersitepackages(),
        HF_HUB_CACHE,
        HF_HOME,
        "/proc/",
        "/sys/",
        "/dev/",
    )

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if opened and event == "open" and isinstance(arguments[0], str | Path) and arguments[1] in ("r", "rb"):
            callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())]
            own = next((place for place, caller in enumerate(callers) if caller.startswith("carried_")), None)
            is_users = own is not None and not any(
                "importlib" in caller or "linecache" in caller for caller in callers[:own]
            )
            if is_users and not str(arguments[0]).startswith(installed):
                opened[-1].append(str(arguments[0]))

    sys.addaudithook(watch)
    return opened


def write_export(
    folder: Path,
    blueprint: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    facts: Mapping[str, Any],
    live: LanguageModel | None = None,
) -> None:
    """Replace `folder` with an export that has been loaded again and checked: against `live`, which holds `weights`."""
    model = materialise(blueprint, {name: weight.cpu() for name, weight in weights.items()})
    with atomic_folder(Path(folder)) as draft, torch.random.fork_rng(devices=[]), quiet_transformers():
        _save(draft, blueprint, model)
        _save_tokenizer(draft, blueprint["tokenizer"], _max_length(model, facts))
        _attach_pipelines(draft, blueprint)
        write_card(draft, facts)
        if "sketch" in blueprint:
            np.save(draft / SKETCH_FILE, np.frombuffer(bytes.fromhex(blueprint["sketch"]), "<u8"))
        if "counts" in blueprint:
            np.save(draft / COUNTS_FILE, np.array(blueprint["counts"], dtype=np.int64))
        _verify(draft, blueprint, model, live)


def _save(folder: Path, blueprint: Mapping[str, Any], model: "PreTrainedModel") -> None:
    model.save_pretrained(folder)
    config = read_json(folder / "config.json")
    if "code" in blueprint or config["model_type"] == GPT_BERT:
        config |= _attach_code(folder, blueprint)
        # Without it, the pipelines of transformers 4 load no tokenizer for an architecture of our own.
        config["tokenizer_class"] = json.loads(blueprint["tokenizer"]["tokenizer_config.json"])["tokenizer_class"]
    write_json(folder / "config.json", _with_older_rope_keys(config))
    # safetensors writes a file that only its owner can read.
    for file in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", file)


def _save_tokenizer(folder: Path, files: Mapping[str, str], max_length: int) -> None:
    for name, text in files.items():
        require(Path(name).name == name, f"The checkpoint names a file outside the export: {name}.")
        write_text(folder / name, text)
    # Only here: the cached tokenizer serves runs of any length.
    config = json.loads(files["tokenizer_config.json"]) | {"model_max_length": max_length, "padding_side": "right"}
    if "auto_map" in config:
        # As with the model, an older checkpoint gets the installed code.
        write_code(folder)
        config["auto_map"] = AUTO_MAP
    write_json(folder / "tokenizer_config.json", config)


def _max_length(model: "PreTrainedModel", facts: Mapping[str, Any]) -> int:
    """The rows of training. A model may take longer ones, but has learnt nothing about their positions."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    return facts.get("config", {}).get("data", {}).get("max_seq_len") or (
        limit if 0 < limit < _USUAL_LENGTH else _USUAL_LENGTH
    )


def write_card(folder: Path, facts: Mapping[str, Any]) -> None:
    """`facts` is a run's summary, or the part known so far, with its resolved settings under "config"."""
    model, tokenizer = (read_json(Path(folder) / name) for name in ("config.json", "tokenizer_config.json"))
    write_text(Path(folder) / "README.md", model_card(model, facts, tokenizer.get("model_max_length")))


def _attach_code(folder: Path, blueprint: Mapping[str, Any]) -> dict[str, Any]:
    """Write the model's code into `folder`, and return the entries of config.json that point to it."""
    backend, code = blueprint["backend"], blueprint.get("code")
    entries: dict[str, Any] = {}
    if code:
        files = all_files(code)
        classes = {auto: own_name(auto) for auto in ["AutoConfig", *code["recipe"]["models"]]}
        entries["babylm_code"] = {"recipe": code["recipe"], "files": list(code["files"])}
    else:
        files = shipped(_MODELING, "fast_ops", "hf_ops")
        heads = ["ForSequenceClassification", "ForTokenClassification"]
        heads += [] if backend == "rtd" else ["ForMaskedLM", "ForCausalLM"]
        classes = {"AutoConfig": "GptBertConfig", "AutoModel": "GptBertModel"}
        classes |= {f"AutoModel{head}": f"GptBert{head}" for head in heads}
    entries["auto_map"] = _write_modules(folder, files, ENTRY if code else _MODELING, classes)
    return entries


def _attach_pipelines(folder: Path, blueprint: Mapping[str, Any]) -> None:
    """Those that transformers' own would get wrong."""
    config, tokenizer, wanted = read_json(folder / "config.json"), load_tokenizer(folder), {}
    # Our own classes see to it themselves, also when the pipeline is handed a loaded model.
    if blueprint["backend"] == "mntp" and config["model_type"] not in (GPT_BERT, PLAIN):
        wanted["fill-mask"] = ("NextTokenFillMaskPipeline", AUTO_CLASSES["masked"])
    first, both = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in ("a", "a a"))
    generates = blueprint["backend"] == "causal" or AUTO_CLASSES["causal"] in config.get("auto_map", {})
    if generates and tokenizer.decode(first) + tokenizer.decode(both[len(first) :]) != tokenizer.decode(both):
        wanted["text-generation"] = ("SpacedTextGenerationPipeline", AUTO_CLASSES["causal"])
    if wanted:
        names = _write_modules(folder, shipped(_PIPELINE), _PIPELINE, {task: wanted[task][0] for task in wanted})
        entries = {task: {"impl": names[task], "pt": [wanted[task][1]], "tf": []} for task in wanted}
        write_json(folder / "config.json", config | {"custom_pipelines": entries})


def _write_modules(folder: Path, files: Mapping[str, str], main: str, classes: Mapping[str, str]) -> dict[str, str]:
    """Write `files` and a loader for the `classes` of `main`. Returns the classes as config.json names them."""
    for stem, text in files.items():
        write_text(folder / f"{stem}.py", text)
    loader, _ = write_loader(folder, main, classes.values(), files)
    return {key: f"{loader.stem}.{name}" for key, name in classes.items()}


def _with_older_rope_keys(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 does not know `rope_parameters`, and would fall back to its defaults in silence."""
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" not in rope:
        return config
    older = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if config["model_type"].removeprefix("babylm_") == "gpt_neox":
        older = {
            "rotary_emb_base": older["rope_theta"],
            "rotary_pct": older.get("partial_rotary_factor", 1.0),
        }
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = config["rope_parameters"]
    return older | config


def _verify(folder: Path, blueprint: Mapping[str, Any], saved: "PreTrainedModel", live: LanguageModel | None) -> None:
    probe = blueprint["probe"]
    if list(load_tokenizer(folder)(probe["text"], verbose=False)["input_ids"]) != probe["ids"]:
        raise RuntimeError("The exported tokenizer gives other ids than the one used in training.")
    kind, *others = _kinds(blueprint)
    loaded = load_model(folder, kind, trust_remote_code=True)
    input_ids = _probe_ids(saved)
    with probe_mode(saved):
        expected, found = saved(input_ids=input_ids).logits, loaded(input_ids=input_ids).logits
    # A network may rule a token out with minus infinity.
    finite = expected.logsumexp(-1).isfinite().all()
    require(finite, "The model's logits are not finite. Train with a lower optimizer.lr.")
    if live is not None:
        with probe_mode(live):
            _compare(loaded, kind, live)
            for other in others:
                _compare(load_model(folder, other, trust_remote_code=True), other, live)
    elif not torch.allclose(found, expected, rtol=1e-4, atol=1e-4):
        raise RuntimeError("The exported model gives other logits than the one that was trained.")


def _kinds(blueprint: Mapping[str, Any]) -> list[Kind]:
    """The heads under which the model may have been trained. A hybrid's export names mntp."""
    code, kind = blueprint.get("code"), KIND_OF_BACKEND[blueprint["backend"]]
    both = AUTO_CLASSES["causal"] in code["recipe"]["models"] if code else blueprint["config"]["model_type"] == GPT_BERT
    return [kind, "causal"] if both and blueprint["backend"] == "mntp" else [kind]


def _probe_ids(model: "PreTrainedModel") -> Tensor:
    config = model.config.get_text_config()
    # RoBERTa spends a few of its positions on padding.
    length = min(24, max(2, (getattr(config, "max_position_embeddings", None) or 64) - 4))
    ids = torch.randint(config.vocab_size, (2, length), generator=torch.Generator().manual_seed(0))
    return ids.masked_fill(ids == (config.pad_token_id or 0), config.vocab_size - 1)


def _compare(exported: "PreTrainedModel", kind: Kind, live: LanguageModel) -> None:
    weight = next(live.parameters())
    input_ids = _probe_ids(exported).to(weight.device)
    found = exported.to(weight.device, weight.dtype)(input_ids=input_ids).logits.flatten(0, 1)
    # Training takes other ways when it scores few positions.
    few = torch.arange(1, len(found), 3, device=weight.device)
    for positions, wanted in [(None, found), (few, found[few])]:
        require(
            agree(wanted, live(input_ids, None, kind == "causal", positions)),
            f"{_name(live)} cannot be exported: rebuilt from its class and weights, it gives other logits than in "
            "training. Make every change inside the network's classes, keep random values in saved buffers, and let "
            "a head treat each position by itself.",
        )


def _name(live: LanguageModel) -> str:
    return getattr(live.pretrained.config, "own_classes", {}).get("network", type(live.pretrained)).__name__
