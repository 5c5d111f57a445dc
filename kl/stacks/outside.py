"""What the server knows beyond the stacks that were found."""

from collections import defaultdict
from contextlib import closing

from kl.core.api import inspect
from kl.stacks.order import Order, by_tenant


def readers(order: Order) -> dict[str, list[str]]:
    """The other states that read these stacks, each with those that it reads."""
    names = {stack.state_name for stack in order.stacks}
    found = defaultdict[str, set[str]](set)
    for link in order.links:
        if link.source in names and link.reader not in names:
            found[link.reader].add(link.source)
    return {reader: sorted(found[reader]) for reader in sorted(found)}


def unclaimed(order: Order, workspace: str | None) -> list[inspect.StateSummary]:
    """The other states of the stacks' tenants. With a `workspace`, only those in the stacks' environments."""
    names = {stack.state_name for stack in order.stacks if stack.state_name}
    environments = {tuple(name.split("/")[:2]) for name in names}
    found = []
    for tenant, stack in sorted(by_tenant(order.stacks).items()):
        request = inspect.ListStates(prefix=tenant, limit=1000)
        with closing(stack.context) as context:
            while True:
                page = context.api.call(inspect.STATES, request)
                found += [each for each in page.items if each.state_name not in names]
                if not page.next_cursor:
                    break
                request.cursor = page.next_cursor
    return [each for each in found if not workspace or tuple(each.state_name.split("/")[:2]) in environments]
