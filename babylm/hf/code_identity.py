"""A fingerprint of what a user's class or function does: its source, and that of all theirs that it uses."""

import ast
import sys
import tokenize
from importlib.machinery import ModuleSpec

from babylm.cache import fingerprint
from babylm.hf.bundle import excerpt, globals_read, imports_of, is_own, module_file
from babylm.hf.main_source import present_source

# A summary has their versions.
_LIBRARIES = ("babylm", "lightning", "pytorch_lightning", "torch", "transformers")
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_as_imported: dict[str, tuple[ModuleSpec | None, str]] = {}


def code_fingerprint(path: str) -> str | None:
    """Of the imported object at a dotted `path`; None for a library's. Comments and layout do not count."""
    parts = path.replace(":", ".").split(".")
    end = next((end for end in range(len(parts) - 1, 0, -1) if ".".join(parts[:end]) in sys.modules), 0)
    if not end or parts[0] in _LIBRARIES:
        return None
    module = ".".join(parts[:end])
    if module != "__main__" and not is_own(module, {parts[0]}):
        return None
    wanted, texts, waiting = {module: {parts[end]}}, {}, [module]
    while waiting:
        module = waiting.pop()
        texts[module] = text = (present_source if module == "__main__" else _needed)(module, wanted[module])
        words = {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(ast.parse(text))}
        for _, _, source, name in imports_of(module, text):
            names = words if name in (None, "*") else {name}
            is_users = source.partition(".")[0] not in _LIBRARIES and is_own(source, {parts[0]})
            if is_users and not names <= wanted.get(source, set()):
                wanted.setdefault(source, set()).update(names)
                waiting.append(source)
    return fingerprint(parts[end:], sorted(map(_without_prose, texts.values())))


def _needed(module: str, names: set[str]) -> str:
    """What `names` need, so that another class may be added to their file."""
    text = _text(module)
    body = ast.parse(text).body
    defined = {node.name for node in body if isinstance(node, _DEFINITIONS)}
    # A call of one of the file's functions, also as a decorator, may change anything.
    calls = [ast.unparse(node) for node in body if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    calls = [call for call in calls if call.partition("(")[0] in defined]
    registered = {
        node.name
        for node in body
        if isinstance(node, _DEFINITIONS) and any(globals_read(ast.unparse(d)) & defined for d in node.decorator_list)
    }
    return "\n".join([excerpt(text, names.union(registered, *map(globals_read, calls))), *calls])


def _text(module: str) -> str:
    """The jobs of a sweep go on with the code that they imported, whatever becomes of its file."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is None or module not in _as_imported or _as_imported[module][0] is not spec:
        with tokenize.open(str(module_file(module))) as reader:
            _as_imported[module] = spec, reader.read()
    return _as_imported[module][1]


def _without_prose(text: str) -> list[str]:
    """The statements without docstrings. The order of imports and definitions does not count."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    imported, defined, others = [], {}, []
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported += [f"{getattr(node, 'module', '')} {ast.unparse(alias)}" for alias in node.names]
        elif isinstance(node, _DEFINITIONS):
            defined[node.name] = ast.unparse(node)
        else:
            others.append(ast.unparse(node))
    return [*sorted(imported), *sorted(defined.values()), *others]
