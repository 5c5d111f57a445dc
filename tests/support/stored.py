"""Putting hand-written states and narrow tokens on a server."""

from sqlalchemy import make_url

from kl.core.api.endpoint import Role
from kl.server.store import tokens
from kl.server.store.database import Database
from tests.support.documents import document


def put(server, name, *things, **top):
    """Store the next version as a plain client would, and return its bytes."""
    current = server.http.get(f"/v1/states/{name}")
    serial = current.json()["serial"] + 1 if current.status_code == 200 else 1
    return put_bytes(server, name, document(*things, **{"serial": serial} | top))


def put_bytes(server, name, data):
    response = server.http.post(f"/v1/states/{name}", content=data)
    assert response.status_code == 200, response.text
    return data


def add_token(server, role, scope):
    url = server.args[1] if server.args[:1] == ["--database-url"] else f"sqlite:///{server.data_dir}/kilolock.db"
    secret = tokens.new_secret()
    with Database(make_url(url)) as db, db.writing() as tx:
        tokens.add(tx, tokens.SERVER, secret, f"{role}-{secret[-6:]}", Role(role), scope, None)
    return secret
