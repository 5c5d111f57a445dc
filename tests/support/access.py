"""Narrow tokens, and calls made with them."""

import secrets

from kl.client.api import Api
from kl.core.api import access
from kl.core.api.endpoint import Role


def new_token(server, role, scope="", name=None, seconds=None):
    request = access.CreateToken(name or f"{role}-{secrets.token_hex(4)}", Role(role), scope, seconds)
    return server.api.call(access.CREATE_TOKEN, request).token


def call_as(server, token, endpoint, request):
    with Api(server.url, token) as api:
        return api.call(endpoint, request)


def events(server, prefix, **filters):
    """Oldest first."""
    return server.api.call(access.AUDIT, access.ListEvents(prefix=prefix, limit=1000, **filters)).items[::-1]
