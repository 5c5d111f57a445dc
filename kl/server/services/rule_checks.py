"""Holding plans and writes to the rules in force, and recording what breaks them."""

from collections.abc import Sequence

import msgspec

from kl.core.api.endpoint import Role
from kl.core.api.rules import BrokenRule, Removal, Rule
from kl.core.rules import as_flag, broken_rules
from kl.core.text import one_line
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.model.removals import removals
from kl.server.store.opening import opened
from kl.server.store.versions import NewVersion

_AUDITED_ADDRESSES = 20


def guarding_removals(rules: Sequence[Rule]) -> list[Rule]:
    return [rule for rule in rules if rule.kind != "require_approval"]


def judge(
    caller: Caller, rules: Sequence[Rule], removed: Sequence[Removal], override: str | None, *, unlisted: int = 0
) -> list[BrokenRule]:
    """With a reason to override, each rule yields to an admin of the level that set it."""
    broken = broken_rules(rules, removed, unlisted=unlisted)
    for each in broken:
        each.overridden = bool(override) and caller.can(Role.ADMIN, each.rule.path)
    return broken


def removals_in(tx: Tx, new: NewVersion, *, forgetting: bool) -> list[Removal]:
    """Only the rows that change are opened. With `forgetting`, the write edits the state and destroys nothing."""
    old_rows = [entry for entry in new.removed if entry.kind == "managed"]
    if not old_rows or new.encrypted:
        return []
    before = ((entry.key, raw) for entry, raw in opened(tx, old_rows))
    after = ((row.key, tx.db.sealer.open(row.body)) for row in new.added if row.kind == "managed")
    found = removals(before, after)
    if forgetting:
        return [each if each.action == "move" else msgspec.structs.replace(each, action="forget") for each in found]
    return found


def audit_detail(broken: BrokenRule, reason: str | None = None) -> dict[str, object]:
    return {
        "rule": as_flag(broken.rule),
        "set_on": broken.rule.path,
        "set_by": broken.rule.set_by,
        "count": broken.count,
        "addresses": [one_line(removal.address, 500) for removal in broken.removals[:_AUDITED_ADDRESSES]],
        "reason": reason and one_line(reason, 1000),
    }
