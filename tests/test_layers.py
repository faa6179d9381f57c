import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "babylm"
LAYERS = [
    "corpus",
    "tokenization",
    "data",
    "masking",
    "models",
    "objectives",
    "hf",
    "training",
    "checks",
    "evaluation",
    "lineage",
    "reporting",
    "curation",
    "speech",
]
ENTRY_POINTS = {"speech/train.py", "speech/transcribe.py"}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way_and_keep_frameworks_where_they_belong(layer):
    banned = [f"babylm.{later}" for later in LAYERS[LAYERS.index(layer) + 1 :]] + [
        "hydra",
        "omegaconf",
        "babylm.cli",
        "babylm.commands",
        "babylm.config",
    ]
    banned += ["lightning"] * (layer in ("masking", "objectives", "models"))
    found = [
        (file.name, name)
        for file in [*(PACKAGE / layer).rglob("*.py"), *PACKAGE.glob(f"{layer}.py")]
        if file.relative_to(PACKAGE).as_posix() not in ENTRY_POINTS
        for name in imports(file)
        if any(f"{name}.".startswith(f"{prefix}.") for prefix in banned)
    ]
    assert found == []


def test_no_modules_import_each_other_even_inside_a_function():
    modules = {".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file for file in PACKAGE.rglob("*.py")}
    graph = {name: set(imports(file)) & modules.keys() for name, file in modules.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == modules.keys()  # raises for a cycle
