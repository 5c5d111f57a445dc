"""`kl quota check` and `kl quota release`."""

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from kl.cli import options
from kl.cli.quota.view import show_headroom, show_sentence
from kl.cli.terminal import output
from kl.client.context import Context
from kl.core import rules
from kl.core.api.quota import RELEASE, Release
from kl.core.durations import parse_duration
from kl.core.files import read_stream
from kl.core.rules import require_admitted
from kl.errors import UsageError
from kl.run import quota_check

_STDIN = "Standard input"


def _project(
    context: Context, name: str, flags: list[str], reader: str | None
) -> tuple[Context, quota_check.Projection]:
    if name != "-":
        return quota_check.project_file(context, Path(name), flags, reader)
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(
            "No plan is piped in.", "Write `terraform show -json plan.out | kl quota check --tf-plan-json -`."
        )
    return quota_check.project_bytes(context, read_stream(sys.stdin.buffer, _STDIN), _STDIN, flags, reader)


def check(
    directory: options.Directory = None,
    tf_plan: Annotated[str | None, typer.Option(metavar="FILE", help="A saved plan, or its JSON.")] = None,
    tf_plan_json: Annotated[
        str | None, typer.Option(metavar="FILE", help="The output of `show -json`; - reads standard input.")
    ] = None,
    reserve: Annotated[bool, typer.Option("--reserve", help="If the plan is admitted, keep its headroom.")] = False,
    ttl: Annotated[str | None, typer.Option(metavar="DURATION", help="How long to reserve. Default: 1h.")] = None,
    soft_lock_id: options.SoftLockId = None,
    override_rules: options.OverrideRules = None,
    variables: options.Variables = None,
    plan_reader: options.PlanReader = None,
    server: options.Server = None,
    state: options.State = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    json: options.Json = False,
) -> None:
    """Judge a plan: exit 3 if it is over quota, 7 if it breaks a rule. No values go to the server."""
    flag = output.exactly_one({"--tf-plan": tf_plan, "--tf-plan-json": tf_plan_json})
    if not (name := tf_plan or tf_plan_json):
        raise UsageError(f"{flag} needs a file.", "If it comes from a variable, is that set?")
    if ttl is not None and not reserve:
        raise UsageError("--ttl is the life of a reservation.", "Add --reserve, or leave --ttl out.")
    if not (seconds := quota_check.DEFAULT_TTL if ttl is None else parse_duration(ttl, "--ttl")):
        raise UsageError("--ttl must be longer than zero.", "Every reservation expires; give a time such as 2h.")
    reason = rules.override_reason(override_rules)
    context = options.open_context(
        directory, server=server, state=state, terraform_bin=terraform_bin, iac_version=iac_version
    )
    context, projection = _project(context, name, variables or [], plan_reader)
    if soft_lock_id is not None:
        projection = dataclasses.replace(projection, soft_lock_id=soft_lock_id)
    with context.api as api:
        reply = quota_check.check(context, api, projection, reserve=reserve, ttl=seconds, override_rules=reason)
    if json:
        output.show_json(reply)
    else:
        show_headroom(reply, planned=True)
    show_sentence(reply)
    require_admitted(reply, tried_override=reason is not None)
    if reply.reservation_id and reply.reservation_id != projection.soft_lock_id:
        words = shlex.join([reply.reservation_id, "--state", reply.state_name])
        output.note(
            f"The headroom is reserved. If the plan is not applied, give it back with: kl quota release {words}"
        )


def release(
    reservation: Annotated[str, typer.Argument(metavar="ID", help="As `kl quota remaining` shows it.")],
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Give back the headroom that `kl quota check --reserve` keeps."""
    context = options.open_context(server=server, state=state)
    request = Release(context.state_name, reservation)
    with context.api as api:
        api.call(RELEASE, request)
    if json:
        output.show_json(request)
    else:
        output.note(f"Reservation {reservation} holds nothing in {request.state_name} now.")
