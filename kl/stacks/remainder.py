"""Whether a new plan only finishes one whose apply failed, so that the consent to that one covers it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kl.client.context import Context
from kl.config.listing import automatic_variable_files, config_names, installed_modules, read_file, read_source
from kl.config.terraform_block import module_folders
from kl.core.digests import digest
from kl.errors import InvalidInputError
from kl.plan.model import Change, Plan
from kl.plan.values import UNKNOWN

# What a failed apply can leave to do of each kind of change. An object whose creation failed is tainted.
_LEFT_OF = {"create": ("create", "replace"), "replace": ("create", "replace", "delete")}


def inputs_of(context: Context, variables: Sequence[str]) -> bytes | None:
    """A digest of the code and the variables. These decide what a plan does not show, such as its provisioners."""
    directory = context.directory
    parts = [f"{name}={value}" for name, value in sorted(context.environ.items()) if name.startswith("TF_VAR_")]
    parts += [flag for flag in variables if flag.startswith("-var=")]
    named = [directory / flag.removeprefix("-var-file=") for flag in variables if flag.startswith("-var-file=")]
    with suppress(OSError, InvalidInputError):
        code = [
            read_source(folder, name)
            for folder in module_folders(directory, installed_modules(context.data_dir), tofu=True)
            for name in dict.fromkeys(each for tofu in (False, True) for each in config_names(folder, tofu_files=tofu))
        ]
        values = map(read_file, [*automatic_variable_files(directory), *named])
        return digest(*code, *values, *(part.encode(errors="surrogateescape") for part in parts))
    return None


def is_rest_of(plan: Plan, earlier: Plan) -> bool:
    intended = {(each.address, each.deposed): each for each in earlier.changes if each.is_change}
    changes = [each for each in plan.changes if each.is_change and each.mode == "managed"]
    return not plan.counts.invocations and all(
        (before := intended.get((each.address, each.deposed)) or intended.get((each.address, None))) is not None
        and _is_part_of(each, before)
        for each in changes
    )


def _is_part_of(change: Change, intended: Change) -> bool:
    if change.kind not in _LEFT_OF.get(intended.kind, (intended.kind,)):
        return False
    if change.kind == "replace" and intended.kind == "create" and change.action_reason != "replace_because_tainted":
        return False
    if not _starts_from_the_same(change, intended):
        return False
    if change.kind == "delete":
        return intended.kind == "delete" or change.deposed is not None
    return _agrees(change.change.new(), intended.change.new())


def _starts_from_the_same(change: Change, intended: Change) -> bool:
    """Someone may have built or changed the object since. To undo that is more than was agreed to."""
    if change.kind == "create" or change.action_reason == "replace_because_tainted":
        return True
    now, then = change.change.old(), intended.change.old()
    if change.kind != "update":
        return bool(now["id"] == then.get("id") if "id" in now else now == then)
    new = change.change.new()
    return all(_agrees(value, new.get(name)) or value == then.get(name) for name, value in now.items())


def _agrees(value: Any, intended: Any) -> bool:
    """What was unknown then may be anything now. What was known must be the same."""
    if isinstance(value, dict) and isinstance(intended, dict):
        return all(_agrees(value.get(name), intended.get(name)) for name in value.keys() | intended.keys())
    if isinstance(value, list) and isinstance(intended, list):
        return len(value) == len(intended) and all(map(_agrees, value, intended))
    return intended is UNKNOWN or bool(value == intended)
