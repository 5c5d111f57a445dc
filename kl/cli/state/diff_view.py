"""Changes between two states, drawn like a plan."""

from collections.abc import Iterator

import msgspec
from rich.text import Text

from kl.cli.terminal import output
from kl.core.api.changes import AttributeChange, Change
from kl.core.api.inspect import Touched
from kl.core.state.sensitive import MASK

SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow"), "moved": (">", "cyan")}


def change_lines(changes: list[Change]) -> Iterator[Text]:
    for change in changes:
        yield heading(change)
        yield from map(_attribute, change.attributes)


def heading(change: Change | Touched) -> Text:
    sign, style = SIGNS[change.action]
    origin = f"{change.previous_address} -> " if change.previous_address not in (None, change.address) else ""
    return output.text(f"{sign} {origin}{change.address}", style)


def _attribute(item: AttributeChange) -> Text:
    sides = [
        MASK if item.sensitive else bytes(side).decode()
        for side in (item.before, item.after)
        if side is not msgspec.UNSET
    ]
    if len(sides) == 2:
        sign, style = SIGNS["changed"]
    else:
        sign, style = SIGNS["added" if item.before is msgspec.UNSET else "removed"]
    return Text.assemble((f"    {sign} ", style), output.text(f"{item.path or '(all)'} = {' -> '.join(sides)}"))
