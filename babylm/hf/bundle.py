"""Collects the user's code that some classes need, as the files of one flat package. None of it is run.

transformers' `custom_object_save` copies a class's whole file, and those that it imports by relative paths. It refuses
a class of a notebook or script, passes over a sibling that is imported by name, would bring a file's imports of babylm
into the export, and needs the live class, which a checkpoint does not have. The manual promises all four.
"""

import ast
import graphlib
import importlib.util
import symtable
import sys
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from importlib.machinery import PathFinder
from pathlib import Path

from babylm.errors import UserError, require

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def excerpt(text: str, names: Iterable[str]) -> str:
    """The statements of a module's text that `names` need."""
    statements = [node for node in ast.parse(text).body if not _is_main_block(node)]
    imported = {name for node in statements if isinstance(node, ast.Import | ast.ImportFrom) for name in _set_by(node)}
    needed, kept = {*names, "*", "annotations"}, {}  # type: ignore[var-annotated]
    while True:
        new = {
            index: source_of(node, text)
            for index, node in enumerate(statements)
            # A call such as TABLE.update(...) belongs to its name, but torch.manual_seed(0) not to torch.
            if index not in kept and needed & (set(_set_by(node)) - (imported if isinstance(node, ast.Expr) else set()))
        }
        if not new:
            break
        kept |= new
        needed.update(*map(globals_read, new.values()))
    for index in kept:
        if isinstance(node := statements[index], ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if _local_name(alias) in needed]
            kept[index] = ast.unparse(node)
    return joined(kept[index] for index in sorted(kept))


def joined(statements: Iterable[str]) -> str:
    text = "".join(f"\n\n{each}\n\n\n" if "\n" in each else f"{each}\n" for each in statements)
    return text.replace("\n" * 5, "\n" * 3).strip("\n") + "\n"


def source_of(node: ast.stmt, text: str) -> str:
    if node.col_offset or not isinstance(node, _DEFINITIONS):
        return ast.unparse(node)
    return "\n".join(text.split("\n")[first_line(node) - 1 : node.end_lineno])


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def globals_read(source: str, *, in_functions: bool = True) -> set[str]:
    """Without `in_functions`, only the names that must exist when `source` itself is run."""

    def read(table: symtable.SymbolTable) -> Iterator[str]:
        for symbol in table.get_symbols():
            # In a class body, `width = width` reads the global.
            if symbol.is_referenced() and (symbol.is_global() or table.get_type() != "function"):
                yield symbol.get_name()
        for child in table.get_children():
            if in_functions or child.get_type() != "function":
                yield from read(child)

    return set(read(symtable.symtable(source, "<excerpt>", "exec")))


def changed_by(source: str) -> Iterator[str]:
    """The names whose values `source` changes in place or as globals, also inside its functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Expr | ast.Attribute | ast.Subscript):
            yield from _set_by(node)


def _local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _set_by(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement binds or changes."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _local_name(node)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield from _root(node.value.func) if isinstance(node.value.func, ast.Attribute) else ()
    elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        yield from _root(node) if isinstance(node.ctx, ast.Store) else ()
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _set_by(child)


def _root(node: ast.expr) -> list[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test) and "__main__" in ast.unparse(node.test)


# Files of babylm.models that import nothing from babylm but each other, and go into an export whole.
SHIPPED = ("fast_ops", "hf_ops", "modeling_gpt_bert", "modeling_plain", "pipelines", "portable", "rotary")
ENTRY = "modeling_own"
_TAKEN = {*SHIPPED, ENTRY, "segmenter", "tokenization_babylm", "word_numbers", "code_isolation", "__main__"}
# Whoever loads an export has these.
_LIBRARIES = ("torch", "transformers", "numpy")
_PRESENT = {*_LIBRARIES, *sys.stdlib_module_names}
_STANDARD = Path(ast.__file__).resolve().parent
# The parts of babylm that a model may use. An export gets excerpts of them.
_USABLE = ("babylm.models.", "babylm.errors", "babylm.tokenization.vocabulary")


def is_shipped(module: str) -> bool:
    return module.startswith("babylm.models.") and module.removeprefix("babylm.models.") in SHIPPED


def shipped(*stems: str) -> dict[str, str]:
    """The text of some of the SHIPPED files, by stem."""
    texts = {stem: (resources.files("babylm.models") / f"{stem}.py").read_text("utf-8") for stem in stems}
    # rotary.py imports by the full name, so that a user's copy of it runs anywhere.
    return {stem: text.replace("\nfrom babylm.models.", "\nfrom .") for stem, text in texts.items()}


def file_stem(module: str) -> str:
    """The name of `module` inside an export."""
    if is_shipped(module):
        return module.rpartition(".")[2]
    stem = module.replace(".", "_")
    return f"own_{stem.strip('_')}" if stem in _TAKEN else stem


def module_file(module: str) -> Path | None:
    """Where `module` would be imported from. Nothing is imported to find out."""
    if not (origin := getattr(sys.modules.get(module), "__file__", None)):
        top, *rest = module.split(".")
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return None
        for part in rest:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
        origin = spec.origin if spec else None
    return Path(origin).resolve() if origin and origin.endswith(".py") else None


def bundle(classes: Mapping[str, set[str]], main: str | None) -> dict[str, str]:
    """The text of each file by its stem. `classes` has their names by module, and `main` is the text of __main__."""
    packages = {module.partition(".")[0] for module in classes}
    wanted = {module: set(names) for module, names in classes.items()}
    texts: dict[str, str] = {}
    waiting = sorted(wanted)
    while waiting:
        module = waiting.pop()
        text = main if module == "__main__" and main else _text(module, wanted[module], classes.get(module), packages)
        texts[module], imported = _with_relative_imports(module, text, packages)
        for other, names in imported:
            if not is_shipped(other) and not (other in wanted and names <= wanted[other]):
                wanted.setdefault(other, set()).update(names)
                waiting.append(other)
    files = {file_stem(module): texts[module] for module in sorted(texts)}
    require(len(files) == len(texts), f"Two of the modules {', '.join(texts)} get one name in an export. Rename one.")
    _refuse_cycles(files)
    return files


def siblings(text: str) -> set[str]:
    """The files of the export that a carried text imports."""
    nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom) and node.level]
    return {node.module or alias.name for node in nodes for alias in node.names}


def _text(module: str, names: set[str], classes: set[str] | None, packages: set[str]) -> str:
    """The whole file, or the part that is needed if the rest would bring in babylm or other packages."""
    file = module_file(module)
    if file is None or not file.is_file() or not is_own(module, packages):
        raise UserError(f"The model cannot be exported: the module {module} has no Python file of yours.")
    with tokenize.open(file) as reader:
        whole = reader.read()
    defined = {node.name for node in ast.walk(ast.parse(whole)) if isinstance(node, ast.ClassDef)}
    for name in sorted((classes or set()) - defined):
        raise UserError(f"{name} cannot be exported: {file} has no class statement for it.")
    part = excerpt(whole, names)

    def outside(text: str) -> set[str]:
        found = {source for _, _, source, _ in imports_of(module, text) if not is_shipped(source)}
        found = {source for source in found if _in_babylm(source) or not is_own(source, packages)}
        return {source.partition(".")[0] for source in found} - _PRESENT

    return whole if not _in_babylm(module) and outside(whole) <= outside(part) - {"babylm"} else part


def _in_babylm(module: str) -> bool:
    return module.partition(".")[0] == "babylm"


def is_own(module: str, packages: set[str]) -> bool:
    top, file = module.partition(".")[0], module_file(module)
    if file is None or top in _LIBRARIES or file.parent == _STANDARD or file.is_relative_to(_STANDARD / top):
        return False
    return top in packages or top == "babylm" or not {"site-packages", "dist-packages"} & set(file.parts)


def imports_of(module: str, text: str) -> Iterator[tuple[ast.Import | ast.ImportFrom, ast.alias, str, str | None]]:
    """For each imported name: its statement, its alias, its module, and its name there unless it is that module."""
    file = module_file(module)
    package = module if file and file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from ((node, alias, alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                inner = f"{source}.{alias.name}"
                is_module = source.partition(".")[0] not in _PRESENT and module_file(inner)
                yield (node, alias, inner, None) if is_module else (node, alias, source, alias.name)


def _with_relative_imports(module: str, text: str, packages: set[str]) -> tuple[str, list[tuple[str, set[str]]]]:
    """`text` with its imports of carried modules pointed into the export, and what it wants from each."""
    words = {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(ast.parse(text))}
    statements: dict[ast.stmt, list[str]] = {}
    changed, imported = set(), []
    for node, alias, source, name in imports_of(module, text):
        rename = f" as {alias.asname}" if alias.asname else ""
        if not is_own(source, packages):
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            statements.setdefault(node, []).append(f"{start} {alias.name}{rename}")
            continue
        require(
            not _in_babylm(source) or source.startswith(_USABLE),
            f"The model in {module} uses {source}, which an export cannot carry: it loads without babylm.",
        )
        local = alias.asname or alias.name
        require(
            "." not in local,
            f"The model cannot be exported with `import {source}` in {module}. Write `from {source} import ...`.",
        )
        stem = file_stem(source)
        line = f"from .{stem} import {name}{rename}" if name else f"from . import {stem} as {local}"
        statements.setdefault(node, []).append(line)
        changed.add(node)
        imported.append((source, words if name in (None, "*") else {name}))
    # Columns count bytes. From the end, so that the places of the others hold.
    lines = text.encode().split(b"\n")
    for node in sorted(changed, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        gap = b"; " if before.strip() else b"\n" + before
        lines[first : last + 1] = [before + gap.join(line.encode() for line in statements[node]) + after]
    return b"\n".join(lines).decode(), imported


def _refuse_cycles(files: Mapping[str, str]) -> None:
    """transformers 4 would follow such imports for ever."""
    try:
        graphlib.TopologicalSorter({stem: siblings(text) for stem, text in files.items()}).prepare()
    except graphlib.CycleError as error:
        names = " and ".join(sorted(set(error.args[1])))
        raise UserError(f"The model cannot be exported: its modules {names} import each other.") from None
