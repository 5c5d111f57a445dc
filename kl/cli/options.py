"""Options that many commands share, and the context they open."""

from pathlib import Path
from typing import Annotated

import typer

from kl.cli import parsing
from kl.cli.terminal import output
from kl.client.context import Context
from kl.client.run_options import OPTIONS
from kl.errors import UsageError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", "-dry-run", help="Show the preview and change nothing.")]
Server = Annotated[str | None, typer.Option("--server", metavar="URL", help="The server's address.")]
State = Annotated[str | None, typer.Option("--state", metavar="NAME", help="The state: [[tenant/]environment/]name.")]
Prefix = Annotated[str, typer.Option("--prefix", metavar="PREFIX", help="Only this tenant, or tenant/environment.")]
PrefixArgument = Annotated[str, typer.Argument(metavar="PREFIX", help="As --prefix.")]
Directory = Annotated[str | None, typer.Argument(metavar="DIR", help="The configuration's directory.")]
TerraformBin = Annotated[str | None, typer.Option("--terraform-bin", metavar="NAME", help="A binary's name or path.")]
IacVersion = Annotated[
    str | None, typer.Option("--iac-version", metavar="VERSION", help="Exact, a series like 1.9, or a constraint.")
]
PlanReader = Annotated[
    str | None,
    typer.Option("--plan-reader", metavar="auto|show", help="With show, always read plans through `show -json`."),
]
OverrideRules = Annotated[
    str | None,
    typer.Option("--override-rules", metavar="REASON", help="As an admin, go on despite the rules. Audited."),
]
SoftLockId = Annotated[
    str | None,
    typer.Option(
        "--soft-lock-id", metavar="ID", envvar=OPTIONS["soft_lock_id"].variable, help="Work under this soft lock."
    ),
]


Workspace = Annotated[
    str | None, typer.Option("--workspace", metavar="NAME", help="Only the stacks in this workspace.")
]


def _in_typed_order(ctx: typer.Context) -> list[str]:
    return parsing.given_flags(ctx, "var", "var-file")


# Its value is the flags for the binary, as `-var=...` and `-var-file=...`.
Variables = Annotated[
    list[str] | None,
    typer.Option(
        "--var",
        "--var-file",
        metavar="NAME=VALUE|FILE",
        callback=_in_typed_order,
        help="Set a variable, or read variables from a file in DIR. Repeatable, and the later one wins.",
    ),
]


def one_prefix(argument: str, flag: str) -> str:
    if argument and flag:
        raise UsageError("Give one prefix, with or without --prefix.")
    return argument or flag


def open_context(
    directory: str | None = None,
    *,
    server: str | None = None,
    state: str | None = None,
    terraform_bin: str | None = None,
    iac_version: str | None = None,
) -> Context:
    return Context(
        Path(directory or "."),
        server=server,
        state=state,
        terraform_bin=terraform_bin,
        iac_version=iac_version,
        warn=output.warn,
    )
