"""The lock settings of an `http` backend: the right ones for a state, and what is wrong with others."""

from collections.abc import Mapping
from urllib.parse import urlencode

from kl.core import urls
from kl.errors import InvalidInputError
from kl.terraform.backend import Backend

VERBS = ("lock", "unlock")
# For proxies that pass on no LOCK or UNLOCK request.
_POST_PATHS = {"lock": "/v1/state-lock/", "unlock": "/v1/state-unlock/"}


def settings(backend: Backend, query: Mapping[str, str] | None = None) -> dict[str, str]:
    """Addresses and methods for the backend's state, by POST where the backend has chosen that."""
    suffix = f"?{urlencode(query)}" if query else ""
    lock = backend.lock_address or ""
    own = {"lock": lock, "unlock": backend.unlock_address or lock.replace(_POST_PATHS["lock"], _POST_PATHS["unlock"])}
    found = {"address": str(backend.address)}
    for verb in VERBS:
        by_post = _POST_PATHS[verb] in own[verb]
        path = _POST_PATHS[verb] if by_post else urls.STATES_PATH
        found[f"{verb}_address"] = f"{backend.server_url}{path}{backend.state_name}{suffix}"
        found[f"{verb}_method"] = "POST" if by_post else verb.upper()
    return found


def are_set(backend: Backend) -> bool:
    return bool(backend.lock_address and backend.unlock_address)


def mistakes(backend: Backend) -> dict[str, str]:
    """By setting, why it would not lock or unlock the backend's own state. GitLab's settings are the usual cause."""
    found = {}
    for verb, address in zip(VERBS, (backend.lock_address, backend.unlock_address), strict=True):
        if not address:
            continue
        path = _POST_PATHS[verb]
        method = backend.methods[verb]
        wanted = "POST" if path in address else verb.upper()
        if not _names_the_state(address.replace(path, urls.STATES_PATH), backend):
            found[f"{verb}_address"] = f"{verb}_address is {urls.shown(address)}, which is not {backend.state_name}"
        if method != wanted:
            found[f"{verb}_method"] = f"{verb}_method is {method}, where its address takes {wanted}"
    return found


def _names_the_state(address: str, backend: Backend) -> bool:
    try:
        place = urls.split_address(address)
    except InvalidInputError:
        return False
    return bool(place and urls.same_server(place[0], str(backend.server_url)) and str(place[1]) == backend.state_name)
