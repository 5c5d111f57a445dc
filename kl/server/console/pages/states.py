"""The list of states, and one state's page, whose query parameter `view` chooses what it shows."""

from collections.abc import Callable

from starlette.responses import Response

from kl.core import urls
from kl.core.api import inspect, states
from kl.core.api.endpoint import OfState, Role
from kl.core.names import StateName
from kl.errors import NotFoundError
from kl.server.console.pages import graph, history
from kl.server.console.paging import PAGE_ITEMS, page_of
from kl.server.console.rendering import clip
from kl.server.console.state_page import StatePage
from kl.server.console.visit import PageRoute, Visit, download, redirect
from kl.server.model.tree import items_within, module_of, module_steps
from kl.server.services.views import browsing
from kl.server.services.views.browsing import Value
from kl.server.store import estate

_LONGEST_VALUE = 5000
_VALUES_A_PAGE = 300


def listing(visit: Visit) -> Response:
    if visit.text("open"):
        return redirect(visit.state_url(StateName.parse(visit.text("open"))))
    tenant = visit.text("tenant")
    request = inspect.ListStates(
        prefix=tenant,
        environment=visit.text("environment"),
        contains=visit.text("contains"),
        drifted=bool(visit.text("drifted")),
        limit=PAGE_ITEMS,
        cursor=visit.text("cursor") or None,
    )
    page = visit.ask(inspect.STATES, request)
    known = estate.environments(visit.db, visit.caller)
    return visit.page(
        "states.html",
        page=page,
        tenants=_choices({each for each, _ in known}),
        environments=_choices({environment for each, environment in known if tenant in ("", each)}),
    )


def _open_form(visit: Visit) -> Response:
    return visit.page("open_state.html")


def _choices(names: set[str]) -> list[tuple[str, str]]:
    return [("", "All"), *((name, name) for name in sorted(names))]


def _resources(page: StatePage) -> Response:
    visit = page.visit
    if visit.text("address"):
        return _resource(page, visit.text("address"))
    module = visit.text("module")
    listed = browsing.tree(visit.db, visit.caller, page.name).by_module_instance
    if module and module not in listed:
        raise NotFoundError(f"{page.name} has no {module}.", "It may have been moved or destroyed: see the history.")
    items = items_within(listed, module, visit.text("contains"))
    return page.show(
        "module", "", steps=module_steps(module), page=page_of(items, visit.number("cursor")), total=len(items)
    )


def _resource(page: StatePage, address: str) -> Response:
    visit = page.visit
    instances, resource = browsing.block(visit.db, visit.caller, page.name, address, visit.text("instance"))
    return page.show(
        "resource",
        "",
        block=address,
        steps=module_steps(address),
        short_name=address.removeprefix(module_of(address)).removeprefix("."),
        resource=resource,
        page=_values(visit, resource.attributes)
        if resource
        else page_of(instances, visit.number("cursor"), length=len),
    )


def _values(visit: Visit, values: list[Value]) -> inspect.Page[Value]:
    clipped = [
        Value(clip(each.path or "(all)", 500), clip(each.text, _LONGEST_VALUE), each.sensitive) for each in values
    ]
    return page_of(clipped, visit.number("cursor"), limit=_VALUES_A_PAGE, length=lambda v: len(v.path) + len(v.text))


def _outputs(page: StatePage) -> Response:
    visit = page.visit
    return page.show("outputs", "outputs", page=_values(visit, browsing.outputs(visit.db, visit.caller, page.name)))


def _backend(page: StatePage) -> Response:
    server, name = page.visit.server_url, str(page.name)
    address = urls.state_address(server, name)
    block = f"""terraform {{
  backend "http" {{
    address        = "{address}"
    lock_address   = "{address}"
    unlock_address = "{address}"
  }}
}}"""
    reader = f"""data "terraform_remote_state" "upstream" {{
  backend = "http"
  config  = {{ address = "{server}{inspect.OUTPUTS_PATH}{name}" }}
}}"""
    snippets = [
        ("Point a directory at this state", f"kl init --server {server} --state {name}"),
        ("Or write the backend block yourself", block),
        ("Read its outputs from another stack", reader),
    ]
    return page.show("backend", "backend", snippets=snippets)


def _download(page: StatePage) -> Response:
    version = page.visit.number("version")
    document = page.visit.ask(states.DOCUMENT, states.AtVersion(str(page.name), version))
    return download(document, f"{'-'.join(page.name)}{f'-v{version}' if version else ''}.tfstate", "application/json")


_CONTENT_VIEWS: dict[str, Callable[[StatePage], Response]] = {
    "": _resources,
    "outputs": _outputs,
    "graph": graph.of_module,
    "impact": graph.of_impact,
}
_VIEWS = _CONTENT_VIEWS | {
    "backend": _backend,
    "download": _download,
    "history": history.timeline,
    "compare": history.comparison,
    "rollback": history.rollback_preview,
}


def state(visit: Visit) -> Response:
    name, view = visit.state(), visit.text("view")
    if view not in _VIEWS:
        raise NotFoundError("A state has no such view.", "Check the address.")
    if view in ("", "outputs") and not visit.may(Role.READ, name):
        visit.require(Role.OUTPUTS, name)
        return _outputs(StatePage(visit, name, None))
    status = visit.ask(inspect.STATUS, OfState(str(name)))
    page = StatePage(visit, name, status)
    has_no_content = view in _CONTENT_VIEWS and (status.encrypted or status.deleted)
    if has_no_content or (not status.version and view != "backend"):
        return page.show("unreadable", view, encrypted=status.encrypted)
    return _VIEWS[view](page)


PAGES = [
    PageRoute("GET", "states", Role.OUTPUTS, listing, _open_form),
    PageRoute("GET", "states/{name:path}", Role.OUTPUTS, state),
]
