"""Dependencies inside a state: one module at a time, and what one block affects."""

from starlette.responses import Response

from kl.core.addresses import without_keys
from kl.core.api import changes
from kl.core.text import plural
from kl.server.console.drawing.graph import Node, lay_out
from kl.server.console.paging import page_of
from kl.server.console.state_page import StatePage
from kl.server.model.tree import Item, direct_edges, items_within, module_of, module_steps
from kl.server.services.views import browsing

# More than about thirty boxes cannot be read, so a large module is drawn a page at a time.
_OWN_NODES, _OTHER_NODES = 24, 8


def _node(page: StatePage, item: Item, style: str = "") -> Node:
    """Public modules call most resources `this`, so a box gives the type and the module too."""
    around = module_steps(item.address)[: -1 if item.kind == "module" else None]
    name = item.address.removeprefix(f"{around[-1][0]}." if around else "")
    facts = [f"in {around[-1][1].removeprefix('module.')}"] if around else []
    if item.kind == "module":
        url = page.visit.state_url(page.name, view="graph", module=item.address)
        return Node(item.address, name, " · ".join([*facts, plural(item.resources, "resource")]), url, style or "info")
    facts += [plural(item.resources, "instance")] if item.resources > 1 else []
    caption = " · ".join(facts) or ("data source" if name.startswith("data.") else "resource")
    return Node(
        item.address, name, caption, page.visit.state_url(page.name, view="impact", address=item.address), style
    )


def of_module(page: StatePage) -> Response:
    visit = page.visit
    module = without_keys(visit.text("module"))
    tree = browsing.tree(visit.db, visit.caller, page.name)
    items = items_within(tree.by_module_call, module, visit.text("contains"))
    own = page_of(items, visit.number("cursor"), limit=_OWN_NODES)
    needs = tree.needs if visit.text("contains") else tree.needs_within(module) if items else {}
    addresses = {item.address for item in own.items}
    others = sorted({needed for address in addresses for needed in needs.get(address, ())} - addresses)[:_OTHER_NODES]
    drawn = addresses | set(others)
    edges = direct_edges((needed, address) for address in drawn for needed in needs.get(address, set()) & drawn)
    # What was removed from the state can still be depended on.
    nodes = [_node(page, tree.graph_items.get(each) or _block(each), "outside") for each in others]
    nodes += [_node(page, item) for item in own.items]
    picture = lay_out(nodes, edges)
    return page.show("graph", "graph", steps=module_steps(module), picture=picture, page=own, total=len(items))


def _block(address: str, instances: int = 0) -> Item:
    return Item(address, address, "module" if module_of(address) == address else "managed", instances)


def of_impact(page: StatePage) -> Response:
    visit, address = page.visit, page.visit.text("address")
    found = visit.ask(changes.IMPACT, changes.OfAddress(str(page.name), address))
    listed = page_of(found.dependents, visit.number("cursor"), limit=_OWN_NODES)
    nodes = [_node(page, _block(address), "warn")]
    nodes += [_node(page, _block(each.address, each.instances)) for each in listed.items]
    edges = [(address if each.depth == 1 else each.via, each.address) for each in listed.items]
    return page.show(
        "impact",
        "graph",
        address=address,
        module=module_of(without_keys(address)),
        picture=lay_out(nodes, edges),
        page=listed,
        impact=found,
    )
