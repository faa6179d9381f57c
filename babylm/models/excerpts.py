"""Cuts from a module's text the statements that some of its names need, without running it."""

import ast
import symtable
from collections.abc import Iterable, Iterator

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def excerpt(text: str, names: Iterable[str]) -> str:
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
