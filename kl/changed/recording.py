"""Adding an apply to the baseline. Leaving a block out is always safe: the next `--changed` plans it again."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec

from kl.changed import edits, pinned, settling
from kl.changed.files import Files, Lookup
from kl.changed.keyed_configuration import KeyedConfiguration, checkout_of
from kl.changed.report import Report
from kl.client.context import Context
from kl.core.addresses import without_keys
from kl.core.api import baselines
from kl.core.api.baselines import Converged, Instances
from kl.errors import InterruptedRunError, KlError
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending, Watched

# Hashing the instances of a `for_each` takes a run of the binary, which only a large one repays.
_FEWEST_INSTANCES = 10
_MOST_FOR_EACH = 10
_LONGEST_KEY = 2000


@contextmanager
def never_failing(context: Context) -> Iterator[None]:
    """An apply does not need its baseline, so no fault in recording one may stop it, or make it look failed."""
    try:
        yield
    except InterruptedRunError:
        raise
    except Exception as error:
        # Only kl's own messages are known to hold no secret.
        cause = error.message if isinstance(error, KlError) else f"kl met an error of its own ({type(error).__name__})."
        context.warn(f"This run is not recorded for --changed, which will plan more next time. {cause}")


def pending(
    context: Context, keyed: KeyedConfiguration, plan: Plan, report: Report | None, *, refreshed: bool
) -> Pending | None:
    """What applying this plan will record. None if a file was edited while Terraform planned."""
    with never_failing(context):
        of_slice = report if report and not report.everything else None
        converged = _of_slice(keyed, plan, of_slice) if of_slice else _of_all(keyed, plan)
        converged.refreshed = refreshed
        converged.unsettled = settling.unsettled_by(keyed, plan, of_slice, refreshed=refreshed)
        converged.edits = edits.taken_away(plan)
        converged.pinned = pinned.pinned_keys(context, keyed)
        return _pending(keyed, converged)
    return None


def _of_all(keyed: KeyedConfiguration, plan: Plan) -> Converged:
    keys = keyed.keys
    return Converged(list(keys.blocks.values()), keys.sources, _instances(keyed, plan, keys.blocks), whole=True)


def _of_slice(keyed: KeyedConfiguration, plan: Plan, report: Report) -> Converged:
    """The blocks that were chosen, and those that the plan only refreshed, whose rows the apply may rewrite."""
    chosen = [address for address in report.chosen.addresses if address not in report.gone]
    seen = {without_keys(change.address) for change in plan.changes} & keyed.keys.blocks.keys()
    blocks, sources = keyed.graph.extract(sorted(keyed.graph.upstream(chosen) | seen))
    instances = _instances(keyed, plan, chosen, report.chosen.instances)
    return Converged(blocks, sources, instances, gone=sorted(report.gone), version=report.version)


def _instances(
    keyed: KeyedConfiguration, plan: Plan, addresses: Collection[str], narrowed: Collection[str] = ()
) -> list[Instances]:
    keys = keyed.keys
    owners = {address: keys.repeated_by[address] for address in addresses if address in keys.repeated_by}
    if not owners:
        return []
    sizes = Counter(filter(None, (owners.get(without_keys(change.address)) for change in plan.changes)))
    large = {unit for unit, size in sizes.most_common(_MOST_FOR_EACH) if size >= _FEWEST_INSTANCES}
    hashes = {unit: keys.blocks[address].for_each for address, unit in owners.items()}
    found = []
    for unit, for_each in hashes.items():
        values = keyed.instances(unit) if unit in large or str(unit) in narrowed else None
        if values is not None and all(len(key) <= _LONGEST_KEY and "\0" not in key for key in values):
            found.append(Instances(for_each, values))
    return found


def _pending(keyed: KeyedConfiguration, converged: Converged) -> Pending | None:
    if not keyed.inputs.is_as_read():
        return None
    keys = keyed.keys
    readers = defaultdict(list)
    for block in converged.blocks:
        if block.address in keys.files:
            readers[keys.files[block.address]].append(block.address)
    places = {number: place for place, number in enumerate(keys.file_sets.below(readers))}
    watched = []
    for number in places:
        if isinstance(item := keys.file_sets.sets[number], Lookup):
            watched.append(
                Watched(item.path, item.pattern, keyed.inputs.files.hash(item), readers[number], item.secret)
            )
        else:
            watched.append(Watched("", "", None, readers[number], parts=sorted(places[part] for part in item)))
    return Pending(converged, watched, keyed.taken_at)


def record(context: Context, run_id: str, pending: Pending) -> None:
    """After a successful apply, while its run is still held.

    A file may have changed since the plan: the apply wrote it, or this is another checkout. Whatever reads such a file
    may have been built from either content, and is left out.
    """
    with never_failing(context):
        _send(context, run_id, pending)


def _send(context: Context, run_id: str, pending: Pending) -> None:
    files = Files(context.directory, context.data_dir, context.state_name)
    changed: set[int] = set()
    for place, each in enumerate(pending.watched):
        is_same = each.parts or files.hash(Lookup(each.path, each.pattern, each.secret)) == each.hash
        if not (is_same and changed.isdisjoint(each.parts)):
            changed.add(place)
    converged = pending.converged
    if unsure := {address for place in changed for address in pending.watched[place].blocks}:
        blocks = [block for block in converged.blocks if block.address not in unsure]
        converged = msgspec.structs.replace(converged, blocks=blocks, instances=[])
    age = max(0.0, time.time() - pending.planned_at)
    context.api.call(
        baselines.RECORD, baselines.Record(context.state_name, run_id, converged, age, checkout_of(context))
    )
