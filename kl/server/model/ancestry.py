"""Finding the stored version that a document descends from, when no lock tells.

Serials do not tell. A binary whose write is refused keeps raising its serial, so the document's serial can be higher
than that of versions which its writer never saw. The content has to be compared.

The two kinds of mistake are not equal. With a base that is too new, other people's work looks as if the document had
deleted it. With one that is too old, a merge only reports needless clashes. So in doubt the older version is chosen.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from kl.core.state.model import State
from kl.server.model import merge
from kl.server.model.admission import Stamp

LOOK_BACK = 50


class History(NamedTuple):
    """A state's versions, by number. Those before `oldest` have been pruned."""

    oldest: int
    newest: int
    # None for a deletion, and for a version that is pruned or never was.
    stamp: Callable[[int], Stamp | None]
    # Empty in the same cases.
    content: Callable[[int], State]
    # The versions that failed applies had last seen. The document may well come from one of those applies.
    failed_from: Collection[int] = ()


def base_version(history: History, document: State) -> int | None:
    """Walk back from the newest version, asking of each write whether the document's writer had seen it.

    The newest write that it seems to have seen becomes the candidate. The walk goes on until there is proof, and
    drops the candidate if the document turns out to lack an earlier write. None means that the base is unknown.
    """
    candidate: int | None = None
    differs_from_candidate: set[str] = set()
    for number in range(history.newest, max(0, history.newest - LOOK_BACK), -1):
        stamp = history.stamp(number)
        if stamp is None or stamp.lineage != document.lineage or stamp.serial >= document.serial:
            continue
        if number > 1 and number == history.oldest:
            # The version before is pruned, so this one would wrongly look like the first of its lineage.
            break
        previous = history.stamp(number - 1)
        starts_lineage = previous is None or previous.lineage != document.lineage
        # The document shares this version's lineage, so it descends from it. There is one exception: a first apply
        # that fails, and meanwhile finds a rival's first state, takes over that lineage without its content.
        if starts_lineage and (previous or number - 1 not in history.failed_from):
            return candidate or number
        after = history.content(number)
        before = history.content(number - 1)
        plausible = _is_plausible_base(history, number, stamp, document)
        if document.encrypted or before.encrypted or after.encrypted:
            if candidate or plausible or starts_lineage:
                return candidate or number
            continue
        seen = merge.evidence(document, before, after)
        if starts_lineage:
            return (candidate or number) if seen.proof or not seen.missed else None
        if seen.missed & differs_from_candidate:
            candidate = None
        if not candidate and not seen.missed and (seen.proof or seen.shared or plausible):
            candidate = number
            differs_from_candidate = merge.differences(document, after)
        if candidate and seen.proof:
            break
    return candidate


def _is_plausible_base(history: History, number: int, stamp: Stamp, document: State) -> bool:
    """Whether the circumstances point to this version, whatever its content."""
    if any(start < number for start in history.failed_from):
        return False
    return number in history.failed_from or stamp.serial + 1 == document.serial
