"""The server's side of a move."""

import itertools
from contextlib import suppress

from kl.client.api import Api
from kl.client.identity import who
from kl.core.api import inspect, states
from kl.core.api.endpoint import OfState
from kl.core.text import one_line
from kl.errors import ConflictError, ForbiddenError, KlError, NotFoundError
from kl.migrate import pulled_states
from kl.migrate.model import Workspace
from kl.migrate.pulled_states import PulledState
from kl.state.stored import read_document, read_pages

# The history says where a state came from. That is how a later run knows its own copies, and finds their readers.
_NOTE = "migrated from "
_TAKEN_BACK = "migration taken back"
_PAGE = 3
_TIMEOUT_SECONDS = 600


def store(api: Api, workspace: Workspace, pulled: PulledState, *, dry_run: bool = False) -> int:
    """Store the state unless the server has it already, and read it back. Returns its version."""
    name = workspace.state_name
    head = api.call(states.HEAD, OfState(name))
    if head.exists:
        stored = pulled_states.read(read_document(api, name, head.version))
        if stored.fingerprint == pulled.fingerprint:
            return head.version
        if stored.content != pulled_states.EMPTY and not _is_unused_copy(api, head, workspace):
            raise ConflictError(
                f"{name} exists, and is not a copy of {workspace.location} as that is now.",
                "If this stack has moved already, run `kl init --state NAME -reconfigure` in it. "
                "Otherwise choose another --name, or remove that state with `kl state delete`.",
            )
    request = states.Replace(name, head.version, "import", _note(workspace), who(), force=head.exists, dry_run=dry_run)
    version = api.call(states.REPLACE, request, pulled.data, timeout=_TIMEOUT_SECONDS).version
    if not dry_run and read_document(api, name, version) != pulled.data:
        raise KlError(f"{name} did not read back as it was sent.", "Have the operator run `kl server verify`.")
    return version


def _is_unused_copy(api: Api, head: states.Head, workspace: Workspace) -> bool:
    """An earlier attempt stored it, and nobody has written to it since."""
    newest = api.call(inspect.HISTORY, inspect.ListVersions(state_name=head.state_name, limit=1)).items[0]
    return newest.version == head.version and newest.note == _note(workspace)


def _note(workspace: Workspace) -> str:
    return one_line(_NOTE + workspace.location, 2000)


def discard(api: Api, name: str, version: int, *, encrypted: bool) -> bool:
    """Remove a copy that will not be used, if it is still that version. Its history stays.

    Left alone, it would count against the quota, and a later run would point readers at it. A token that may not
    delete it can still empty it, unless OpenTofu would then refuse to read it.
    """
    with suppress(KlError):
        try:
            api.call(states.DELETE, states.Delete(name, version, who()))
        except ForbiddenError:
            if encrypted:
                raise
            request = states.Replace(name, version, "import", _TAKEN_BACK, who(), force=True)
            api.call(states.REPLACE, request, pulled_states.read(b"").data)
        return True
    return False


def earlier_moves(api: Api, tenant: str) -> dict[str, str]:
    """The state that each old location became, for those of the tenant's states that the token may read."""
    found = {}
    with suppress(ForbiddenError):
        for state in read_pages(api, inspect.STATES, inspect.ListStates(prefix=tenant), 0).items:
            with suppress(ForbiddenError, NotFoundError):
                if not state.deleted and (location := _origin(api, state.state_name)):
                    found[location] = state.state_name
    return found


def _origin(api: Api, name: str) -> str | None:
    """A moved state's history starts with the attempts to move it. The last of them says where it came from."""
    location = None
    for first in itertools.count(1, _PAGE):
        # The cursor is the version above the page.
        request = inspect.ListVersions(state_name=name, cursor=str(first + _PAGE), limit=_PAGE)
        page = [each for each in api.call(inspect.HISTORY, request).items if each.version >= first]
        for version in reversed(page):
            if version.note.startswith(_NOTE):
                location = version.note.removeprefix(_NOTE)
            elif version.deleted or version.note == _TAKEN_BACK:
                location = None
            elif location or version.resources:
                return location
        if len(page) < _PAGE:
            break
    return location
