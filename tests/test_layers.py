import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "babylm"
LAYERS = "corpus tokenization data masking models objectives training evaluation reporting curation speech".split()  # noqa: SIM905
ENTRY_POINTS = {"speech/train.py", "speech/transcribe.py"}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way_and_keep_frameworks_where_they_belong(layer):
    banned = [f"babylm.{later}" for later in LAYERS[LAYERS.index(layer) + 1 :]] + ["hydra", "omegaconf", "babylm.cli"]
    banned += ["lightning"] * (layer in ("masking", "objectives", "models"))
    found = [
        (file.name, name)
        for file in (PACKAGE / layer).rglob("*.py")
        if file.relative_to(PACKAGE).as_posix() not in ENTRY_POINTS
        for name in imports(file)
        if any(f"{name}.".startswith(f"{prefix}.") for prefix in banned)
    ]
    assert found == []
