"""Putting hand-written states on a server."""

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
