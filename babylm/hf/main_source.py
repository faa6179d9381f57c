"""Writes a module for classes of `__main__`: a notebook, or a script that must not run again.

It starts from the live objects, since only they tell which cell defined a name last and what a variable holds.
"""

import ast
import graphlib
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import torch

from babylm.errors import UserError, require
from babylm.hf.bundle import changed_by, first_line, globals_read, joined, source_of

# multiprocessing gives a script the second name in the processes that it spawns.
MAIN = ("__main__", "__mp_main__")
_MAX_ELEMENTS = 10_000


def main_source(classes: Sequence[type]) -> str:
    methods = [method for each in classes for method in _functions(each)]
    namespace = methods[0].__globals__ if methods else vars(sys.modules[classes[0].__module__])
    for each in classes:
        require(
            namespace.get(each.__name__) is each,
            f"{each.__name__} cannot be exported: its name now stands for something else. Use its latest definition.",
        )
    statements: dict[str, str] = {}
    imports: set[str] = set()
    waiting = [each.__name__ for each in classes]
    while waiting:
        name = waiting.pop()
        if name not in statements and name in namespace and not name.startswith("__"):
            statements[name] = _statement(name, namespace, imports)
            imports.update(_submodule_imports(statements[name], namespace))
            waiting += sorted(globals_read(statements[name]))
    imports |= {text for text in statements.values() if text.startswith(("import ", "from "))}
    rest = {name: text for name, text in sorted(statements.items()) if text not in imports}
    earlier = {name: sorted(globals_read(text, in_functions=False) & set(rest) - {name}) for name, text in rest.items()}
    future = ["from __future__ import annotations"] * ("annotations" in namespace)
    order = graphlib.TopologicalSorter(earlier).static_order()
    return joined([*future, *sorted(imports), *(rest[name] for name in order)])


def present_source(module: str, names: Iterable[str]) -> str:
    """The definitions and present values that `names` need, as far as they can be told. It need not run."""
    namespace, statements, waiting = vars(sys.modules[module]), dict[str, str](), sorted(names)
    while waiting:
        name = waiting.pop()
        if name not in statements and name in namespace and not name.startswith("__"):
            with suppress(UserError):
                statements[name] = _statement(name, namespace, set())
                waiting += sorted(globals_read(statements[name]))
    # A counter or a log has another value after each run.
    logs = {name for text in statements.values() for name in changed_by(text)}
    kept = (text for name, text in sorted(statements.items()) if name not in logs or callable(namespace[name]))
    return "\n".join(kept)


def _statement(name: str, namespace: dict[str, Any], imports: set[str]) -> str:
    value = namespace[name]
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
    if _is_defined_here(value) and value.__qualname__ == name:
        return _definition(value, namespace)
    if origin := _origin(value, name):
        return f"from {origin[0]} import {origin[1]}" + f" as {name}" * (name != origin[1])
    try:
        return f"{name} = {_expression(value, namespace, imports)}"
    except TypeError:
        raise UserError(
            f"The model uses the global {name} (a {type(value).__name__}) of your script or notebook, which an export "
            "cannot carry. Make it a setting of the model, or move the model to a file of its own."
        ) from None


def _is_defined_here(value: Any) -> bool:
    return getattr(value, "__module__", None) in MAIN and hasattr(value, "__qualname__")


def _origin(value: Any, name: str = "") -> tuple[str, str] | None:
    """The shortest module path and the name by which `value` can be imported."""
    parts = str(getattr(value, "__module__", MAIN[0])).split(".")
    for end in range(1, len(parts) + 1) if parts[0] not in MAIN else ():
        for attribute in (name, getattr(value, "__name__", "")):
            if attribute and getattr(sys.modules.get(module := ".".join(parts[:end])), attribute, None) is value:
                return module, attribute
    return None


def _expression(value: Any, namespace: dict[str, Any], imports: set[str]) -> str:
    def of(item: Any) -> str:
        return _expression(item, namespace, imports)

    kind = type(value)
    if kind is float and not abs(value) < float("inf"):
        return f"float('{value}')"
    if kind in (NoneType, bool, int, float, str, bytes):
        return repr(value)
    if kind is dict:
        return "{" + ", ".join(f"{of(key)}: {of(item)}" for key, item in value.items()) + "}"
    if kind in (list, tuple, set, frozenset):
        items = sorted(map(of, value)) if kind in (set, frozenset) else map(of, value)
        return f"{kind.__name__}([{', '.join(items)}])"
    if kind is torch.dtype or (kind is torch.Tensor and value.numel() <= _MAX_ELEMENTS):
        imports.add("import torch")
        return str(value) if kind is torch.dtype else f"torch.tensor({of(value.tolist())}, dtype={value.dtype})"
    if _is_defined_here(value) and namespace.get(name := value.__qualname__) is value:
        return str(name)
    if origin := _origin(value):
        alias = "_".join(["", *origin]).replace(".", "_")
        imports.add(f"from {origin[0]} import {origin[1]} as {alias}")
        return alias
    raise TypeError


def _submodule_imports(source: str, namespace: dict[str, Any]) -> Iterator[str]:
    """`import torch` does not bring every submodule that `torch.a.b` may name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and (path := ast.unparse(node)) in sys.modules:
            root = path.partition(".")[0]
            if namespace.get(root) is sys.modules.get(root):
                yield f"import {path}"


def _functions(value: Any) -> list[FunctionType]:
    """The functions whose code stands in the definition of `value`."""
    members = vars(value).values() if isinstance(value, type) else [value]
    found = [inspect.unwrap(getattr(member, "fget", member)) for member in members]
    prefix = f"{value.__qualname__}."
    return [
        each for each in found if isinstance(each, FunctionType) and f"{each.__code__.co_qualname}.".startswith(prefix)
    ]


def _definition(value: Any, namespace: dict[str, Any]) -> str:
    codes: list[CodeType] = [function.__code__ for function in _functions(value)]
    # A class without methods has no code to lead to its text: take the last cell that defines its name.
    cells = [name for name, entry in reversed(linecache.cache.items()) if len(entry) == 4 and entry[1] is None]
    for file in [codes[0].co_filename] if codes else [*filter(None, [namespace.get("__file__")]), *cells]:
        text = "".join(linecache.getlines(file))
        with suppress(SyntaxError):
            nodes = [
                node
                for node in ast.walk(ast.parse(text))
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__
                if not codes or first_line(node) <= codes[0].co_firstlineno <= (node.end_lineno or 0)
            ]
            if nodes:
                return source_of(max(nodes, key=first_line), text)
    raise UserError(
        f"{value.__name__} cannot be exported: Python has not kept its source. Define it in a file or a notebook."
    )
