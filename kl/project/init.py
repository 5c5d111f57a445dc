"""`init`, with or without first pointing the directory at a state."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kl.client import binary_secrets, cloud_workspaces, commands, run_access, settings
from kl.client.context import Context
from kl.config.backend_block import BackendBlock, backend_block
from kl.core import atomic, urls
from kl.core.api import platform, states
from kl.core.api.endpoint import Empty, OfState, Role
from kl.core.api.run_tokens import IssueRunToken
from kl.core.names import DEFAULT, WORKSPACE, covers, split_template
from kl.core.text import decode_text
from kl.core.workspaces import state_of
from kl.errors import BinaryFailedError, ForbiddenError, InvalidInputError, KlError
from kl.project import backend_blocks, setup_mistakes, workspace_moves
from kl.project.settings_file import with_values
from kl.terraform import arguments, command_line, init_backends, runner
from kl.terraform import backend as backends
from kl.terraform.arguments import InitFlags
from kl.terraform.backend import Backend, Cloud
from kl.terraform.streams import Output, Sink


def execute(context: Context, words: Sequence[str], *, stdout_to_stderr: bool = False) -> int:
    """Any command of the binary, exactly as typed. `context` is that of its -chdir, if it has one."""
    if "init" not in command_line.split(words)[1][:1]:
        return commands.execute(context, words, stdout_to_stderr=stdout_to_stderr)
    return _run_init(*_for_init(context, words), words, Output(stdout_to_stderr=stdout_to_stderr), as_typed=True)


def init(context: Context, words: Sequence[str], *, stdout_to_stderr: bool, sink: Sink | None = None) -> Backend | None:
    """Returns the backend that it recorded."""
    words = ["init", *runner.colour_flags(stdout_to_stderr=stdout_to_stderr), *words]
    context, flags, called = _for_init(context, words)
    if code := _run_init(
        context, flags, called, words, Output(stdout_to_stderr=stdout_to_stderr, sink=sink), as_typed=False
    ):
        failure = BinaryFailedError(
            f"{context.binary.title} failed to init (exit {code}).", "Its own message is above."
        )
        backend = context.backend
        if context.our_backend:
            _require_access(context, context.our_backend.state_name)
        elif backend and backend.type == "http" and "address" in backend.computed:
            failure.hint = (
                "kl gave it no token, because it cannot tell which server a computed address names. Start the address "
                'with literal text, as in "https://HOST/v1/states/${...}". Or run `eval "$(kl env)"` first.'
            )
        raise failure
    context.fast_start().warm(context.terraform(binary_secrets.with_no_backend(context.environ)))
    backend = _recorded(context)
    for mistake in setup_mistakes.in_backend(backend):
        context.warn(f"{mistake.message} {mistake.hint}")
    return backend


def _recorded(context: Context) -> Backend | None:
    return context.resolve(backends.recorded(context.directory, context.environ))


def _called(context: Context, flags: InitFlags) -> list[Backend]:
    """The backends that this `init` will contact: the new one and, if the backend changes, the old one."""
    found = init_backends.called(context.directory, flags, context.environ, tofu=context.binary.family == "tofu")
    return [backend for each in found if (backend := context.resolve(each))]


def _for_init(context: Context, words: Sequence[str]) -> tuple[Context, InitFlags, list[Backend]]:
    """The context with the backend that this `init` will record, its flags, and all backends that it calls."""
    flags = arguments.parse_init(command_line.split(words)[1][1:], context.environ)
    called = _called(context, flags)
    return context.with_backend(called[0] if called else None), flags, called


def _run_init(
    context: Context,
    flags: InitFlags,
    called: list[Backend],
    words: Sequence[str],
    output: Output,
    *,
    as_typed: bool,
) -> int:
    context.require_backend_agrees()
    moves = workspace_moves.may_move_state(context, flags)
    if moves and context.our_backend:
        workspace_moves.require_same_meaning(context, context.our_backend)
    request = IssueRunToken(operation=run_access.INIT_OPERATION)
    selection = {}
    for each in called:
        if each.is_ours and each.cloud and not each.cloud.is_single:
            request.prefix = each.cloud.organization
        elif each.is_ours and not each.state_name:
            request.prefix = ""  # The binary has yet to compute the state's name.
    backend = context.our_backend
    if backend and backend.cloud and backend.cloud.prefix:
        cloud = backend.cloud
        if not cloud.workspace and not (as_typed and (moves or _selects_by_itself(context, cloud, flags))):
            selection["TF_WORKSPACE"] = _any_workspace(context, cloud)
            cloud = cloud._replace(workspace=cloud.prefix + selection["TF_WORKSPACE"])
        if cloud.workspace:
            request.assumed = [str(state_of(cloud.organization, cloud.workspace))]
    # Under a `cloud` or `remote` block, `init` creates the workspace.
    role = Role.APPLY if moves else Role.PLAN if backend and backend.cloud else Role.READ
    access = run_access.environment(
        context, role, request=request, backends=called, evaluates=False, required=flags.uses_backend and not as_typed
    )
    with runner.signals(), access as env:
        return context.terraform(env | selection).pass_through(words, output)


def _selects_by_itself(context: Context, cloud: Cloud, flags: InitFlags) -> bool:
    """Whether Terraform's `init` needs no help: it selects the only workspace, and stops where there are more or none.

    On other backends it starts in "default", so pipelines run `init` first and `workspace select` afterwards.
    """
    if not flags.uses_backend:
        return True
    try:
        listed = context.api.call(cloud_workspaces.listing(cloud.organization), Empty()).data
    except KlError:
        return True  # Terraform meets the same failure, and reports it in its own words.
    return sum(each.attributes.name.startswith(cloud.prefix) for each in listed) == 1


def _any_workspace(context: Context, cloud: Cloud) -> str:
    """A workspace that the token may read, for `init` alone. It is neither created nor selected.

    With none selected, the binary fails if there are no workspaces yet, and selects the only one if there is one.
    """
    unused = "not-selected"
    grants = context.api.call(platform.WHOAMI, Empty()).grants
    for name in [unused, *(part for grant in grants for part in grant.prefix.split("/")[1:2] if part != DEFAULT)]:
        state = str(state_of(cloud.organization, cloud.prefix + name))
        if any(grant.role.includes(Role.READ) and covers(grant.prefix, state) for grant in grants):
            return name
    raise ForbiddenError(
        f"The token may read no workspace of {cloud.organization} whose name starts with {cloud.prefix}.",
        "Name one in TF_WORKSPACE, or ask an admin for a grant on it.",
    )


def _require_access(context: Context, state_name: str) -> None:
    with context.connect(context.token) as api:
        if state_name:
            api.call(states.HEAD, OfState(state_name))
        else:
            api.call(platform.WHOAMI, Empty())


def init_state(
    context: Context, words: Sequence[str], note: Callable[[str], None], *, stdout_to_stderr: bool
) -> tuple[Backend | None, list[Path]]:
    """Write the backend block and the settings, then run `init`. If the backend does not change, neither do they."""
    assert context.settings.state
    state = context.settings.state.value
    if "{" in state:
        tenant, name = split_template(state)
        state = f"{tenant}/{WORKSPACE}/{name}"
    else:
        state = context.state_name
    server = context.server_url
    flags = arguments.parse_init(words, context.environ)
    changes = _backend_change(context, server, state, flags) | _settings_change(context, server, state)
    _require_access(context, "" if WORKSPACE in state else state)
    before = {path: path.read_bytes() if path.exists() else None for path in changes}
    changes = {path: content for path, content in changes.items() if content != before[path]}
    after = context.derive(flags={"--server": server})
    if any(path.name != settings.FILE_NAME for path in changes):
        # The new block names its own state. An old, empty one must still find its state in today's settings.
        after = context.derive(flags={"--server": server, "--state": None})
        _ = after.settings
    with runner.signals():
        try:
            for path, content in changes.items():
                atomic.write_source(path, content)
                note(f"Wrote {path.name}.")
            return init(after, words, stdout_to_stderr=stdout_to_stderr), list(changes)
        except BaseException:
            if changes and not _has_moved(after, server, state):
                for path in changes:
                    _restore(path, before[path])
                note(f"The backend is unchanged, so kl took back its edits to {' and '.join(p.name for p in changes)}.")
            raise
        finally:
            after.close()


def _has_moved(context: Context, server: str, state: str) -> bool:
    with suppress(InvalidInputError):
        return backend_blocks.points_at(_recorded(context), server, state)
    return False


def _restore(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        atomic.write_source(path, content)


def _backend_change(context: Context, server: str, state: str, flags: InitFlags) -> dict[Path, bytes]:
    # Without --state, which would fill an empty block, this shows where the directory points today.
    today = context.derive(flags={"--server": server, "--state": None})
    current = next(iter(_called(today, flags)), None)
    if backend_blocks.points_at(current, server, state):
        return {}
    block = backend_block(context.directory, tofu=context.binary.family == "tofu")
    only_settings_change = not flags.migrates and WORKSPACE not in state
    if (
        current
        and _leaves_address_to_kl(current)
        and only_settings_change
        and (flags.reconfigures or not current.address)
    ):
        return {}
    if block:
        _require_safe_move(today, block, flags, f"kl init --state {state}")
    if workspace_moves.may_move_state(context, flags):
        workspace_moves.require_movable(today, state)
    return backend_blocks.change(context, server, state)


def _leaves_address_to_kl(backend: Backend) -> bool:
    is_unset = backend.type == "http" and backend.config.get("address") is None
    return is_unset and (bool(backend.variables) or not backend.address)


def _require_safe_move(context: Context, block: BackendBlock, flags: InitFlags, command: str) -> None:
    if not (flags.migrates or flags.reconfigures):
        raise KlError(
            f"{block.path.name} already has a backend of type {block.type}, which is not this state.",
            f"Run `{command} -migrate-state` to copy its state over, or `{command} -reconfigure` to leave it behind.",
        )
    if flags.reconfigures:
        return
    old = _recorded(context)
    if old is None:
        # The binary would see no earlier backend, and start from an empty state without a word.
        raise KlError(
            f"The {block.type} backend is not initialized here, so there is no state to migrate.",
            "Run `kl init` first, and then this command again.",
        )
    if old.recipients - {urls.origin(context.server_url)} and WORKSPACE not in command:
        raise KlError(
            "The old and the new backend would both read TF_HTTP_PASSWORD, so one would get the other's secret.",
            f"Use `kl migrate`. Or run `kl state pull > old.tfstate`, then `{command} -reconfigure` "
            "and `kl state import old.tfstate`.",
        )


def _settings_change(context: Context, server: str, state: str) -> dict[Path, bytes]:
    path, chosen = context.directory / settings.FILE_NAME, context.settings
    # A path is this machine's own, and the file is meant to be committed.
    pinned = {"bin": chosen.bin, "version": chosen.version}
    iac = {key: each.value for key, each in pinned.items() if each and each.is_flag and not os.path.isabs(each.value)}
    old = decode_text(path.read_bytes(), str(path)) if path.exists() else ""
    new = with_values(old, path, {"iac": iac, "backend": {"url": server, "state": state}})
    return {} if new == old else {path: new.encode()}
