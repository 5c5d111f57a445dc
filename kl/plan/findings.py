"""Telling what changed outside from what is configured but not applied. Findings hold names, never values."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct

from kl.core.plan_text import listed
from kl.core.state import noise
from kl.core.state.mirrors import Mirrors, StoredObject
from kl.plan.model import Change, Plan
from kl.plan.values import UNKNOWN


class Finding(Struct, frozen=True):
    address: str
    action: str
    attributes: tuple[str, ...] = ()


class OutsideChange(NamedTuple):
    """`undone` is whether the plan's apply reverses all of it. It only records the attributes in `recorded`.

    `is_stored` says that an earlier apply has recorded it, so this plan's refresh did not find it.
    """

    finding: Finding
    undone: bool
    recorded: tuple[str, ...] = ()
    is_stored: bool = False
    deposed: str | None = None


class Drift(NamedTuple):
    """`lost` names attributes that have lost an element which the configuration does not ask for.

    When a separate rule resource is destroyed, the next refresh finds that rule gone from its security group's list
    too. So this does not count as drift.
    """

    changes: list[OutsideChange]
    lost: list[Finding]


def find_drift(plan: Plan) -> Drift:
    """What people or other programs changed. The plan's own `drift` also holds all that a provider read differently."""
    drift = Drift([], [])
    if not plan.drift:
        return drift
    planned = {(change.address, change.deposed): change for change in plan.changes}
    mirrors = Mirrors(plan.refreshed_objects)
    for change in plan.drift:
        entry = planned.get((change.address, change.deposed))
        if change.kind == "delete":
            recreated = entry is not None and entry.kind == "create"
            drift.changes.append(
                OutsideChange(Finding(change.address, "deleted"), undone=recreated, deposed=change.deposed)
            )
            continue
        verdicts = dict(_judge_attributes(change, entry, mirrors))
        if lost := tuple(name for name, verdict in verdicts.items() if verdict == "lost"):
            drift.lost.append(Finding(change.address, "changed", lost))
        if names := tuple(name for name in verdicts if name not in lost):
            recorded = tuple(name for name in names if verdicts[name] == "recorded")
            finding = Finding(change.address, "changed", names)
            drift.changes.append(OutsideChange(finding, not recorded, recorded, deposed=change.deposed))
    return drift


def effect(change: OutsideChange) -> str:
    """What the next apply does about an outside change."""
    if change.undone:
        return "an apply creates it again" if change.finding.action == "deleted" else "an apply undoes this"
    if change.is_stored:
        return "an apply has recorded this, and nobody has accepted it"
    if change.recorded == change.finding.attributes:
        return "an apply only records this"
    return f"an apply only records {listed(change.recorded)}, and undoes the rest"


def changed_outside(plan: Plan) -> list[Finding]:
    return [change.finding for change in find_drift(plan).changes]


def _judge_attributes(drifted: Change, entry: Change | None, mirrors: Mirrors) -> Iterator[tuple[str, str]]:
    """Each attribute that really changed, with "undone", "recorded" or "lost"."""
    old, now = drifted.change.old(), drifted.change.new()
    if not (names := noise.differing_attributes(old, now)):
        return
    wanted = entry.change.new() if entry and entry.kind == "update" else now
    # Finding the children can mean reading the whole state, so it waits until an attribute needs them.
    family = cache(lambda: mirrors.family(StoredObject(drifted.address, drifted.type, now, [])))
    for name in names:
        target = wanted.get(name)
        # If the plan changes it back, the configuration cares about it, whatever else would explain it.
        if _is_reverted(old.get(name), now.get(name), target):
            yield name, "undone"
        elif noise.is_bookkeeping(name, old, now):
            continue
        elif not family().explains(name, old):
            yield name, "undone" if entry and entry.kind in ("replace", "delete") else "recorded"
        elif entry and name in entry.forced_by:
            yield name, "undone"
        elif family().has_lost(name, old):
            # A refresh-only plan has no entries, and a changing one may be bringing part of it back.
            yield name, "lost" if entry and (target is UNKNOWN or noise.same(target, now.get(name))) else "recorded"


def _is_reverted(old: Any, now: Any, target: Any) -> bool:
    """Whether an update to `target` takes away all that was added or altered, and restores all that was removed."""
    if target is UNKNOWN or noise.same(target, now):
        return False
    before, current, after = map(_contents, (old, now, target))
    added, removed = current - before, before - current
    altered = {path for path, _ in added}
    return all(after[item] < current[item] for item in added) and all(
        after[item] > current[item] for item in removed if item[0] not in altered
    )


def _contents(value: Any) -> Counter[tuple[Any, Any]]:
    """Its scalars, by path without list positions, which shift when a set gains an element."""
    found = noise.scalars(noise.without_blanks(value))
    return Counter((tuple(s for s in path if isinstance(s, str)), item) for path, item in found if item is not None)


def _action(change: Change) -> str:
    actions = []
    if change.importing:
        actions.append("import")
    if change.moved:
        actions.append("move")
    if change.kind != "no-op":
        actions.append(change.kind)
    return ", ".join(actions)


def not_applied(plan: Plan) -> list[Finding]:
    """What the plan would do. A data source is left out: one in a check block is read again by every apply."""
    resources = [Finding(c.address, _action(c)) for c in plan.changes if c.mode == "managed" and c.is_change]
    outputs = [(name, actions[0]) for name, actions in plan.output_changes.items() if actions != ("no-op",)]
    return resources + [Finding(f"output.{name}", action) for name, action in outputs]


def only_undoes_drift(plan: Plan) -> bool:
    """Whether all that the plan does is to put objects back as the state had them."""
    stored = {change.address: change.change.old() for change in plan.drift if not change.deposed}

    def restores(change: Change) -> bool:
        if change.address not in stored or change.moved or change.kind not in ("create", "update"):
            return False
        wanted = {name: value for name, value in change.change.new().items() if value is not UNKNOWN}
        return not noise.differing_attributes({name: stored[change.address].get(name) for name in wanted}, wanted)

    changes = (change for change in plan.changes if change.mode == "managed" and change.is_change)
    return not plan.counts.outputs and all(map(restores, changes))
