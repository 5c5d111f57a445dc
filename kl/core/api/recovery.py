"""Writes that were refused and kept, and the ways to resolve them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from kl.core.api.endpoint import Count, Empty, Endpoint, Id, OfState, Role, Text
from kl.core.api.inspect import Touched
from kl.core.api.quota import QuotaReply

Side = Literal["kept", "current"]
# exact: stored byte for byte. merged: combined with newer work. nothing: the state has it all. clash: needs `prefer`.
Outcome = Literal["exact", "merged", "nothing", "clash"]
_SUMMARIES = {
    "exact": "It would become the newest version as it is.",
    "merged": "It would be merged with the newer work in the state.",
    "nothing": "The state needs nothing from it.",
    "clash": "It clashes with newer work.",
}


class KeptWrite(Struct):
    """`code` and `reason` are those of the refusal."""

    id: int
    created_at: datetime
    actor: str
    who: str
    code: str
    reason: str
    serial: int
    resources: int
    size: int
    encrypted: bool
    scoped: bool


class KeptWrites(Struct):
    kept_writes: list[KeptWrite]


class OfKept(OfState):
    id: Count


class Preview(OfKept):
    prefer: Side | None = None


class Accepting(OfState, kw_only=True):
    """`expected_version` is that of the preview which was approved. `prefer` settles clashes."""

    expected_version: Count | None = None
    prefer: Side | None = None
    who: Text = ""
    soft_lock_id: Id | None = None


class Accept(Accepting, kw_only=True):
    id: Count


class AcceptFile(Accepting, kw_only=True):
    """`force` takes a file of another lineage."""

    force: bool = False
    dry_run: bool = False


class Recovery(Struct):
    """What accepting does to `version`, or once `applied`, did to make it. It names addresses and no values.

    `losses` say what no state would record any longer.
    """

    state_name: str
    version: int
    outcome: Outcome
    changes: list[Touched]
    clashes: list[str]
    notes: list[str]
    quota: QuotaReply | None = None
    applied: bool = False
    losses: list[str] = []

    @property
    def summary(self) -> str:
        if self.outcome == "nothing" and self.clashes:
            return "The state would stay as it is, and the kept write would be dropped."
        return _SUMMARIES[self.outcome]


_BASE = "/v1/api/kept"
KEPT = Endpoint("GET", _BASE, OfState, KeptWrites, Role.READ, "List kept writes, newest first")
DOCUMENT = Endpoint("GET", f"{_BASE}/document", OfKept, bytes, Role.READ, "The bytes of a kept write")
PREVIEW = Endpoint("GET", f"{_BASE}/preview", Preview, Recovery, Role.READ, "What a kept write would change")
ACCEPT = Endpoint("POST", f"{_BASE}/accept", Accept, Recovery, Role.APPLY, "Accept a kept write")
ACCEPT_FILE = Endpoint("PUT", f"{_BASE}/file", AcceptFile, Recovery, Role.APPLY, "Accept a client's copy", upload=True)
DISCARD = Endpoint("POST", f"{_BASE}/discard", OfKept, Empty, Role.APPLY, "Discard a kept write")
