"""Edits by hand. Each is made on the client from one version, and stored only if that version is still the latest."""

from dataclasses import dataclass, field

from kl.client.api import Api
from kl.client.identity import who
from kl.core.addresses import Address
from kl.core.api import states
from kl.core.api.changes import PREVIEW_ROLLBACK, ROLL_BACK, Change, PreviewRollback, RollBack
from kl.core.api.states import Head, Replace, WriteResult
from kl.core.state import change_text, edits
from kl.core.state.diff import compare
from kl.core.state.model import State
from kl.core.text import one_line, plural
from kl.errors import ConflictError
from kl.state.stored import masked_changes, read_document, read_head, read_state, version_number


@dataclass
class Repair:
    """`changes` is None when encryption hides them. A rollback has no `document`, as the server makes it."""

    request: Replace
    document: bytes | None
    changes: list[Change] | None
    warnings: list[str] = field(default_factory=list)
    needed: bool = True

    def store(self, api: Api, soft_lock_id: str | None, *, dry_run: bool) -> WriteResult:
        self.request.who, self.request.soft_lock_id, self.request.dry_run = who(), soft_lock_id, dry_run
        if isinstance(self.request, RollBack):
            return api.call(ROLL_BACK, self.request, timeout=600)
        return api.call(states.REPLACE, self.request, self.document, timeout=600)

    def next_plan(self) -> list[str]:
        if self.request.operation == "undelete":
            return ["The next plan compares the configuration with this content again, instead of creating it all."]
        return change_text.next_plan(self.changes)


def _edit(api: Api, request: Replace, before: State, after: State) -> Repair:
    changes = masked_changes(api, before, after)
    warnings = edits.double_tracking_warnings(before, after)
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
    asked = PreviewRollback(name, version_number(to, read_head(api, name)), list(map(str, addresses)), force)
    found = api.call(PREVIEW_ROLLBACK, asked, timeout=600)
    return Repair(found.request, None, found.changes, found.warnings, found.needed)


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
) -> WriteResult:
    request = states.Delete(head.state_name, head.version, who(), soft_lock_id, dry_run, override_rules)
    return api.call(states.DELETE, request)
