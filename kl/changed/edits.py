"""Telling when a plan puts one instance back as it was before someone else's apply.

Keys tell that for a block, but not for one entry of a map that both checkouts have edited. So each apply records a hash
of what it takes away from an instance, and a later plan that gives just that back is undoing it.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from kl.changed.keyed_configuration import checkout_of
from kl.client.context import Context
from kl.core.api import baselines
from kl.core.api.baselines import Applied
from kl.core.digests import digest
from kl.core.state.noise import same, scalars
from kl.plan.model import Change, Plan
from kl.plan.values import UNKNOWN

_MOST = 500
_LONGEST_ADDRESS = 2000
_ABSENT, _PRESENT = digest(b"absent"), digest(b"present")


def taken_away(plan: Plan) -> dict[str, bytes]:
    return {address: before for address, before, _ in _edits(plan)}


def undone_by(context: Context, plan: Plan) -> dict[str, Applied]:
    if not (given := {address: after for address, _, after in _edits(plan)}):
        return {}
    request = baselines.FindUndone(context.state_name, given, checkout_of(context))
    return dict(sorted(context.api.call(baselines.UNDONE, request).applies.items()))


def _edits(plan: Plan) -> Iterator[tuple[str, bytes, bytes]]:
    """Each instance's address, and a hash of what changes in it, before and after."""
    changes = (
        each for each in plan.changes if each.counted and each.is_change and len(each.address) < _LONGEST_ADDRESS
    )
    for change in itertools.islice(changes, _MOST):
        if change.kind == "create":
            yield change.address, _ABSENT, _PRESENT
        elif change.kind == "delete":
            yield change.address, _PRESENT, _ABSENT
        elif sides := _sides(change):
            yield change.address, *sides


def _sides(change: Change) -> tuple[bytes, bytes] | None:
    old, new = change.change.old(), change.change.new()
    names = sorted(name for name in new if not same(old.get(name), new[name]) and _is_known(new[name]))
    if not names:
        return None
    before, after = ([(name, side.get(name)) for name in names] for side in (old, new))
    return digest(msgspec.json.encode(before, order="sorted")), digest(msgspec.json.encode(after, order="sorted"))


def _is_known(value: Any) -> bool:
    return all(each is not UNKNOWN for _, each in scalars(value))
