"""Whether a document may follow the stored one."""

from enum import Enum
from typing import NamedTuple

from kl.core.api.slices import LINEAGE_PREFIX
from kl.core.text import one_line
from kl.errors import ConflictError

# The lock operations under which a write may go back in serial or change the lineage. The binary does not tell the
# server about `state push -force`, so the operation that its lock names is the only sign.
MAY_OVERWRITE = frozenset({"state-push", "migration destination state"})


class Stamp(NamedTuple):
    serial: int
    lineage: str


class Succession(Enum):
    FIRST = "first"
    NEWER = "newer"
    SAME_SERIAL = "same serial"
    OLDER = "older"
    UNRELATED = "unrelated"
    SLICE = "slice"


def compare(stored: Stamp | None, incoming: Stamp) -> Succession:
    if incoming.lineage.startswith(LINEAGE_PREFIX):
        return Succession.SLICE
    if stored is None:
        return Succession.FIRST
    if incoming.lineage != stored.lineage:
        return Succession.UNRELATED
    if incoming.serial == stored.serial:
        return Succession.SAME_SERIAL
    return Succession.NEWER if incoming.serial > stored.serial else Succession.OLDER


def require_successor(stored: Stamp | None, incoming: Stamp, *, overwrite: bool) -> None:
    """For a document whose bytes differ from the stored ones."""
    outcome = compare(stored, incoming)
    if outcome is Succession.SLICE:
        raise ConflictError(
            "This document is the slice of a scoped run, and would replace the whole state.",
            "Apply scoped plans with `kl apply`, and merge a slice with `kl state recover`.",
        )
    if stored is None or outcome is Succession.NEWER or overwrite:
        return
    if outcome is Succession.UNRELATED:
        cause = f"has lineage {one_line(incoming.lineage)}, and the stored state has {one_line(stored.lineage)}"
    else:
        cause = f"has serial {incoming.serial}, and other content is stored at serial {stored.serial}"
    raise ConflictError(f"This document {cause}.", "Plan again from the stored state.")
