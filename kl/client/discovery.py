"""Whether the host of a `cloud` or `remote` block is a KiloLock server. No token is sent to find out."""

from collections.abc import Callable

import msgspec

from kl.client import credentials
from kl.client.api import Api
from kl.core import urls, workspaces
from kl.core.api.endpoint import Empty, Endpoint, Role
from kl.core.hosts import is_loopback
from kl.errors import UnavailableError

_TIMEOUT_SECONDS = 5.0


class _Services(msgspec.Struct):
    root: str | None = msgspec.field(default=None, name=workspaces.OUR_SERVICE)


_DISCOVERY = Endpoint("GET", workspaces.DISCOVERY_PATH, Empty, _Services, Role.OUTPUTS, "", reach="public")


def server_at(hostname: str, configured: str | None, connect: Callable[[str], Api]) -> str | None:
    """The server's address, or None for another service. Raises UnavailableError if the host does not say."""
    if hostname == "terraform.io" or hostname.endswith(".terraform.io"):
        return None
    # A block has no scheme. Only kl's settings, or a loopback host, can make it plain HTTP.
    if configured and urls.origin(configured) == urls.origin(f"{configured.partition(':')[0]}://{hostname}"):
        return configured
    candidates = [f"https://{hostname}"]
    if not urls.origin(candidates[0]):
        return None
    if is_loopback(candidates[0]):
        candidates.insert(0, f"http://{hostname}")
    if known := next(filter(credentials.load_token, candidates), None):
        return known
    for url in candidates:
        try:
            with connect(url) as api:
                return url if _is_ours(api, retry=url == candidates[-1]) else None
        except UnavailableError:
            if url == candidates[-1]:
                raise
    return None


def _is_ours(api: Api, *, retry: bool) -> bool:
    return api.call(_DISCOVERY, Empty(), timeout=_TIMEOUT_SECONDS, retry=retry).root is not None
