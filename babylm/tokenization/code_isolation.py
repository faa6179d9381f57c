"""Gives the code of each export a package of its own. Exports carry this file, so it imports nothing from babylm.

transformers 4 runs the code of all folders of one name in one package, and every run has a `model/`. Loading a second
export would replace the functions and constants of the first. So transformers is pointed at a small loader, which
imports the real code from a copy that is named after its content.
"""

import hashlib
import importlib
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from transformers.dynamic_module_utils import get_relative_import_files

_STEM = "code_isolation"


def write_loader(folder: Path, module: str, classes: Iterable[str], needs: Iterable[str] = ()) -> list[Path]:
    """Write the loader of `classes` in `module`, which imports the modules `needs`. Returns the files, loader first."""
    lines = [
        f'"""Lets transformers load {module}.py, apart from the code of other exports."""\n',
        f"from .{_STEM} import isolated\n",
        "if False:  # transformers 4 copies only the files that this one names",
        *(f"    from .{stem} import __name__" for stem in sorted({module, *needs})),
        f"\nglobals().update(isolated(__name__, __file__, {module!r}, {sorted(classes)}))\n",
    ]
    loader, own = folder / f"load_{module}.py", folder / f"{_STEM}.py"
    loader.write_bytes("\n".join(lines).encode())
    shutil.copyfile(__file__, own)
    return [loader, own]


def isolated(loader: str, file: str, module: str, classes: list[str]) -> dict[str, type]:
    """The classes of `module` by name. The loaders of other releases call this too, so its arguments must stay."""
    package, _, stem = loader.rpartition(".")
    texts = {Path(each).name: Path(each).read_bytes() for each in sorted({file, *get_relative_import_files(file)})}
    name = f"code_{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}"
    folder = Path(file).parent
    if folder.name != name:
        _write_package(folder / name, texts)
        copy = importlib.import_module(f"{package}.{name}.{stem}")
        return {each: getattr(copy, each) for each in classes}
    source = importlib.import_module(f"{package}.{module}")
    for each in classes:
        # save_pretrained takes the code from a class's module, so a fine-tuned model gets the loader too.
        getattr(source, each).__module__ = loader
    return {each: getattr(source, each) for each in classes}


def _write_package(folder: Path, texts: dict[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, text in {"__init__.py": b"", **texts}.items():
        if not (folder / name).exists():
            # Other ranks may be importing the same files.
            draft = folder / uuid.uuid4().hex
            draft.write_bytes(text)
            draft.replace(folder / name)
    importlib.invalidate_caches()
