"""Comparing the plan before a move with the plan after it."""

import hashlib

import msgspec

from kl.core.text import plural
from kl.errors import ConflictError
from kl.plan.model import Change, Plan

# For each address that a plan changes: the action, and a digest of the values.
Outline = dict[str, tuple[str, str]]
_LISTED = 10


def outline(plan: Plan) -> Outline:
    found = {f"output.{name}": ("/".join(actions), "") for name, actions in plan.output_changes.items()}
    for change in plan.changes:
        address = f"{change.address} (deposed {change.deposed})" if change.deposed else change.address
        found[address] = (_action(change), _digest(change) if change.is_change else "")
    return found


def _action(change: Change) -> str:
    words: list[str] = [change.kind]
    if change.importing:
        words.append("import")
    if change.moved:
        words.append(f"move from {change.previous_address}")
    return ", ".join(words)


def _digest(change: Change) -> str:
    return hashlib.sha256(msgspec.json.encode(change.change.new(), order="sorted")).hexdigest()


def require_equal(before: Outline, after: Outline, workspace: str) -> None:
    lines = []
    for address in sorted(before.keys() | after.keys()):
        old, new = before.get(address, ("absent", "")), after.get(address, ("absent", ""))
        if old[0] != new[0]:
            lines.append(f"  {address}: {old[0]} before, {new[0]} after")
        elif old != new:
            lines.append(f"  {address}: {old[0]} both times, but with other values")
    if not lines:
        return
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"  and {plural(len(lines) - _LISTED, 'more difference')}"]
    raise ConflictError(
        "\n".join([f"The plan of the workspace {workspace} is not the same afterwards:", *lines]),
        "Look for terraform.workspace and terraform_remote_state in what differs. "
        "If two plans in a row differ there anyway, add --no-proof.",
    )
