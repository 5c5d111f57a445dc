"""Asking a server about quota. This is the only code that knows the Go KiloLock server.

That server has these two routes under another path, and its replies have no `status`.
"""

from kl.client.api import Api, NoSuchPathError
from kl.core.api import quota
from kl.core.api.endpoint import Endpoint, OfState, RequestT

_GO_SERVER_PATHS = {quota.REMAINING: "/v1/admin/quota/remaining", quota.CHECK: "/v1/admin/quota/check"}


def remaining(api: Api, state_name: str) -> quota.QuotaReply:
    return _ask(api, quota.REMAINING, OfState(state_name), retry=True)


def check(api: Api, request: quota.QuotaCheck) -> quota.QuotaReply:
    """A request that reserves is sent once, since a repeat could reserve twice."""
    return _ask(api, quota.CHECK, request, retry=not request.reserve)


def _ask(
    api: Api, endpoint: Endpoint[RequestT, quota.QuotaReply], request: RequestT, *, retry: bool
) -> quota.QuotaReply:
    try:
        return api.call(endpoint, request, retry=retry).settled()
    except NoSuchPathError:
        path = _GO_SERVER_PATHS[endpoint]
        moved = Endpoint(endpoint.method, path, endpoint.request, endpoint.reply, endpoint.role, endpoint.summary)
        return api.call(moved, request, retry=False).settled()
