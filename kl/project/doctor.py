"""`kl doctor`: checking a directory's settings, binary, backend, server, token, state and quota, in that order."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from kl.client import binary_variables
from kl.client.context import Context
from kl.core import quota_text
from kl.core.api import platform, quota, states
from kl.core.api.endpoint import Empty, OfState, Role
from kl.core.names import DEFAULT, WORKSPACE
from kl.core.text import plural
from kl.errors import KlError
from kl.project import setup_mistakes
from kl.terraform.binaries.pins import support_level

_TIMEOUT = 10.0
_SOON = timedelta(days=3)


class Finding(NamedTuple):
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    hint: str = ""
    exit_code: int = 0


def examine(context: Context) -> Iterator[tuple[str, Finding]]:
    """A check is skipped when the one that it rests on did not pass."""
    passed = {""}
    for name, needs, check in _CHECKS:
        findings = list(_guarded(check, context)) if needs in passed else [Finding("skipped", f"See {needs} above.")]
        if all(each.status in ("ok", "warning") for each in findings):
            passed.add(name)
        yield from ((name, each) for each in findings)


def _guarded(check: Callable[[Context], Iterator[Finding]], context: Context) -> Iterator[Finding]:
    try:
        yield from check(context)
    except KlError as error:
        yield Finding("failed", error.message, error.hint, error.exit_code)
    except OSError as error:
        yield Finding("failed", f"{error.filename}: {error.strerror}.", "Check its permissions.", 1)


def _settings(context: Context) -> Iterator[Finding]:
    files = ", ".join(map(str, context.settings.files))
    yield Finding("ok", f"Read {files}." if files else "There is no .kl.toml, and none is needed.")


def _binary(context: Context) -> Iterator[Finding]:
    binary = context.binary
    support = support_level(binary.family, binary.version)
    yield Finding("ok", f"{binary.title} ({support}) at {binary.path}.")


def _backend(context: Context) -> Iterator[Finding]:
    backend = context.named_backend
    is_unit = backend is not context.backend
    if backend and backend.type == "http" and not backend.address:
        hint = (
            "Run `kl init`." if "address" in backend.computed else "Set KL_STATE or TF_HTTP_ADDRESS, and run `kl init`."
        )
        yield Finding("warning", "The http backend has no address yet.", hint)
        return
    if backend is None or backend.server_url is None:
        message = f"The {backend.type if backend else 'local'} backend is not KiloLock's, so plans get no quota check."
        yield Finding("warning", message, "Move it with `kl init --state NAME -migrate-state`.")
        return
    yield Finding("ok", f"{backend.state_name or 'A backend'} on {backend.server_url}.")
    if is_unit:
        yield Finding("ok", "This is a Terragrunt unit. Run it with `--tf-path kl-terraform` or `kl-tofu`.")
    elif not backend.initialized:
        yield Finding("warning", "The directory is not initialized.", "Run `kl init`.")
    elif not backend.state_name:
        yield Finding("warning", "No workspace is selected.", "Run `kl workspace select NAME`, or set TF_WORKSPACE.")
    if backend.type == "http" and context.workspace != DEFAULT:
        message = f"The workspace {context.workspace} is selected, and an http backend has no workspaces."
        yield Finding("failed", message, f"Unset TF_WORKSPACE, or use `kl init --state 'TENANT/{WORKSPACE}/NAME'`.", 1)
    for mistake in setup_mistakes.in_backend(backend):
        consequence = " The plain binary would build, and then fail to save." if mistake.loses_writes else ""
        yield Finding("warning", mistake.message + consequence, mistake.hint)
    if backend.options.skip_verification:
        message = "skip_cert_verification is on, so the token goes to whoever answers at the server's address."
        yield Finding("warning", message, "Name the certificate authority in KL_CA_BUNDLE instead.")
    if backend.password:
        yield Finding(
            "warning",
            "The backend's settings hold a password, which the binary copies to disk and into its plans.",
            "Remove it, and set KL_TOKEN or run `kl login`.",
        )
    if backend.type == "http" and (
        other := binary_variables.other_recipient(context, backend.server_url, backend.recipients)
    ):
        yield Finding(
            "warning",
            f"The binary would send this backend's token to {other} too.",
            "Keep the locks on the state's own server, and give a remote state a password of its own.",
        )


def _server(context: Context) -> Iterator[Finding]:
    url, source = context.server_setting
    if source == "default" and context.backend and context.state_setting is None:
        yield Finding("skipped", "No KiloLock server is set for this directory.")
        return
    with context.connect(None) as api:
        reply = api.call(platform.VERSION, Empty(), timeout=_TIMEOUT, retry=False)
    yield Finding("ok", f"{reply.name} {reply.version} at {url}, from {source}.")


def _token(context: Context) -> Iterator[Finding]:
    token = context.token_setting(context.server_url)
    me = context.api.call(platform.WHOAMI, Empty(), timeout=_TIMEOUT)
    source = token.source if token else "nowhere"
    yield Finding("ok", f"{me.name}: {me.role} on {me.scope or 'everything'}, from {source}.")
    if not me.role.includes(Role.APPLY):
        yield Finding("warning", f"The {me.role} role cannot apply.", "Ask an admin if you need to.")
    if me.expires_at and me.expires_at - datetime.now(UTC) < _SOON and not source.startswith("OIDC"):
        yield Finding("warning", f"It expires at {me.expires_at:%Y-%m-%d %H:%M} UTC.", "Get a new one.")
    if os.name == "posix" and os.path.isabs(source) and Path(source).stat().st_mode & 0o077:
        yield Finding("warning", f"Other users can read {source}.", "Set its mode to 600.")


def _state(context: Context) -> Iterator[Finding]:
    if context.state_setting is None:
        yield Finding("skipped", "No state is named here.")
        return
    head = context.api.call(states.HEAD, OfState(context.state_name), timeout=_TIMEOUT)
    content = f"has {plural(head.resources, 'resource')} at version {head.version}" if head.exists else "is empty"
    yield Finding("ok", f"{head.state_name} {content}.")
    if head.kept_writes:
        message = f"The server keeps {plural(head.kept_writes, 'refused write')}."
        yield Finding("warning", message, "Review with `kl state recover`.")


def _quota(context: Context) -> Iterator[Finding]:
    reply = context.api.call(quota.REMAINING, OfState(context.state_name), timeout=_TIMEOUT)
    if reply.status == "ok":
        yield Finding("ok", "Within the limits.")
    else:
        yield Finding("warning", quota_text.verdict(reply), "See `kl quota remaining`.")


_CHECKS = (
    ("settings", "", _settings),
    ("binary", "settings", _binary),
    ("backend", "settings", _backend),
    ("server", "backend", _server),
    ("token", "server", _token),
    ("state", "token", _state),
    ("quota", "state", _quota),
)
