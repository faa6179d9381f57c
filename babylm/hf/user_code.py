"""The code of an export whose model is not a stock one: what it consists of, when it may run, and running it.

A manifest, stored under "recipe", names classes as "module:name". From it follow the user's files, and the entry file
with one class for each Auto class. It is read from checkpoints and exports, so nothing in it is taken on trust.
"""

import hashlib
import importlib
import json
import linecache
import re
import sys
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from babylm.errors import UserError, require
from babylm.hf.bundle import ENTRY, SHIPPED, bundle, file_stem, is_shipped, module_file, shipped, siblings
from babylm.hf.main_source import MAIN, main_source
from babylm.models.base import LanguageModel
from babylm.models.heads import AUTO_CLASSES, GPT_BERT, PLAIN, Kind, model_class

_PROCESS = uuid.uuid4().hex


def reference(value: type) -> str:
    require(
        value.__qualname__.isidentifier(),
        f"{value.__name__} cannot be exported: it is defined inside a function or a class. Move it to the top level.",
    )
    return f"{'__main__' if value.__module__ in MAIN else value.__module__}:{value.__name__}"


def collect(manifest: Mapping[str, Any], classes: list[type]) -> dict[str, str]:
    """The user's files for `manifest`, whose live `classes` are given."""
    in_main = sorted({each for each in classes if each.__module__ in MAIN}, key=reference)
    if not in_main:
        return bundle(_own_classes(manifest), None)
    # Another process gets such classes without their source, so it travels on them.
    process, text = vars(in_main[0]).get("_babylm_source", (_PROCESS, ""))
    if process == _PROCESS or not all(f"class {each.__name__}" in text for each in in_main):
        text = main_source(in_main)
        in_main[0]._babylm_source = (_PROCESS, text)  # type: ignore[attr-defined]
    return bundle(_own_classes(manifest), text)


def require_trusted(code: Mapping[str, Any], source: Path) -> None:
    """Refuse the code in `source`, an export or a checkpoint, unless the user's own modules hold the same now."""
    wanted = _own_classes(code["recipe"])
    in_main = [getattr(sys.modules["__main__"], name, None) for name in sorted(wanted.get("__main__", ()))]
    files = [module_file(module) for module in wanted if module != "__main__"]
    # A module that came with the model vouches for nothing.
    usable = all(file and not file.is_relative_to(source.resolve()) for file in files)
    try:
        if usable and all(isinstance(each, type) and each.__module__ in MAIN for each in in_main):
            main = main_source(in_main) if in_main else None  # type: ignore[arg-type]
            if bundle(wanted, main) == code["files"]:
                return
    except (UserError, SyntaxError):
        pass
    raise UserError(
        f"{source} brings Python code ({', '.join(f'{stem}.py' for stem in code['files'])}) that no module of yours "
        "on PYTHONPATH has in this form. If you trust its authors, add trust_remote_code=true."
    )


def read_code(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    stored = config["babylm_code"]
    _check(stored["recipe"], stored["files"])
    files = {stem: folder / f"{stem}.py" for stem in stored["files"]}
    for file in files.values():
        require(file.is_file(), f"{folder} lacks {file.name}, a part of its model's code. Export the run again.")
    return {"recipe": stored["recipe"], "files": {stem: file.read_text("utf-8") for stem, file in files.items()}}


def all_files(code: Mapping[str, Any]) -> dict[str, str]:
    """The user's files, those of ours that they need, and the entry file, by stem."""
    manifest, files = code["recipe"], dict(code["files"])
    _check(manifest, files)
    named = {file_stem(each.partition(":")[0]) for each in _references(manifest)} | {"portable"}
    while missing := named.union(*map(siblings, files.values())) & set(SHIPPED) - set(files):
        files |= shipped(*missing)
    return files | {ENTRY: _entry(manifest)}


def run_code(code: Mapping[str, Any]) -> Any:
    """The entry module, in a package of its own. Our files in it are the installed ones."""
    package = f"carried_{hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:16]}"
    if f"{package}.{ENTRY}" not in sys.modules:
        files = all_files(code)
        sys.modules[package] = module = ModuleType(package)
        with tempfile.TemporaryDirectory() as folder:
            module.__path__ = [folder]
            for stem, text in files.items():
                if stem in SHIPPED:
                    sys.modules[f"{package}.{stem}"] = importlib.import_module(f"babylm.models.{stem}")
                    continue
                file = Path(folder, f"{stem}.py")
                file.write_text(text, "utf-8")
                # Tracebacks need the lines after the folder is gone.
                linecache.cache[str(file)] = (len(text), None, text.splitlines(keepends=True), str(file))
            for stem in [ENTRY, *code["files"]]:
                importlib.import_module(f"{package}.{stem}")
    return sys.modules[f"{package}.{ENTRY}"]


def own_name(auto_class: str) -> str:
    return "Own" + (auto_class.removeprefix("AutoModel") or "Model").removeprefix("Auto")


def _references(manifest: Mapping[str, Any]) -> list[str]:
    bases = [base for each in manifest["models"].values() for base in each]
    return sorted({manifest["config"], manifest["trained"], *manifest["own_classes"].values(), *bases})


def _is_installed(module: str) -> bool:
    return is_shipped(module) or module.startswith("transformers.models.")


def _own_classes(manifest: Mapping[str, Any]) -> dict[str, set[str]]:
    _check(manifest, [])
    found: dict[str, set[str]] = {}
    for module, _, name in (each.partition(":") for each in _references(manifest)):
        if not _is_installed(module):
            found.setdefault(module, set()).add(name)
    return found


def _check(manifest: Mapping[str, Any], stems: Any) -> None:
    """These names become paths and Python code."""
    for each in _references(manifest):
        require(re.fullmatch(r"\w+(\.\w+)*:\w+", each), f"The model's class {each!r} has no name that can be imported.")
    for name in [*stems, *manifest["models"]]:
        require(name.isidentifier(), f"The model's code names {name!r}, which is not a name that can be imported.")
    require(not {*SHIPPED, ENTRY} & set(stems), "The model's code takes the name of one of babylm's files.")


def _entry(manifest: Mapping[str, Any]) -> str:
    names: dict[str, str] = {}
    imports = []
    for each in _references(manifest):
        module, _, name = each.partition(":")
        source = module if module.startswith("transformers.models.") else f".{file_stem(module)}"
        names[each] = f"_{len(names)}_{name}"
        imports.append(f"from {source} import {name} as {names[each]}")
    own_classes = ", ".join(f"{str(role)!r}: {names[each]}" for role, each in sorted(manifest["own_classes"].items()))
    lines = [
        '"""The classes that transformers loads for this model."""\n',
        "from .portable import Portable",
        *imports,
        f"\n\nclass OwnConfig({names[manifest['config']]}):",
        f"    model_type = {str(manifest['model_type'])!r}",
        f"    own_classes = {{{own_classes}}}\n",
        "    def __init__(self, **settings):\n        super().__init__(**settings)",
    ]
    for auto_class, bases in sorted(manifest["models"].items()):
        lines.append(f"\n\nclass {own_name(auto_class)}(Portable, {', '.join(names[base] for base in bases)}):")
        lines.append("    config_class = OwnConfig")
        if auto_class in manifest["borrow_body"]:
            lines.append(f"    body_from = {names[manifest['trained']]}")
    return "\n".join(lines) + "\n"


# Decides which classes an export of a user's own model offers, and what each is made from.

_BODY, _CLASSIFIER = "AutoModel", "AutoModelForSequenceClassification"


def own_code(model: LanguageModel) -> dict[str, Any] | None:
    """The manifest and the files of an export of `model`; None if stock classes make it.

    It also keeps the source of a script's or a notebook's classes on them. So call it before they are sent to
    another process, where that source cannot be found.
    """
    from transformers import PreTrainedModel

    pretrained = model.pretrained
    require(
        isinstance(pretrained, PreTrainedModel),
        f"{type(pretrained).__name__} cannot be exported: `pretrained` has to be a transformers model. "
        "Name a plain nn.Module as model._target_ instead.",
    )
    trained, config = type(pretrained), pretrained.config
    own_classes = dict(getattr(config, "own_classes", {}))
    stock = next((each for each in trained.__mro__ if _is_stock(each)), None)
    require(
        stock,
        f"{trained.__name__} cannot be exported: it extends neither GPT-BERT nor a language model of transformers. "
        "Write it as a plain nn.Module instead.",
    )
    assert stock is not None
    if trained is stock and not own_classes and _is_stock(type(config)):
        return None
    model_type = stock.config_class.model_type  # type: ignore[attr-defined]
    models, others = (_plain if model_type == PLAIN else _extended)(pretrained, model_type)
    manifest = {
        # Under its own type, transformers would load the stock class in silence.
        "model_type": model_type if model_type in (GPT_BERT, PLAIN) else f"babylm_{model_type}",
        "config": reference(type(config)),
        "trained": reference(trained),
        "own_classes": {role: reference(each) for role, each in own_classes.items()},
        "models": {auto: [reference(base) for base in bases] for auto, bases in (models | others).items()},
        "borrow_body": sorted(others) if trained is not stock else [],
    }
    classes = [type(config), trained, type(pretrained.base_model), *own_classes.values()]
    return {"recipe": manifest, "files": collect(manifest, classes)}


def _is_stock(value: type) -> bool:
    return value.__module__.startswith(("transformers.models.", "babylm.models.modeling_"))


_Models = dict[str, list[type]]


def _plain(pretrained: Any, _: str) -> tuple[_Models, _Models]:
    """The classes with the trained head, and those without it."""
    from babylm.models import modeling_plain as modeling

    config = pretrained.config
    kinds: list[Kind] = ["causal" if kind == "causal" else "masked" for kind in config.attention_kinds]
    if isinstance(pretrained, modeling.PlainForTokenClassification):
        kinds = ["replaced"]
    others: _Models = {_BODY: [modeling.PlainModel], _CLASSIFIER: [modeling.PlainForSequenceClassification]}
    return {AUTO_CLASSES[kind]: [model_class(PLAIN, kind)] for kind in kinds}, others if config.hidden_size else {}


def _extended(pretrained: Any, model_type: str) -> tuple[_Models, _Models]:
    import transformers

    from babylm.models import modeling_gpt_bert as modeling

    trained = type(pretrained)
    stock = {auto: model_class(model_type, kind) for kind, auto in AUTO_CLASSES.items()}
    models: _Models = {auto: [trained] for auto, each in stock.items() if each and issubclass(trained, each)}
    others: _Models = {_BODY: [type(pretrained.base_model)]}
    if model_type != GPT_BERT:
        config_class = transformers.CONFIG_MAPPING[model_type]
        classifier = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING.get(config_class, None)
        return models, others | ({_CLASSIFIER: [classifier]} if classifier else {})
    others[_CLASSIFIER] = [modeling.GptBertForSequenceClassification]
    detector = stock.pop(AUTO_CLASSES["replaced"])
    if not issubclass(trained, detector):
        others[AUTO_CLASSES["replaced"]] = [detector]
        # The other attention is stock GPT-BERT's forward on the trained class, unless that has one of its own.
        if any(trained.forward is each.forward for each in stock.values()):
            own = [] if _is_stock(trained) else [trained]
            models = {auto: [each, *own] for auto, each in stock.items()} | models
    return models, others
