"""Drift checks and unaccepted outside changes. Only counts, names and digests reach the server, and no values."""

from typing import Literal

from msgspec import Struct, field

from kl.core.api.endpoint import Count, Empty, Endpoint, Id, OfState, Role, Text

# drifted: something changed outside, whether or not something is also waiting to be applied.
Status = Literal["clean", "drifted", "not_applied", "failed"]


class DriftCheck(OfState):
    """`addresses` lists all that the check found, for `--changed` to plan."""

    status: Status
    changed_outside: Count = 0
    not_applied: Count = 0
    addresses: list[Text] | None = None


# An object's address, and the name of one of its attributes.
ChangeKey = tuple[str, str]


class UnacceptedChange(Struct, frozen=True, omit_defaults=True):
    """An outside change that no apply undoes. All but its first two fields are digests: see `kl.plan.unaccepted`."""

    address: str
    attribute: Text
    identity: Id
    added: frozenset[Id] = frozenset()
    removed: frozenset[Id] = frozenset()
    lost_keys: frozenset[Id] = frozenset()

    @property
    def key(self) -> ChangeKey:
        return self.address, self.attribute


class Unaccepted(Struct):
    changes: list[UnacceptedChange]


class UpdateUnaccepted(OfState):
    """With `checked_version`, it is ignored if the state has had an apply since that version, or has one now."""

    checked_version: Count | None = None
    changes: list[UnacceptedChange] = field(default_factory=list)
    ended: list[ChangeKey] = field(default_factory=list)


class AcceptChanges(OfState):
    keys: list[ChangeKey]


_UNACCEPTED = "/v1/api/drift/unaccepted"
UNACCEPTED = Endpoint("GET", _UNACCEPTED, OfState, Unaccepted, Role.READ, "Outside changes that nobody has accepted")
UPDATE_UNACCEPTED = Endpoint("POST", _UNACCEPTED, UpdateUnaccepted, Empty, Role.PLAN, "Add or end outside changes")
ACCEPT = Endpoint("POST", "/v1/api/drift/accept", AcceptChanges, Empty, Role.APPLY, "Accept outside changes")
RECORD = Endpoint("POST", "/v1/api/drift", DriftCheck, Empty, Role.PLAN, "Record a drift check")
