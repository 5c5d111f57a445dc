"""Changes to a state in words, for the terminal and the console alike."""

from kl.core.api.changes import Change, Dependent, Reader
from kl.core.text import plural

_NEXT_PLAN = {
    "removed": "Removed objects live on, untracked. "
    "The next plan creates a second one of each that is still configured.",
    "added": "Added objects are tracked again. The next plan destroys any that is not configured, "
    "and creates any that no longer exists.",
    "moved": "Change the configuration to match the new addresses. "
    "Otherwise the next plan destroys the moved objects and creates the old ones.",
    "changed": "The next plan refreshes the changed objects and proposes whatever differs from the configuration.",
}


def totals(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {action}" for action, count in counts.items() if count) or "no differences"


def next_plan(changes: list[Change] | None) -> list[str]:
    """What the next plan makes of an edit by hand. `changes` is None when encryption hides them."""
    if changes is None:
        return ["The next plan refreshes that version's objects, and does not know of any that were made since."]
    seen = {
        change.action
        for change in changes
        if change.kind == "managed"
        and (change.action != "changed" or any(not item.path.startswith("(") for item in change.attributes))
    }
    lines = [line for action, line in _NEXT_PLAN.items() if action in seen]
    return lines or ["The next plan reads data sources and works out outputs afresh, as always."]


def dependent_totals(found: list[Dependent]) -> str:
    instances = sum(item.instances for item in found)
    return f"{plural(len(found), 'dependent')}, {plural(instances, 'instance')}" if found else "no dependents"


def how_affected(reader: Reader) -> str:
    if reader.outputs:
        return f"reads {', '.join(reader.outputs)} from {reader.source}"
    return f"may be affected: it reads {reader.source}, where no output plainly comes from this"
