"""A state's newest version, and whole documents in and out."""

from typing import Literal

from msgspec import Struct

from kl.core.api.endpoint import Count, Endpoint, Id, OfState, Role, Text
from kl.core.api.quota import QuotaReply
from kl.core.api.rules import Reason
from kl.core.api.unfinished import UnfinishedApply


class Head(Struct):
    """`version` is 0 for a state never written. `exists` is also false once it is deleted."""

    state_name: str
    exists: bool
    version: int
    serial: int
    lineage: str
    resources: int
    size: int
    encrypted: bool
    kept_writes: int
    max_state_bytes: int
    unfinished_applies: list[UnfinishedApply] = []


class AtVersion(OfState):
    version: Count | None = None


class Replace(OfState):
    """Store a document made by hand. It respects locks and quota, and is never kept when refused.

    `force` waives the rule of same lineage and higher serial. `note` is shown in the history.
    """

    expected_version: Count
    operation: Literal["import", "rollback", "rm", "mv", "undelete"]
    note: Text = ""
    who: Text = ""
    soft_lock_id: Id | None = None
    force: bool = False
    dry_run: bool = False
    override_rules: Reason | None = None


class Delete(OfState):
    expected_version: Count
    who: Text = ""
    soft_lock_id: Id | None = None
    dry_run: bool = False
    override_rules: Reason | None = None


class WriteResult(Struct):
    """`changed` is false when the same bytes were stored already."""

    version: int
    changed: bool
    quota: QuotaReply | None = None


_BASE = "/v1/api/states"
HEAD = Endpoint("GET", f"{_BASE}/head", OfState, Head, Role.READ, "A state's newest version, without its content")
DOCUMENT = Endpoint("GET", f"{_BASE}/document", AtVersion, bytes, Role.READ, "The bytes of any version")
REPLACE = Endpoint(
    "PUT", f"{_BASE}/document", Replace, WriteResult, Role.APPLY, "Store an edited document", upload=True
)
DELETE = Endpoint(
    "POST", "/v1/admin/states/delete", Delete, WriteResult, Role.ADMIN, "Delete a state, until pruned reversibly"
)
