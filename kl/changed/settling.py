"""Which blocks an apply may leave in need of another, and a slice that shows whether it did.

A provider may store another value than it was given. Replacing a role detaches the policies of its unchanged readers.
Attaching an address changes its instance. A data source may find what the apply has built.
"""

from collections import defaultdict
from typing import NamedTuple

from kl.changed import first_apply
from kl.changed.cutting import cut_for, instance_key
from kl.changed.keyed_configuration import KeyedConfiguration
from kl.changed.report import Report, changed_blocks
from kl.changed.trial import Trial
from kl.client.context import Context
from kl.core.addresses import without_keys
from kl.core.api.baselines import INGREDIENTS, BlockKey, Converged
from kl.plan.model import Plan
from kl.scoped.cut import Cut

_MOST_KEYS = 50


def unsettled_by(keyed: KeyedConfiguration, plan: Plan, report: Report | None, *, refreshed: bool) -> list[str]:
    """`report` is None for a whole apply."""
    keys = keyed.keys
    by_kind = defaultdict[str, set[str]](set)
    for change in plan.changes:
        if change.mode == "managed":
            by_kind[change.kind].add(without_keys(change.address))

    def with_effects(*kinds: str) -> set[str]:
        blocks = {each for kind in kinds for each in by_kind[kind]}
        return {each for each in blocks if each in keys.real or each in keys.provisioned or each not in keys.blocks}

    found = by_kind["update"] | (by_kind["no-op"] & keyed.graph.downstream(with_effects("replace", "delete")).keys())
    if not refreshed:
        found |= by_kind["no-op"].intersection(report.chosen.addresses if report else keys.blocks)
    if report or not first_apply.builds_everything(plan):
        found |= by_kind["create"] | by_kind["replace"]
    else:
        found |= first_apply.changed_by_attachments(keyed, plan)
    deleted = with_effects("delete")
    edited = with_effects("update", "replace")
    left_behind = _stored_dependencies(plan, deleted | edited) - keyed.graph.upstream(edited)
    found |= by_kind["no-op"] & (keyed.graph.upstream(deleted) | left_behind)
    found &= keys.real
    if with_effects("create", "update", "replace", "delete"):
        found |= report.live_data | keys.live_data.intersection(report.chosen.addresses) if report else keys.live_data
    return sorted(found)


def _stored_dependencies(plan: Plan, blocks: set[str]) -> set[str]:
    """Only the state knows what a block depended on before it was edited or removed."""
    objects = plan.refreshed_objects() if blocks else ()
    return {block for each in objects if without_keys(each.address) in blocks for block in each.dependencies}


def cut_to_settle(context: Context, keyed: KeyedConfiguration, converged: Converged, applied: Plan) -> Cut | None:
    """None if there is no such cut, or if `keyed` is not the configuration that was applied."""
    keys, unsettled = keyed.keys, set(converged.unsettled)
    needed = keyed.graph.upstream(unsettled)
    recorded = (block for block in converged.blocks if block.address in needed)
    if not unsettled <= needed or not all(_is_same_code(each, keys.blocks[each.address]) for each in recorded):
        return None
    planned = defaultdict[str, set[str]](set)
    for change in applied.changes:
        owner = keys.repeated_by.get(block := without_keys(change.address))
        if owner and block in unsettled and isinstance(key := instance_key(owner, change.address), str):
            planned[str(owner)].add(key)
    in_full = {str(keys.repeated_by.get(each)) for each in unsettled & keys.live_data}
    instances = {owner: each for owner, each in planned.items() if len(each) <= _MOST_KEYS and owner not in in_full}
    cut = cut_for(context, keyed, unsettled, instances)
    return cut if isinstance(cut, Cut) else None


def _is_same_code(applied: BlockKey, here: BlockKey) -> bool:
    """The apply may have written files that the block reads. Such a block is not recorded in any case."""
    differing = [name for name, old, new in zip(INGREDIENTS, applied.hints, here.hints, strict=False) if old != new]
    return applied.for_each == here.for_each and (applied.key == here.key or differing == ["files"])


class Left(NamedTuple):
    """The blocks that need another apply, those that may, and the blocks with the new values that either kind reads."""

    changing: set[str]
    doubtful: set[str]
    sources: set[str]


def still_changing(keyed: KeyedConfiguration, converged: Converged, trial: Trial) -> Left:
    """From the plan of that cut."""
    # A plan always lists the data source inside a check as still to be read.
    reads = {without_keys(change.address) for change in trial.plan.changes if change.mode == "data"}
    # The cut also has what the data sources depend on, where another checkout's apply may be at work.
    changed = (changed_blocks(trial.plan) - reads) & {block.address for block in converged.blocks}
    readers = trial.readers_of_new_results(keyed.graph, keyed.keys.live_data)
    planned, unread = keyed.graph.upstream(converged.unsettled), keyed.keys.unread
    refreshed = trial.readers_of_refreshed(keyed.graph, planned)
    doubtful = {reader: read for reader, read in refreshed.items() if reader not in planned and reader not in unread}
    return Left(changed | (readers.keys() - unread.keys()), set(doubtful), {*readers.values(), *doubtful.values()})
