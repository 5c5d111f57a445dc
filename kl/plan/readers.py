"""The other stacks that a plan affects, because they read outputs that it changes or removes."""

from collections import defaultdict

from kl.core.api.links import Link
from kl.core.api.reviews import AffectedStack
from kl.plan.model import Plan


def altered_outputs(plan: Plan) -> dict[str, bool]:
    """The outputs that exist and will not stay as they are, each with whether it is removed."""
    return {
        name: actions == ("delete",)
        for name, actions in plan.output_changes.items()
        if actions not in (("no-op",), ("create",))
    }


def affected_stacks(plan: Plan, state_name: str, links: list[Link]) -> list[AffectedStack]:
    """`links` lead to the stacks that read the planned state, and on to their readers, nearest first."""
    altered = altered_outputs(plan)
    held = defaultdict[str, set[str]](set)
    for link in links:
        if link.source == state_name:
            held[link.reader].update(altered.keys() & link.outputs)
    found = {
        reader: AffectedStack(
            reader,
            changed=sorted(name for name in names if not altered[name]),
            removed=sorted(name for name in names if altered[name]),
        )
        for reader, names in held.items()
        if names
    }
    for link in links:
        if link.source in found and link.reader not in found and link.reader != state_name:
            found[link.reader] = AffectedStack(link.reader, through=link.source)
    return list(found.values())
