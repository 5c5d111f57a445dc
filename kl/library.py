"""The functions that `import kl` offers. They find their settings as the command does, and print nothing."""

import logging
import os
from pathlib import Path
from typing import Any

from kl.client import quota
from kl.client.context import Context
from kl.core.api.quota import RELEASE, QuotaReply, Release
from kl.plan.reading import holds_json
from kl.run import quota_check
from kl.run.quota_check import Projection

PathLike = str | os.PathLike[str]
_log = logging.getLogger("kl")


def _open(directory: PathLike, **settings: Any) -> Context:
    return Context(Path(directory), warn=_log.warning, environ=os.environ, **settings)


def _project(context: Context, plan: PathLike | bytes) -> tuple[Context, Projection]:
    if isinstance(plan, str) and holds_json(plan):
        plan = plan.encode(errors="replace")
    if isinstance(plan, bytes):
        return quota_check.project_bytes(context, plan, "The plan")
    return quota_check.project_file(context, Path(plan))


def project_plan(
    plan: PathLike | bytes,
    *,
    directory: PathLike = ".",
    terraform_bin: str | None = None,
    iac_version: str | None = None,
) -> Projection:
    """Count what a plan leaves, with no server. `plan` is a path to, or the content of, plan JSON or a binary plan.

    An encrypted plan, or one of an untested release, is read by the binary that made it, in the initialized
    `directory`. Any other needs neither.
    """
    return _project(_open(directory, terraform_bin=terraform_bin, iac_version=iac_version), plan)[1]


def check_quota(
    plan: Projection | PathLike | bytes,
    *,
    state: str | None = None,
    server: str | None = None,
    token: str | None = None,
    directory: PathLike = ".",
    reserve: bool = False,
    ttl_seconds: float = quota_check.DEFAULT_TTL,
) -> QuotaReply:
    """Judge a plan. An overage or a broken rule raises nothing: read the reply's `admitted`."""
    named = plan.state_name if isinstance(plan, Projection) else None
    context = _open(directory, state=state or named, server=server)
    context, projection = (context, plan) if isinstance(plan, Projection) else _project(context, plan)
    with context.connect(token or context.token) as api:
        return quota_check.check(context, api, projection, reserve=reserve, ttl=ttl_seconds)


def remaining_quota(
    *, state: str | None = None, server: str | None = None, token: str | None = None, directory: PathLike = "."
) -> QuotaReply:
    """The headroom of a state, its environment and its tenant."""
    context = _open(directory, state=state, server=server)
    with context.connect(token or context.token) as api:
        return quota.remaining(api, context.state_name)


def release_quota(
    reservation_id: str,
    *,
    state: str | None = None,
    server: str | None = None,
    token: str | None = None,
    directory: PathLike = ".",
) -> None:
    """Give back what `check_quota(..., reserve=True)` keeps."""
    context = _open(directory, state=state, server=server)
    with context.connect(token or context.token) as api:
        api.call(RELEASE, Release(context.state_name, reservation_id))
