"""Finding the stacks in a folder tree, and naming their states."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kl.config.backend_block import backend_block
from kl.config.listing import config_names
from kl.core.names import DEFAULT, WORKSPACE, StateName
from kl.errors import UsageError
from kl.terraform import backend as backends
from kl.terraform import terragrunt

DEFAULT_TEMPLATE = f"{WORKSPACE}/{{dir}}"
_PLACEHOLDERS = (WORKSPACE, "{dir}", "{parent}")
_LOCAL_STATES = ("terraform.tfstate", "terraform.tfstate.d")


def folders_below(root: Path) -> Iterator[Path]:
    """`root` and its subfolders, in a fixed order. Hidden ones hold downloads, such as .terraform, and are left out."""
    for folder, folders, _ in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _LOCAL_STATES)
        yield Path(folder)


def find(root: Path, environ: Mapping[str, str]) -> list[tuple[Path, str]]:
    """Each stack at or below `root`, with what `{dir}` stands for: its path below `root`, or the name of `root`."""
    found = [folder for folder in folders_below(root) if _is_stack(folder, environ)]
    own_name = os.path.basename(os.path.abspath(root))
    return [(folder, own_name if folder == root else folder.relative_to(root).as_posix()) for folder in found]


def _is_stack(folder: Path, environ: Mapping[str, str]) -> bool:
    """A module has neither a backend nor a state."""
    if terragrunt.is_unit(folder, environ):
        return True
    if not config_names(folder, tofu_files=True):
        return False
    has_record = (backends.data_directory(folder, environ) / "terraform.tfstate").exists()
    return has_record or any((folder / name).exists() for name in _LOCAL_STATES) or backend_block(folder) is not None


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
