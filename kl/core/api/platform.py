"""Facts about the server and the caller."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Empty, Endpoint, Role
from kl.core.api.grants import Grant

MAX_IAC_VERSIONS = 500
# kl gives its release in each request, and the server its own in each reply.
VERSION_HEADER = "KL-Version"


class ListIacVersions(Struct):
    """A limit above 500 is read as 500."""

    limit: Annotated[int, msgspec.Meta(ge=1)] = 50


class IacVersion(Struct):
    """`count` is the number of stored state versions written by this release."""

    terraform_version: str
    count: int
    last_seen_at: datetime


class IacVersions(Struct):
    versions: list[IacVersion]


class ServerVersion(Struct):
    name: str
    version: str


class Identity(Struct):
    """`role` and `scope` are those of the first grant. `person` is who the token stands for, if anyone."""

    name: str
    role: Role
    scope: str
    expires_at: datetime | None
    grants: list[Grant]
    person: str | None = None


IAC_VERSIONS = Endpoint(
    "GET",
    "/v1/api/platform/iac-versions",
    ListIacVersions,
    IacVersions,
    Role.ADMIN,
    "The binary versions seen in writes, latest first",
    reach="platform",
)
VERSION = Endpoint("GET", "/versionz", Empty, ServerVersion, Role.OUTPUTS, "The server's version", reach="public")
WHOAMI = Endpoint("GET", "/v1/api/whoami", Empty, Identity, Role.OUTPUTS, "The caller's token", reach="prefix")
