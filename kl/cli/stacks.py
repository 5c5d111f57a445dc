"""`kl stacks`."""

from typing import Annotated

import typer

from kl.cli import options
from kl.cli.terminal import output
from kl.core.text import plural
from kl.stacks import outside
from kl.stacks.finding import Finder
from kl.stacks.model import Stack
from kl.stacks.order import Order

_LISTED = 20


def stacks(
    directories: Annotated[
        list[str] | None, typer.Argument(metavar="DIR...", help="Where to look. Default: this directory.")
    ] = None,
    workspace: options.Workspace = None,
    variables: options.Variables = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """List every stack and workspace below, in the order of their applies. It needs no `init`.

    It also names the other states that read these, and the states that no folder here claims.
    """
    finder = Finder(options.open_context(server=server), output.warn)
    order = Order(finder.find(directories or [], workspace)).link(variables or [])
    readers, unclaimed = outside.readers(order), outside.unclaimed(order, workspace)
    if json:
        output.show_json(
            {
                "stacks": [
                    {
                        "directory": each.directory,
                        "workspace": each.workspace,
                        "state_name": each.state_name,
                        "after": _after(each),
                    }
                    for each in order.stacks
                ],
                "readers_elsewhere": [{"state_name": name, "reads": read} for name, read in readers.items()],
                "unclaimed": [{"state_name": each.state_name, "resources": each.resources} for each in unclaimed],
            }
        )
        return
    rows = [[each.directory, each.workspace, each.state_name or "-", ", ".join(_after(each))] for each in order.stacks]
    output.show(output.table(["Stack", "Workspace", "State", "After"], rows))
    _show_list(
        "These states read the stacks above, and have no folder here. Plan them after an apply:",
        [f"{name} reads {', '.join(read)}" for name, read in readers.items()],
    )
    _show_list(
        "No folder here claims these states. They belong to another repository, or their code is gone:",
        [
            f"{each.state_name} ({plural(each.resources, 'resource')})"
            for each in unclaimed
            if each.state_name not in readers
        ],
    )
    _show_list(
        "The code of these does not tell all that they read, so the server's links and their plans decide:",
        [each.label for each in order.stacks if not each.reads_are_known],
    )


def _after(stack: Stack) -> list[str]:
    """A stack on another backend has no state name."""
    return sorted({*(each.state_name or each.label for each in stack.after), *stack.reads_elsewhere})


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
        output.note("\n  ".join([f"\n{title}", *lines[:_LISTED], *more]))
