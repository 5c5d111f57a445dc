"""Naming the states of the stacks that move."""

import os
import re
from pathlib import Path

from kl.core.names import DEFAULT, WORKSPACE, StateName
from kl.errors import UsageError
from kl.stacks.folders import Folder

DEFAULT_TEMPLATE = f"{WORKSPACE}/{{dir}}"
_PLACEHOLDERS = (WORKSPACE, "{dir}", "{parent}")


def dir_name(folder: Folder) -> str:
    """What `{dir}` stands for: the stack's path below the folder that was named, or else that folder's name."""
    if folder.path == folder.root:
        return os.path.basename(os.path.abspath(folder.root))
    return folder.path.relative_to(folder.root).as_posix()


def check_template(template: str) -> None:
    hint = "Write it as ENVIRONMENT/NAME, with {workspace}, {dir} or {parent}. The tenant comes from --tenant."
    for placeholder in re.findall(r"\{[^{}]*\}", template):
        if placeholder not in _PLACEHOLDERS:
            raise UsageError(f"--name has the unknown placeholder {placeholder}.", hint)
    if not re.fullmatch(r"[\w.{}-]+(/[\w.{}-]+)*", template, re.ASCII):
        raise UsageError(f"--name {template[:80]!r} cannot give a state's name.", hint)


def name_template(tenant: str, template: str, folder: Path, dir_name: str) -> str:
    """The full name of a stack's states. `{workspace}` is still in it."""
    parent = os.path.basename(os.path.dirname(os.path.abspath(folder)))
    name = template.replace("{dir}", _allowed(dir_name)).replace("{parent}", _allowed(parent))
    return f"{tenant}/{name}" if "/" in name else f"{tenant}/{DEFAULT}/{name}"


def state_name(template: str, workspace: str) -> str:
    return str(StateName.parse(template.replace(WORKSPACE, workspace)))


def _allowed(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9._/-]+", "-", path)
