"""What differs between versions, what an address affects, and rolling back. No reply holds a sensitive value."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from kl.core.addresses import Address
from kl.core.api.endpoint import Count, Endpoint, OfState, Role, Text
from kl.core.api.inspect import Page, Paged
from kl.core.api.states import Replace, WriteResult

Action = Literal["added", "removed", "changed", "moved"]
Addresses = Annotated[list[Text], Meta(max_length=1000)]


class AttributeChange(Struct, omit_defaults=True):
    """A side that lacks the path is left out. A path in brackets is a record about the object, not an attribute.

    The sides stay JSON, because a float cannot hold the numbers that states do.
    """

    path: str
    before: Raw | UnsetType = UNSET
    after: Raw | UnsetType = UNSET
    sensitive: bool = False


class Change(Struct):
    address: str
    action: Action
    kind: str
    previous_address: str | None = None
    attributes: list[AttributeChange] = []

    def ends(self) -> list[Address]:
        """The instance's address, and after a move the one that it had."""
        return [Address.of_object(end) for end in (self.address, self.previous_address) if end]

    def concerns(self, address: Address) -> bool:
        return any(map(address.contains, self.ends()))


class Compare(Paged, kw_only=True):
    """Before version 1, and at a deletion, the state is empty. `full` lists even null against empty."""

    state_name: str
    before: Count
    after: Count
    addresses: Addresses = []  # noqa: RUF012
    full: bool = False


class Difference(Page[Change], kw_only=True):
    """`counts` is of all pages, by action."""

    counts: dict[str, int]


class OfAddress(OfState):
    address: Text
    version: Count | None = None


class Dependent(Struct):
    """A resource block across its module's instances. `via` is the nearest block through which it is affected."""

    address: str
    instances: int
    via: str
    depth: int


class Reader(Struct):
    """A stack that reads `source` through the data source at `address`, and the blocks there that depend on it.

    `outputs` are the affected ones among those that it holds.
    """

    state_name: str
    address: str
    source: str
    outputs: list[str]
    dependents: list[Dependent]


class Impact(Struct):
    """`dependents` are in the order of a tree drawn from the top, and the nearest `stacks` come first."""

    version: int
    dependents: list[Dependent]
    stacks: list[Reader]


class PreviewRollback(OfState):
    """With no `addresses`, the whole state goes back. `force` lets an encrypted state's serial go back."""

    version: Count
    addresses: Addresses = []  # noqa: RUF012
    force: bool = False


class RollBack(Replace, kw_only=True):
    """The server makes the document, so no secret has to reach the caller."""

    version: Count
    addresses: Addresses = []  # noqa: RUF012


class RollbackPreview(Struct):
    """`request` carries it out. `changes` has the removals first, and is null when encryption hides them."""

    request: RollBack
    changes: list[Change] | None
    warnings: list[str]
    needed: bool


_BASE = "/v1/api/states"
DIFF = Endpoint("POST", f"{_BASE}/diff", Compare, Difference, Role.READ, "What differs between two versions")
IMPACT = Endpoint("GET", f"{_BASE}/impact", OfAddress, Impact, Role.READ, "What depends on an address, in any stack")
PREVIEW_ROLLBACK = Endpoint(
    "POST", f"{_BASE}/preview-rollback", PreviewRollback, RollbackPreview, Role.READ, "What a rollback would change"
)
ROLL_BACK = Endpoint("POST", f"{_BASE}/roll-back", RollBack, WriteResult, Role.APPLY, "Store an earlier version again")
