"""Refusing a move to a KiloLock backend after which `terraform.workspace` would have another value.

The next plan would replace every resource whose name is made from it.
"""

import os
from contextlib import closing

from kl.client import run_access
from kl.client.context import Context
from kl.core.files import read_bytes
from kl.core.names import DEFAULT, WORKSPACE, StateName
from kl.core.workspaces import ENVIRONMENT_SEPARATOR
from kl.errors import BinaryFailedError, KlError
from kl.project import backend_blocks
from kl.terraform import backend as backends
from kl.terraform.arguments import InitFlags
from kl.terraform.backend import OurBackend

_LOCAL_STATES = ("terraform.tfstate", "terraform.tfstate.d")


def may_move_state(context: Context, flags: InitFlags) -> bool:
    """With no backend recorded, `init` offers to copy a local state without being asked to."""
    if flags.migrates:
        return True
    is_first = flags.reconfigures or backends.recorded(context.directory, context.environ) is None
    paths = [context.directory / name for name in _LOCAL_STATES]
    return is_first and any(path.is_dir() or (path.is_file() and path.stat().st_size) for path in paths)


def require_movable(context: Context, state: str) -> None:
    """Before the block is written, while the binary can still read the old backend. `state` may be a template."""
    if WORKSPACE not in state:
        _require_name(context, DEFAULT, state)
    elif backend_blocks.reads_workspace(context) and _has_default_state(context):
        raise backend_blocks.default_workspace_refusal(state)


def require_same_meaning(context: Context, backend: OurBackend) -> None:
    """For a block that is written already."""
    cloud = backend.cloud
    if cloud is None or cloud.is_single:
        after = cloud.workspace if cloud and backend.type == "cloud" else DEFAULT
        _require_name(context, after, backend.state_name)
    elif _has_local_default_state(context) and backend_blocks.reads_workspace(context):
        stack = cloud.prefix.removesuffix(ENVIRONMENT_SEPARATOR) or "NAME"
        raise backend_blocks.default_workspace_refusal(f"{cloud.organization}/{WORKSPACE}/{stack}")


def _has_local_default_state(context: Context) -> bool:
    path = context.directory / _LOCAL_STATES[0]
    return path.is_file() and b'"instances"' in read_bytes(path)


def _require_name(context: Context, after: str, state: str) -> None:
    before = context.workspace
    if before == after or not (path := backend_blocks.reads_workspace(context)):
        return
    name = StateName.parse(state or "app")
    template = f"{name.tenant}/{WORKSPACE}/{name.name}"
    raise KlError(
        f"{os.path.relpath(path, context.directory)} reads terraform.workspace, which this move would change "
        f'from "{before}" to "{after}". The next apply could replace what is named after it.',
        f"Keep the workspaces with `kl init --state '{template}' -migrate-state`, or with `kl migrate`.",
    )


def _has_default_state(context: Context) -> bool:
    backend = context.backend
    if backend and backend.cloud and not (backend.type == "remote" and backend.cloud.is_single):
        return False
    with (
        closing(context.derive(workspace=DEFAULT)) as in_default,
        run_access.environment(in_default, evaluates=False) as env,
    ):
        try:
            return bool(context.terraform(env).state_list())
        except BinaryFailedError as error:
            raise BinaryFailedError(error.message, "Run `kl init` first.") from None
