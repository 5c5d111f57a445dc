"""Edits by hand. Each is made on the client from one version, and stored only if that version is still the latest."""

from dataclasses import dataclass, field

from kl.client.api import Api
from kl.client.identity import who
from kl.core.addresses import Address
from kl.core.api import states
from kl.core.api.states import Head, Replace, Written
from kl.core.state import edits
from kl.core.state.diff import Change, compare
from kl.core.state.model import State
from kl.core.text import one_line, plural
from kl.errors import ConflictError, UsageError
from kl.state.stored import masked_changes, read_document, read_head, read_state, version_number


@dataclass
class Repair:
    """`changes` is None when encryption hides them."""

    request: Replace
    document: bytes
    changes: list[Change] | None
    warnings: list[str] = field(default_factory=list)
    needed: bool = True

    def store(self, api: Api, soft_lock_id: str | None, *, dry_run: bool) -> Written:
        self.request.who, self.request.soft_lock_id, self.request.dry_run = who(), soft_lock_id, dry_run
        return api.call(states.REPLACE, self.request, self.document, timeout=600)

    def next_plan(self) -> list[str]:
        if self.request.operation == "undelete":
            return ["The next plan compares the configuration with this content again, instead of creating it all."]
        if self.changes is None:
            return ["The next plan refreshes that version's objects, and does not know of any that were made since."]
        seen = {
            change.action
            for change in self.changes
            if change.kind == "managed"
            and (change.action != "changed" or any(not item.path.startswith("(") for item in change.attributes))
        }
        lines = [line for action, line in _NEXT_PLAN.items() if action in seen]
        return lines or ["The next plan reads data sources and works out outputs afresh, as always."]


_NEXT_PLAN = {
    "removed": "Removed objects live on, untracked. "
    "The next plan creates a second one of each that is still configured.",
    "added": "Added objects are tracked again. The next plan destroys any that is not configured, "
    "and creates any that no longer exists.",
    "moved": "Change the configuration to match the new addresses. "
    "Otherwise the next plan destroys the moved objects and creates the old ones.",
    "changed": "The next plan refreshes the changed objects and proposes whatever differs from the configuration.",
}


def _edit(api: Api, request: Replace, before: State, after: State) -> Repair:
    changes = masked_changes(api, before, after)
    warnings = [
        f"{added} has the same id as {other}. If they are one object, destroying either destroys both."
        for added, other in edits.tracked_twice(before, after)
    ]
    needed = bool(changes) or not after.holds_the_same_as(before)
    return Repair(request, after.following(before.serial, before.lineage), changes, warnings, needed)


def _listed(addresses: list[Address]) -> str:
    return one_line(" ".join(map(str, addresses)))


def remove(api: Api, name: str, addresses: list[Address]) -> Repair:
    head = read_head(api, name)
    state = read_state(api, name, head.version)
    return _edit(api, Replace(name, head.version, "rm", _listed(addresses)), state, edits.remove(state, addresses))


def move(api: Api, name: str, source: Address, target: Address) -> Repair:
    head = read_head(api, name)
    state = read_state(api, name, head.version)
    request = Replace(name, head.version, "mv", one_line(f"{source} to {target}"))
    return _edit(api, request, state, edits.move(state, source, target))


def roll_back(api: Api, name: str, to: str, addresses: list[Address], *, force: bool) -> Repair:
    head = read_head(api, name)
    version = version_number(to, head)
    note = f"to version {version}" + (f": {_listed(addresses)}" if addresses else "")
    request = Replace(name, head.version, "rollback", note)
    if addresses:
        current, old = read_state(api, name, head.version), read_state(api, name, version)
        repair = _edit(api, request, current, edits.restore(current, old, addresses))
    else:
        old = State.parse(document := read_document(api, name, version))
        if old.encrypted or head.encrypted:
            return _roll_back_encrypted(request, head, old, document, needed=version != head.version, force=force)
        repair = _edit(api, request, read_state(api, name, head.version), old)
    if old.lineage != head.lineage:
        repair.warnings.append(f"Version {version} has another lineage, so it may describe other infrastructure.")
    return repair


def _roll_back_encrypted(
    request: Replace, head: Head, old: State, document: bytes, *, needed: bool, force: bool
) -> Repair:
    warnings = ["OpenTofu encrypted this state, so counts and diffs are unavailable."]
    if not old.encrypted:
        warnings.append("That version is in clear text. OpenTofu reads it only with an `unencrypted` fallback method.")
        return Repair(request, old.following(head.serial, head.lineage), None, warnings)
    if needed and not force:
        raise UsageError(
            f"That version is encrypted, so its serial cannot be raised and would go from {head.serial} to "
            f"{old.serial}. A plan saved earlier could then pass for fresh.",
            "Discard this state's saved plans, check that you still have that version's key, and add --force.",
        )
    request.force = True
    warnings.append(f"The serial goes from {head.serial} to {old.serial}. Discard every saved plan of this state.")
    return Repair(request, document, None, warnings, needed)


def undelete(api: Api, name: str) -> Repair:
    head = read_head(api, name, deleted_too=True)
    if head.exists:
        raise ConflictError(f"{name} is not deleted.", "For an earlier content, use `kl state rollback --to VERSION`.")
    version = head.version - 1
    state = State.parse(document := read_document(api, name, version))
    request = Replace(name, head.version, "undelete", f"version {version}")
    return Repair(request, document, None if state.encrypted else compare(State.empty(), state))


def describe_deletion(head: Head) -> list[str]:
    count = "an unknown number of resources" if head.encrypted else plural(head.resources, "resource")
    return [
        f"Delete {head.state_name}, which tracks {count}.",
        "Real infrastructure is untouched. The next plan finds no state and creates everything again.",
        "`kl state undelete` brings the state back until its history is pruned.",
    ]


def delete(
    api: Api, head: Head, soft_lock_id: str | None, *, dry_run: bool, override_rules: str | None = None
) -> Written:
    request = states.Delete(head.state_name, head.version, who(), soft_lock_id, dry_run, override_rules)
    return api.call(states.DELETE, request)
