"""Which stacks read which other stacks' outputs."""

from starlette.responses import Response

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.server.console.drawing.graph import Node, lay_out
from kl.server.console.visit import PageRoute, Visit
from kl.server.services.views import links

_READERS_A_PAGE = 20
_MOST_LINKS = 100


def stack_map(visit: Visit) -> Response:
    page = links.listing(visit.db, visit.caller, visit.text("contains"), visit.text("cursor"), _READERS_A_PAGE)
    shown = page.items[:_MOST_LINKS]
    outdated = {link.reader for link in shown if link.outdated}
    names = sorted({StateName.parse(name) for link in shown for name in (link.source, link.reader)})
    nodes = [
        Node(
            str(name), name.name, name.environment_path, visit.state_url(name), "warn" if str(name) in outdated else ""
        )
        for name in names
    ]
    picture = lay_out(nodes, ((link.source, link.reader) for link in shown))
    left_out = len(page.items) - len(shown)
    return visit.page("map.html", picture=picture, links=shown, left_out=left_out, next_cursor=page.next_cursor)


PAGES = [PageRoute("GET", "map", Role.READ, stack_map)]
