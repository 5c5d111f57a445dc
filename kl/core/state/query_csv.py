"""Search results as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from kl.core.api.inspect import Resource
from kl.core.text import printable


def table(found: Iterable[Resource], columns: Sequence[str], notes: Sequence[str] = ()) -> bytes:
    """`notes` are for a download, which has no other place for them. Each gets a row, and they a last column."""
    header = ["state", "address", "mode", "type", "module", "provider", *columns]
    rows = (
        [each.state_name, each.address, each.mode, each.type, each.module, each.provider]
        + [each.values.get(column, "") for column in columns]
        for each in found
    )
    if not notes:
        return as_csv([header, *rows])
    return as_csv([[*header, "note"], *([""] * len(header) + [note] for note in notes), *([*row, ""] for row in rows)])


def as_csv(table: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(map(_cell, row) for row in table)
    return text.getvalue().encode()


def _cell(value: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = value.lstrip()[:1] in tuple("=+-@\uff1d\uff0b\uff0d\uff20") and not value[1:].isdecimal()
    return ("'" if is_formula else "") + printable(value)
