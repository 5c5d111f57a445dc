"""The server's side of a move, with a token that cannot delete."""

import pytest

from kl.client.api import Api
from kl.errors import ConflictError
from kl.migrate import pulled_states, storing
from kl.migrate.model import Workspace
from tests.support.access import token_with
from tests.support.remote import Remote, document


def test_only_a_move_that_stands_is_found_later(server, tenant):
    remote, pulled = Remote(server, f"{tenant}/prod/app"), pulled_states.read(document(1, 2))
    workspace = Workspace("prod", "prod", "s3://b/app", pulled.fingerprint, 2, remote.name)
    with Api(server.url, token_with(server, f"apply:{tenant}")) as api:
        for _ in range(3):
            assert storing.discard(api, remote.name, storing.store(api, workspace, pulled), encrypted=False)
            assert (remote.head().resources, storing.earlier_moves(api, tenant)) == (0, {})
        assert storing.store(api, workspace, pulled) == storing.store(api, workspace, pulled) == 7

        remote.post(document(2, 3))
        assert storing.earlier_moves(api, tenant) == {"s3://b/app": remote.name}
        with pytest.raises(ConflictError, match="is not a copy of s3://b/app"):
            storing.store(api, workspace, pulled)
