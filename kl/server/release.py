"""This server's release, and what to tell a kl of another one."""

from contextlib import suppress

from packaging.version import InvalidVersion, Version

from kl.core import version
from kl.errors import InvalidInputError, VersionMismatchError

VERSION = version.VERSION


class NotUnderstoodError(InvalidInputError):
    """A request has a route, field or value that this release does not know."""


def with_version_as_cause(error: Exception, client_version: str | None) -> Exception:
    """Different releases work together as far as they can, so the version is blamed only for what is not understood."""
    if isinstance(error, NotUnderstoodError) and client_version:
        with suppress(InvalidVersion):
            client = Version(client_version)
            if client != Version(VERSION):
                return VersionMismatchError(
                    f"This kl is {client}, and the server, which is {VERSION}, does not understand its request.",
                    f"Upgrade kl to {VERSION}." if client < Version(VERSION) else f"Upgrade the server to {client}.",
                )
    return error
