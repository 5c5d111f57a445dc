"""What the apply that first builds a stack leaves unsettled.

Any other apply leaves all that it creates to be refreshed by the next run. Here that would be a second plan of the
whole stack, so a block is left only if there is a sign that it needs one.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kl.changed.keyed_configuration import KeyedConfiguration
from kl.changed.report import changed_blocks
from kl.config import providers
from kl.core.addresses import without_keys
from kl.core.slicing.units import Unit
from kl.core.state.mirrors import StoredObject
from kl.core.state.noise import comparable, scalars, with_canonical_rule
from kl.plan.model import Change, Plan
from kl.plan.values import UNKNOWN


def builds_everything(plan: Plan) -> bool:
    return not any(change.mode == "managed" and change.kind == "no-op" for change in plan.changes)


def real_creates(plan: Plan) -> list[Change]:
    creates = (change for change in plan.changes if change.mode == "managed" and "create" in change.actions)
    return [change for change in creates if not providers.exists_only_in_state(change.type)]


def changed_by_attachments(keyed: KeyedConfiguration, plan: Plan) -> set[str]:
    """The blocks with an attribute that an attachment may change, and that the code sets or reads."""
    creates, graph = real_creates(plan), keyed.graph
    attachments = {without_keys(each.address) for each in creates if providers.may_be_an_attachment(each.type)}
    instances = defaultdict[str, list[dict[str, Any]]](list)
    for change in creates:
        if providers.set_by_attachments(change.type):
            instances[without_keys(change.address)].append(change.change.new())
    # Most readers in a public module are switched off, or are outputs that nothing reads.
    built = changed_blocks(plan)

    def is_set_or_read(block: str) -> bool:
        names, body = providers.set_by_attachments(block.split(".")[-2]), keyed.inputs.tree.body(Unit.of(block))
        # A plan shows `ingress = []` as unknown, just as if it were not set.
        is_set = any(body.argument(name) or _settings(new.get(name)) for new in instances[block] for name in names)
        # Whatever reads the whole object is a reader of every attribute.
        return is_set or not built.isdisjoint(graph.readers_of(block, instances[block][0].keys() - names))

    return {each for each in instances if attachments & graph.readers_of(each, ()) and is_set_or_read(each)}


def stored_otherwise(creates: Iterable[Change], stored: Iterable[StoredObject]) -> set[str]:
    """The blocks of which the provider has not kept a value that it was given."""
    attributes = {each.address: each.attributes for each in stored}
    return {
        without_keys(change.address)
        for change in creates
        if not _settings(change.change.new()) <= _settings(attributes.get(change.address))
    }


def _settings(value: Any) -> set[tuple[tuple[str, ...], Any]]:
    """The known values that are not blank, by name. Their places in lists are left out, since a set has no order."""
    return {
        (tuple(step for step in path if isinstance(step, str)), comparable(each))
        for path, each in scalars(with_canonical_rule(value))
        if each and each is not UNKNOWN
    }
