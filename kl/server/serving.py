"""Listening, until told to stop."""

import signal
import socket
import sys
from collections.abc import Callable

import uvicorn

from kl.errors import KlError
from kl.server.app import create_app
from kl.server.store.database import Database

_DRAIN_SECONDS = 60


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # With the protocol named, asyncio turns off Nagle's delay on each connection.
        return socket.socket(family, kind, protocol, socket.create_server(address, family=family).detach())
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise KlError(f"Cannot listen on {host}:{port}: {cause}.", "Choose another --host or --port.") from None


def serve(db: Database, listener: socket.socket, ready: Callable[[], None]) -> None:
    """On SIGTERM or SIGINT, finish the requests under way and return."""
    # A short request gives up the GIL at every query, and would wait 5 ms for it each time beside a large write.
    sys.setswitchinterval(0.0002)
    config = uvicorn.Config(
        create_app(db),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it is done, which would skip closing the database.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    ready()
    server.run([listener])
