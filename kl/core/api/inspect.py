"""Looking at stored states: lists, history and searches. No reply holds a sensitive value.

A page's `next_cursor` is null at the end. Before that a search's page may be short or empty, as its work is bounded.
"""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Endpoint, OfState, PageSize, Role, Text
from kl.core.api.holds import Holder
from kl.core.api.unfinished import UnfinishedApply
from kl.errors import UsageError

ItemT = TypeVar("ItemT")
Texts = Annotated[list[Text], msgspec.Meta(max_length=50)]
Serial = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
OUTPUTS_PATH = "/v1/outputs/"


class Page(Struct, Generic[ItemT]):
    """`notes` name what could not be looked at."""

    items: list[ItemT]
    next_cursor: str | None = None
    notes: list[str] = []


def bad_cursor() -> UsageError:
    return UsageError("That is not a cursor of this command.", "Pass the one that its last page printed.")


class Paged(Struct, omit_defaults=True, kw_only=True):
    limit: PageSize = 100
    cursor: Text | None = None


class ListStates(Paged, kw_only=True):
    """`contains` is a part of the name, in any case. `drifted` goes by each state's last drift check."""

    prefix: Text = ""
    deleted: bool = False
    environment: Text = ""
    contains: Text = ""
    drifted: bool = False


class LastDrift(Struct):
    status: str
    checked_at: datetime


class StateSummary(Struct, kw_only=True):
    """For an encrypted state, `resources` is the last admitted projection and is unverified.

    A state at version 0 has only a holder or a kept write so far. `outdated_sources` are the states whose outputs
    have changed since this one read them.
    """

    state_name: str
    version: int
    serial: int
    resources: int
    size: int
    encrypted: bool
    deleted: bool
    updated_at: datetime | None
    updated_by: str
    terraform_version: str
    holders: int
    kept_writes: int
    drift: LastDrift | None
    outdated_sources: list[str] = []


class Unit(Struct):
    address: str
    resources: int


class Status(StateSummary, kw_only=True):
    lineage: str
    versions: int
    oldest_version: int
    max_state_bytes: int
    locks: int
    locked_seconds: float
    held_by: list[Holder]
    largest: list[Unit]
    unfinished_applies: list[UnfinishedApply] = []


class ListVersions(Paged, kw_only=True):
    state_name: str
    address: Text | None = None
    serial: Serial | None = None


class Touched(Struct, omit_defaults=True):
    address: str
    action: str
    previous_address: str | None = None


class Version(Struct):
    """`counts` and `changes` are of blocks, or of objects when an address was asked for. `changes` is the first few.

    `counts` is null where this version or the one before is encrypted or pruned. `object_counts` are those of a diff,
    and null for a very large change too. `growth` is in resources. `addresses` are what the address that was asked
    for was called in this version, as the history follows moves.
    """

    version: int
    serial: int
    lineage: str
    created_at: datetime
    actor: str
    who: str
    operation: str
    note: str
    terraform_version: str
    resources: int
    size: int
    encrypted: bool
    deleted: bool
    counts: dict[str, int] | None
    changes: list[Touched]
    link: str = ""
    commit: str = ""
    # Whether what was applied had edits that `commit` lacks.
    uncommitted: bool = False
    review_id: str = ""
    object_counts: dict[str, int] | None = None
    growth: int | None = None
    addresses: list[str] = []


class Search(Paged, kw_only=True):
    """Every state under `prefix` that the token covers, or with `state` only that one."""

    prefix: Text = ""
    state: Text | None = None


class FindResources(Search, kw_only=True):
    types: Texts = []
    module: Text | None = None
    provider: Text | None = None
    address: Text | None = None
    mode: Literal["managed", "data"] | None = None
    conditions: Texts = []
    show: Texts = []


class Resource(Struct):
    state_name: str
    address: str
    mode: str
    type: str
    module: str
    provider: str
    values: dict[str, str]


class Secret(Struct):
    """Where a sensitive value is stored. `write_only` names an argument that would keep it out of the state."""

    state_name: str
    address: str
    path: str
    reason: Literal["marked", "copy", "likely"]
    write_only: str | None


_BASE = "/v1/api/states"
STATES = Endpoint("GET", _BASE, ListStates, Page[StateSummary], Role.READ, "List states", reach="prefix")
STATUS = Endpoint("GET", f"{_BASE}/status", OfState, Status, Role.READ, "A state's size, holders and last drift check")
HISTORY = Endpoint("GET", f"{_BASE}/history", ListVersions, Page[Version], Role.READ, "Versions, newest first")
# POST keeps the values that people search for out of access logs.
QUERY = Endpoint("POST", f"{_BASE}/query", FindResources, Page[Resource], Role.READ, "Find resources", reach="prefix")
SECRETS = Endpoint("POST", f"{_BASE}/secrets", Search, Page[Secret], Role.READ, "Where secrets lie", reach="prefix")
