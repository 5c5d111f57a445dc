"""`kl state impact`."""

from typing import Annotated

import typer
from rich.text import Text

from kl.cli.options import Json, Server, State, open_context
from kl.cli.terminal import output
from kl.cli.terminal.paging import PAGE, Cursor, Limit, show_page, working
from kl.core.addresses import Address
from kl.core.api.changes import IMPACT, Dependent, OfAddress, Reader
from kl.core.state.change_text import dependent_totals, how_affected
from kl.state import stored

# A long chain would run off the screen, and its indents would grow with the square of its length.
_DEEPEST_INDENT = 12


def impact(
    address: Annotated[str, typer.Argument(metavar="ADDR", help="A resource, an instance, a module or output.NAME.")],
    limit: Limit = PAGE,
    cursor: Cursor = None,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Draw what depends on an address, here and in the stacks that read this state's outputs."""
    parsed, context = Address.parse(address), open_context(server=server, state=state)
    api, name = context.api, context.state_name
    with working(f"Reading {name}"):
        version, offset = stored.place_in(cursor, stored.read_head(api, name).version)
        affected = api.call(IMPACT, OfAddress(name, str(parsed), version), timeout=600)
    found = affected.dependents
    page = stored.page_of(found, version, offset, limit)
    stacks = affected.stacks if page.next_cursor is None else []
    instances = sum(item.instances for item in found)

    def view() -> None:
        output.show(output.text(f"{parsed}: {dependent_totals(found)}{' in this state' if stacks else ''}", "bold"))
        for line in _branches(found)[offset : offset + len(page.items)]:
            output.show(line)
        for reader in stacks:
            _show_reader(reader, limit)

    facts = {"state_name": name, "address": str(parsed), "instances": instances, "stacks": stacks}
    show_page(page, "dependents", as_json, view, **facts)


def _show_reader(reader: Reader, limit: int) -> None:
    output.show()
    output.show(Text.assemble(output.text(reader.state_name, "bold"), output.text(f" {how_affected(reader)}")))
    output.show(output.text(f"{reader.address}: {dependent_totals(reader.dependents)}"))
    lines = _branches(reader.dependents)
    for line in lines[: limit or None]:
        output.show(line)
    if 0 < limit < len(lines):
        output.show(output.text(f"and {len(lines) - limit:,} more; --limit 0 shows all", "dim"))


def _branches(found: list[Dependent]) -> list[Text]:
    """Drawn from the bottom up, where it is known which levels still have a branch to come."""
    trunk, fork, last = ("|  ", "|- ", "`- ") if output.console().options.ascii_only else ("│  ", "├─ ", "└─ ")
    lines = []
    open_levels: list[int] = []
    for item in reversed(found):
        while open_levels and open_levels[-1] > item.depth:
            open_levels.pop()
        has_sibling_below = open_levels[-1:] == [item.depth]
        drawn = open_levels[:_DEEPEST_INDENT]
        guides = "".join(trunk if level in drawn else "   " for level in range(1, min(item.depth, _DEEPEST_INDENT)))
        guides += fork if has_sibling_below else last
        notes = f" ({item.instances:,})" if item.instances > 1 else ""
        if item.depth > _DEEPEST_INDENT:
            notes += f" (depth {item.depth:,}, via {item.via})"
        lines.append(Text.assemble((guides, "dim"), output.text(item.address), output.text(notes, "dim")))
        if not has_sibling_below:
            open_levels.append(item.depth)
    return lines[::-1]
