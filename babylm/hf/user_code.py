"""The code of an export whose model is not a stock one: what it consists of, when it may run, and running it.

A recipe names classes as "module:name". From it follow the user's files, and the entry file with one class for
each Auto class. Recipes are read from checkpoints and exports, so nothing in one is taken on trust.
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

_PROCESS = uuid.uuid4().hex


def reference(value: type) -> str:
    require(
        value.__qualname__.isidentifier(),
        f"{value.__name__} cannot be exported: it is defined inside a function or a class. Move it to the top level.",
    )
    return f"{'__main__' if value.__module__ in MAIN else value.__module__}:{value.__name__}"


def collect(recipe: Mapping[str, Any], classes: list[type]) -> dict[str, str]:
    """The user's files for `recipe`, whose live `classes` are given."""
    in_main = sorted({each for each in classes if each.__module__ in MAIN}, key=reference)
    if not in_main:
        return bundle(_own_classes(recipe), None)
    # Another process gets such classes without their source, so it travels on them.
    process, text = vars(in_main[0]).get("_babylm_source", (_PROCESS, ""))
    if process == _PROCESS or not all(f"class {each.__name__}" in text for each in in_main):
        text = main_source(in_main)
        in_main[0]._babylm_source = (_PROCESS, text)  # type: ignore[attr-defined]
    return bundle(_own_classes(recipe), text)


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
    recipe, files = code["recipe"], dict(code["files"])
    _check(recipe, files)
    named = {file_stem(each.partition(":")[0]) for each in _references(recipe)} | {"portable"}
    while missing := named.union(*map(siblings, files.values())) & set(SHIPPED) - set(files):
        files |= shipped(*missing)
    return files | {ENTRY: _entry(recipe)}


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


def _references(recipe: Mapping[str, Any]) -> list[str]:
    bases = [base for each in recipe["models"].values() for base in each]
    return sorted({recipe["config"], recipe["trained"], *recipe["own_classes"].values(), *bases})


def _is_installed(module: str) -> bool:
    return is_shipped(module) or module.startswith("transformers.models.")


def _own_classes(recipe: Mapping[str, Any]) -> dict[str, set[str]]:
    _check(recipe, [])
    found: dict[str, set[str]] = {}
    for module, _, name in (each.partition(":") for each in _references(recipe)):
        if not _is_installed(module):
            found.setdefault(module, set()).add(name)
    return found


def _check(recipe: Mapping[str, Any], stems: Any) -> None:
    """These names become paths and Python code."""
    for each in _references(recipe):
        require(re.fullmatch(r"\w+(\.\w+)*:\w+", each), f"The model's class {each!r} has no name that can be imported.")
    for name in [*stems, *recipe["models"]]:
        require(name.isidentifier(), f"The model's code names {name!r}, which is not a name that can be imported.")
    require(not {*SHIPPED, ENTRY} & set(stems), "The model's code takes the name of one of babylm's files.")


def _entry(recipe: Mapping[str, Any]) -> str:
    names: dict[str, str] = {}
    imports = []
    for each in _references(recipe):
        module, _, name = each.partition(":")
        source = module if module.startswith("transformers.models.") else f".{file_stem(module)}"
        names[each] = f"_{len(names)}_{name}"
        imports.append(f"from {source} import {name} as {names[each]}")
    own_classes = ", ".join(f"{str(role)!r}: {names[each]}" for role, each in sorted(recipe["own_classes"].items()))
    lines = [
        '"""The classes that transformers loads for this model."""\n',
        "from .portable import Portable",
        *imports,
        f"\n\nclass OwnConfig({names[recipe['config']]}):",
        f"    model_type = {str(recipe['model_type'])!r}",
        f"    own_classes = {{{own_classes}}}\n",
        "    def __init__(self, **settings):\n        super().__init__(**settings)",
    ]
    for auto_class, bases in sorted(recipe["models"].items()):
        lines.append(f"\n\nclass {own_name(auto_class)}(Portable, {', '.join(names[base] for base in bases)}):")
        lines.append("    config_class = OwnConfig")
        if auto_class in recipe["borrow_body"]:
            lines.append(f"    body_from = {names[recipe['trained']]}")
    return "\n".join(lines) + "\n"
