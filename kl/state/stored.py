"""Reading stored states: versions, pages, and the views that are worked out on the client."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from msgspec.structs import replace

from kl.client.api import Api
from kl.core.api import states
from kl.core.api.changes import Change
from kl.core.api.endpoint import Empty, Endpoint, OfState, Role
from kl.core.api.inspect import OUTPUTS_PATH, ItemT, Page, Paged, bad_cursor
from kl.core.api.links import PUBLIC_OUTPUTS
from kl.core.api.states import Head
from kl.core.state.diff import compare
from kl.core.state.model import State, decode
from kl.core.state.remote_state import PublicOutputs
from kl.core.state.sensitive import Secrets
from kl.errors import ForbiddenError, KlError, NotFoundError, UsageError

PagedT = TypeVar("PagedT", bound=Paged)
PageT = TypeVar("PageT", bound=Page[Any])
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


def public_outputs(api: Api) -> PublicOutputs:
    """The server tells which values read from other states are sensitive."""

    @cache
    def public(source: str) -> list[str] | None:
        try:
            return api.call(PUBLIC_OUTPUTS, OfState(source)).names
        except (ForbiddenError, NotFoundError):
            return None

    return public


def masked_changes(api: Api, before: State, after: State) -> list[Change]:
    """For an edit of the newest version."""
    return compare(before, after, secrets=Secrets.of(before, after, public_outputs=public_outputs(api)))


def read_pages(
    api: Api,
    endpoint: Endpoint[PagedT, PageT],
    request: PagedT,
    limit: int,
    progress: Callable[[int], None] = lambda _: None,
) -> PageT:
    """Up to `limit` items, or all of them for 0, over as many requests as that takes."""

    def read(cursor: str | None, have: int) -> PageT:
        size = min(limit - have, _LARGEST_PAGE) if limit else _LARGEST_PAGE
        return api.call(endpoint, replace(request, limit=size, cursor=cursor), timeout=600)

    found = read(request.cursor, 0)
    while found.next_cursor is not None and not 0 < limit <= len(found.items):
        progress(len(found.items))
        page = read(found.next_cursor, len(found.items))
        found.items += page.items
        found.notes += [note for note in page.notes if note not in found.notes]
        found.next_cursor = page.next_cursor
    return found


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
