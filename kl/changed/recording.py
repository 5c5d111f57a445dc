"""Adding an apply to the baseline. Leaving a block out is always safe: the next `--changed` plans it again."""

import time
from collections import Counter
from collections.abc import Collection

import msgspec

from kl.changed.files import Files, Lookup
from kl.changed.keys import blocks_by_lookup
from kl.changed.report import Report, changed_blocks
from kl.changed.snapshot import Snapshot, checkout_of
from kl.client.context import Context
from kl.core.addresses import without_keys
from kl.core.api import baselines
from kl.core.api.baselines import Converged, Instances
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending, Watched

# Hashing the instances of a `for_each` takes a run of the binary, which only a large one repays.
_FEWEST_INSTANCES = 10
_MOST_FOR_EACH = 10
_LONGEST_KEY = 2000


def of_whole_plan(snapshot: Snapshot, plan: Plan, *, refreshed: bool) -> Pending | None:
    """None if a file was edited while the binary planned."""
    keys = snapshot.keys
    instances = _instances(snapshot, plan, keys.blocks)
    converged = Converged(list(keys.blocks.values()), keys.sources, instances, whole=True, refreshed=refreshed)
    return _pending(snapshot, converged)


def of_changed_plan(
    snapshot: Snapshot, plan: Plan, report: Report, version: int | None, *, targeted: bool, refreshed: bool
) -> Pending | None:
    """The blocks that were chosen, and those that the plan only refreshed, whose rows the apply may rewrite."""
    chosen = [address for address in report.selection.addresses if address not in report.gone]
    seen = {without_keys(change.address) for change in plan.changes} & snapshot.keys.blocks.keys()
    settled = snapshot.reading.upstream(chosen) | seen
    if targeted:
        settled -= _uncertain_under_targets(snapshot, plan, report, settled)
    blocks, sources = snapshot.reading.extract(sorted(settled))
    instances = _instances(snapshot, plan, chosen, report.selection.instances)
    converged = Converged(blocks, sources, instances, gone=sorted(report.gone), version=version, refreshed=refreshed)
    return _pending(snapshot, converged)


def _uncertain_under_targets(snapshot: Snapshot, plan: Plan, report: Report, blocks: Collection[str]) -> set[str]:
    """Under -target, some binaries skip planned changes to outputs and to blocks that are no target."""
    changed = changed_blocks(plan)
    resources = {address for address in changed if not address.startswith("output.") and address in report.selection}

    def is_certain(address: str) -> bool:
        kind, _, name = address.partition(".")
        if kind != "output":
            return kind != "check" and (address in report.selection or address not in changed)
        # A targeted apply stores a changed output only if it also changes a resource that the output reads.
        follows = address not in changed or not resources.isdisjoint(snapshot.reading.upstream([address]))
        return name in plan.output_changes and follows

    return {address for address in blocks if not is_certain(address)}


def _instances(
    snapshot: Snapshot, plan: Plan, addresses: Collection[str], narrowed: Collection[str] = ()
) -> list[Instances]:
    keys = snapshot.keys
    owners = {address: keys.repeated_by[address] for address in addresses if address in keys.repeated_by}
    if not owners:
        return []
    sizes = Counter(filter(None, (owners.get(without_keys(change.address)) for change in plan.changes)))
    large = {unit for unit, size in sizes.most_common(_MOST_FOR_EACH) if size >= _FEWEST_INSTANCES}
    hashes = {unit: keys.blocks[address].for_each for address, unit in owners.items()}
    found = []
    for unit, for_each in hashes.items():
        values = snapshot.instances(unit) if unit in large or str(unit) in narrowed else None
        if values is not None and all(len(key) <= _LONGEST_KEY and "\0" not in key for key in values):
            found.append(Instances(for_each, values))
    return found


def _pending(snapshot: Snapshot, converged: Converged) -> Pending | None:
    if not snapshot.code.is_as_read():
        return None
    readers = blocks_by_lookup(snapshot.keys, (block.address for block in converged.blocks))
    watched = [Watched(*lookup, snapshot.code.files.hash(lookup), blocks) for lookup, blocks in readers.items()]
    return Pending(converged, watched, snapshot.taken_at)


def record(context: Context, run_id: str, pending: Pending) -> None:
    """After a successful apply, while its run is still held.

    A file may have changed since the plan: the apply wrote it, or this is another checkout. Whatever reads such a file
    may have been built from either content, and is left out.
    """
    files = Files(context.directory, context.data_dir)
    changed = [each for each in pending.watched if files.hash(Lookup(each.path, each.pattern)) != each.hash]
    converged = pending.converged
    if unsure := {address for each in changed for address in each.blocks}:
        blocks = [block for block in converged.blocks if block.address not in unsure]
        converged = msgspec.structs.replace(converged, blocks=blocks, instances=[])
    age = max(0.0, time.time() - pending.planned_at)
    context.api.call(
        baselines.RECORD, baselines.Record(context.state_name, run_id, converged, age, checkout_of(context))
    )
