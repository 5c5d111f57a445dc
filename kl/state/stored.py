"""Reading stored states: versions, pages, and the views that are worked out on the client."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from msgspec.structs import replace

from kl.client.api import Api
from kl.core.addresses import Address
from kl.core.api import states
from kl.core.api.endpoint import Empty, Endpoint, OfState, Role
from kl.core.api.inspect import HISTORY, OUTPUTS_PATH, ItemT, ListVersions, Page, Paged, bad_cursor
from kl.core.api.links import PUBLIC_OUTPUTS
from kl.core.api.states import Head
from kl.core.state.diff import Change, compare
from kl.core.state.model import State, decode
from kl.core.state.sensitive import Secrets
from kl.errors import ForbiddenError, KlError, NotFoundError, UsageError

PagedT = TypeVar("PagedT", bound=Paged)
_LARGEST_PAGE = 1000


def read_head(api: Api, name: str, *, deleted_too: bool = False) -> Head:
    head = api.call(states.HEAD, OfState(name))
    if not head.version:
        raise NotFoundError(f"There is no state {name}.", "`kl state list` shows the states that you can see.")
    if not head.exists and not deleted_too:
        raise NotFoundError(f"{name} is deleted.", f"`kl state undelete --state {name}` brings it back.")
    return head


def version_number(text: str, head: Head) -> int:
    """`7`, `v7`, `latest`, `previous` or `latest~2`."""
    word = "latest~1" if text.lower() == "previous" else text.lower()
    if not (match := re.fullmatch(r"v?(\d{1,9})|latest(?:~(\d{1,9}))?", word)):
        raise UsageError(f"{text[:40]!r} is not a version.", "Give its number, latest, previous or latest~N.")
    number = int(match[1]) if match[1] else head.version - int(match[2] or 0)
    if not 1 <= number <= head.version:
        raise NotFoundError(
            f"{head.state_name} has no version {text}: its latest is {head.version}.",
            "`kl state history` lists the versions, which are not the serials.",
        )
    return number


def read_outputs(api: Api, name: str) -> dict[str, Any]:
    """The root outputs as a state stores them. Without the read role, the sensitive ones are left out."""
    outputs = Endpoint("GET", OUTPUTS_PATH + name, Empty, bytes, Role.OUTPUTS, "")
    found: dict[str, Any] = decode(api.call(outputs, Empty())).get("outputs") or {}
    return found


def read_document(api: Api, name: str, version: int) -> bytes:
    return api.call(states.DOCUMENT, states.AtVersion(name, version), timeout=600)


def read_state(api: Api, name: str, version: int) -> State:
    state = State.parse(read_document(api, name, version))
    if state.encrypted:
        raise KlError(
            f"Version {version} of {name} is encrypted by OpenTofu, so counts and diffs are unavailable.",
            "Use `kl exec -- state ...` in its directory, where OpenTofu has the key.",
        )
    return state


def differences(
    api: Api, name: str, first: str | None, second: str, cursor: str | None, address: str | None, *, full: bool
) -> tuple[int, int, list[Change]]:
    """Two version numbers and the changes between them. Before version 1, and at a deletion, the state is empty."""
    within = Address.parse(address) if address else None
    head = read_head(api, name, deleted_too=True)
    new = place_in(cursor, version_number(second, head))[0]
    old = new - 1 if first is None else 0 if first == "0" else version_number(first, head)
    changes = masked_changes(api, _content(api, name, old), _content(api, name, new), full=full)
    return old, new, [change for change in changes if within is None or change.concerns(within)]


def masked_changes(api: Api, before: State, after: State, *, full: bool = False) -> list[Change]:
    """The server tells which of the values read from other states are sensitive there."""

    @cache
    def public_outputs(source: str) -> list[str] | None:
        try:
            return api.call(PUBLIC_OUTPUTS, OfState(source)).names
        except (ForbiddenError, NotFoundError):
            return None

    return compare(before, after, full=full, secrets=Secrets.of(before, after, public_outputs=public_outputs))


def _content(api: Api, name: str, version: int) -> State:
    try:
        return read_state(api, name, version) if version else State.empty()
    except NotFoundError:
        entry = api.call(HISTORY, ListVersions(state_name=name, limit=1, cursor=str(version + 1))).items
        if entry and entry[0].version == version and entry[0].deleted:
            return State.empty()
        raise


def read_pages(
    api: Api,
    endpoint: Endpoint[PagedT, Page[ItemT]],
    request: PagedT,
    limit: int,
    progress: Callable[[int], None] = lambda _: None,
) -> Page[ItemT]:
    """Up to `limit` items, or all of them for 0, over as many requests as that takes."""
    found: Page[ItemT] = Page([], request.cursor)
    while True:
        size = min(limit - len(found.items), _LARGEST_PAGE) if limit else _LARGEST_PAGE
        page = api.call(endpoint, replace(request, limit=size, cursor=found.next_cursor))
        found.items += page.items
        found.notes += [note for note in page.notes if note not in found.notes]
        found.next_cursor = page.next_cursor
        if page.next_cursor is None or 0 < limit <= len(found.items):
            return found
        progress(len(found.items))


def place_in(cursor: str | None, version: int) -> tuple[int, int]:
    """A cursor over a list made on the client holds the version that the list was made from, and an offset."""
    if cursor is None:
        return version, 0
    if not (match := re.fullmatch(r"(\d{1,9})-(\d{1,9})", cursor)):
        raise bad_cursor()
    return int(match[1]), int(match[2])


def page_of(items: list[ItemT], version: int, offset: int, limit: int) -> Page[ItemT]:
    end = offset + limit if limit else len(items)
    return Page(items[offset:end], f"{version}-{end}" if end < len(items) else None)
