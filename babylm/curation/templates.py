"""Text made from a row's columns."""

from collections.abc import Collection
from dataclasses import dataclass
from string import Formatter

import pyarrow as pa
import pyarrow.compute as pc

from babylm.errors import UserError, require


@dataclass(frozen=True)
class Templates:
    """The prompt with and without a system prompt, and the text for training. `{name}` is a column."""

    with_system: str
    without_system: str
    text: str

    def check(self, columns: Collection[str]) -> None:
        """Refuse a template that names anything but `columns`, or for `text` also the input."""
        for key, template in vars(self).items():
            known = [*columns, "input"] if key == "text" else list(columns)
            try:
                fields = [parsed[1:] for parsed in Formatter().parse(template) if parsed[1] is not None]
            except ValueError as error:
                raise UserError(f"templates.{key}: {error}. Write a literal brace twice.") from None
            require(
                fields and all(name in known and not spec and not how for name, spec, how in fields),
                f"templates.{key} must use some of {', '.join(f'{{{name}}}' for name in known)} and no other "
                "field. Write a literal brace twice.",
            )

    def inputs(self, rows: pa.Table) -> pa.ChunkedArray:
        plain = pc.equal(rows["system_prompt"], "")
        return pc.if_else(plain, _fill(self.without_system, rows), _fill(self.with_system, rows))

    def texts(self, rows: pa.Table) -> pa.ChunkedArray:
        return _fill(self.text, rows)


def _fill(template: str, rows: pa.Table) -> pa.ChunkedArray:
    parts: list[str | pa.ChunkedArray] = []
    for literal, name, _, _ in Formatter().parse(template):
        parts += [literal] if name is None else [literal, rows[name]]
    return pc.binary_join_element_wise(*parts, "")
