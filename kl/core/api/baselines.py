"""Baselines: what `--changed` compares a configuration with.

A block here is a resource, a data source, a root output, a check, or any other code that none of those reads. It is
named by its address without instance keys. Its key is a hash of everything on the client that decides its plan. The
server adds the stored rows, and gives no key out.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Count, Empty, Endpoint, Id, OfState, Role, Text

Digest = Annotated[bytes, msgspec.Meta(max_length=32)]
# What a key is made of, in the order of `BlockKey.hints`.
INGREDIENTS = ("code", "variables", "files", "provider", "binary")


class Source(Struct, array_like=True, frozen=True, gc=False):
    """Stored content that something reads: a block's rows or one attribute of them, or else several earlier sources.

    Sources refer to each other by their place in a list, so that a value which many blocks read is listed once.
    """

    address: Text = ""
    attribute: Text = ""
    parts: tuple[Count, ...] = ()


class BlockKey(Struct, array_like=True, gc=False):
    """`hints` has a short checksum for each of INGREDIENTS. They only serve to say why a key differs.

    `reads` is a place in the list of sources. `for_each` is the hash of the `for_each` that gives the block its
    instances, if that is kept out of `key` so that instances can be compared one by one.
    """

    address: Text
    key: Digest
    hints: Annotated[tuple[Count, ...], msgspec.Meta(max_length=16)] = ()
    reads: Count | None = None
    for_each: Digest = b""


class Instances(Struct):
    """The hash of each value of a `for_each`, by instance key."""

    for_each: Digest
    values: dict[Text, Digest]


class Compare(OfState):
    """`server_url` tells which `terraform_remote_state` addresses are this server's.

    `report_stored` lists blocks that are to be reported if the state holds an instance of them, though they match.
    """

    blocks: list[BlockKey] = []  # noqa: RUF012
    sources: list[Source] = []  # noqa: RUF012
    server_url: Text = ""
    checkout: Text = ""
    report_stored: list[Text] = []  # noqa: RUF012


class Applied(Struct, array_like=True):
    """An apply that recorded keys. `at` is in seconds since the epoch."""

    who: str
    actor: str
    at: float


Cause = Literal["new", "edited", "for_each", "rows", "reads", "gone", "drift", "upstream", "unsettled", "stored"]


class Difference(Struct, omit_defaults=True):
    """A block that is not as an apply left it.

    `undoes` is set when the block is as it was before that apply, or is missing although that apply added it.
    `for_each` names the recorded instances, when nothing but the `for_each` differs.
    """

    address: str
    cause: Cause
    ingredients: list[str] = []
    undoes: Applied | None = None
    for_each: bytes = b""


class Comparison(Struct):
    """`last` is None when the state has no baseline. `resources` counts those of the whole state.

    `checks` has the stored status of everything that has a condition, and `rewritten_checks` names the results that
    another writer has changed. `warns` says that Terraform warned of the whole configuration when it was last applied.
    """

    version: int
    resources: int
    encrypted: bool = False
    last: Applied | None = None
    differences: list[Difference] = []
    checks: dict[str, str] = {}
    rewritten_checks: list[str] = []
    warns: bool = False


class ReadFile(Struct, array_like=True):
    """A file or folder or, with a `pattern`, a listing. A `secret` one gets a slow hash."""

    path: Text
    pattern: Text
    secret: bool


class PinnedKeys(Struct):
    """What to compare for a checkout with this `local_key`, in which `files` have the hash `files_key`.

    `checks` are the `check` blocks. `unread` counts the blocks that are only code which nothing reads.
    """

    local_key: Digest
    files: list[ReadFile]
    files_key: Digest
    blocks: list[BlockKey]
    sources: list[Source]
    report_stored: list[Text]
    checks: list[Text]
    unread: Count


class ComparePinned(OfState):
    """For a checkout whose pinned modules are not installed. A first request learns which files to hash."""

    local_key: Digest
    files_key: Digest
    server_url: Text = ""


class PinnedComparison(Struct):
    """`files` is set once the `local_key` matches, and the rest once the `files_key` does too."""

    files: list[ReadFile] | None = None
    comparison: Comparison | None = None
    blocks: int = 0
    checks: list[str] = []


class CompareInstances(OfState):
    """`recorded` comes from a Difference."""

    recorded: Digest
    values: dict[Text, Digest]


class ChangedInstances(Struct):
    """The keys that were added, removed or edited. None when the recorded ones are no longer kept."""

    keys: list[str] | None


class Converged(Struct):
    """The blocks that a plan leaves in line with their keys, once it is applied.

    `whole` says that they are all of the configuration; otherwise `gone` lists the blocks that the plan removes.
    `version` is the version of the state by which the blocks were chosen. The `unsettled` blocks may need another
    apply, which only a plan can tell. `edits` has a hash of what the plan takes away from each instance. `warns` is
    None unless the whole configuration was planned.
    """

    blocks: list[BlockKey]
    sources: list[Source]
    instances: list[Instances] = []
    whole: bool = False
    gone: list[Text] = []
    version: Count | None = None
    refreshed: bool = True
    unsettled: list[Text] = []
    edits: dict[Text, Digest] = {}
    warns: bool | None = None
    pinned: PinnedKeys | None = None


class Record(OfState):
    """Only the run that has just applied the plan may send this. `plan_age` is in seconds."""

    run_id: Id
    converged: Converged
    plan_age: Annotated[float, msgspec.Meta(ge=0)] = 0
    checkout: Text = ""


class FailedApply(OfState):
    """`addresses` are the blocks that the apply was to change. Only its run may send this."""

    run_id: Id
    addresses: list[Text]


class FindUndone(OfState):
    """`edits` has a hash of what a plan gives to each instance, made as those of `Converged.edits` are."""

    edits: dict[Text, Digest]
    checkout: Text = ""


class Undone(Struct):
    """For each instance that the plan would put back as it was, the apply from another checkout that changed it."""

    applies: dict[str, Applied]


class Recorded(Struct):
    blocks: int


_BASE = "/v1/api/baseline"
COMPARE = Endpoint("POST", f"{_BASE}/compare", Compare, Comparison, Role.PLAN, "The blocks that differ from a baseline")
COMPARE_INSTANCES = Endpoint(
    "POST", f"{_BASE}/instances", CompareInstances, ChangedInstances, Role.PLAN, "The keys of a for_each that differ"
)
COMPARE_PINNED = Endpoint(
    "POST", f"{_BASE}/pinned", ComparePinned, PinnedComparison, Role.PLAN, "Compare a stack that is not initialized"
)
RECORD = Endpoint("POST", f"{_BASE}/record", Record, Recorded, Role.APPLY, "Record what an apply left in line")
UNDONE = Endpoint("POST", f"{_BASE}/undone", FindUndone, Undone, Role.PLAN, "The recent applies that a plan would undo")
FAILED = Endpoint("POST", f"{_BASE}/failed", FailedApply, Empty, Role.APPLY, "Have a failed apply's blocks planned")
