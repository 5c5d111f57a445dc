"""The options of plan, apply and destroy: kl's own, and the binary's with one dash or two."""

import os
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from kl.cli import options
from kl.cli.terminal import output
from kl.core.durations import parse_duration
from kl.core.rules import override_reason
from kl.errors import UsageError
from kl.run.job import Request
from kl.run.lease import check_id, parse_ttl
from kl.terraform import arguments
from kl.terraform.arguments import FLAGS, Command
from kl.terraform.plan_reader import choose_reader

_BINARY_WORDS = "kl.binary_words"
_OPTIONS = "kl.run_options"


def _option(flag: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


@dataclass(frozen=True)
class RunOptions:
    """kl's own options. A field added here becomes an option of plan, apply and destroy."""

    files: Annotated[
        list[str] | None, typer.Option("--file", "-f", metavar="X.tf", help="Target all that this file declares.")
    ] = None
    changed: Annotated[
        bool | None, _option("--changed/--no-changed", "Plan only what differs from the last apply. Also KL_CHANGED.")
    ] = None
    explain: Annotated[bool, _option("--explain", "Say why each block is in the run.")] = False
    no_slice: Annotated[bool, _option("--no-slice", "Run targets as plain -target, on the whole state.")] = False
    soft_lock_id: Annotated[
        str | None, _option("--soft-lock-id", "Plan: hold the state until the apply. Apply: work under it.", "ID")
    ] = None
    soft_lock_ttl: Annotated[
        str | None, _option("--soft-lock-ttl", "How long the soft lock lasts. [default: 24h]", "DURATION")
    ] = None
    reason: Annotated[str | None, _option("--reason", "Tell others why the soft lock is held.", "TEXT")] = None
    lease: Annotated[
        str | None, _option("--lease", "How long the state stays held if kl dies. [default: 5m]", "DURATION")
    ] = None
    summary: Annotated[str | None, _option("--summary", "Write a Markdown summary for a pull request.", "FILE")] = None
    require_quota: Annotated[bool, _option("--require-quota", "Fail if the backend is not KiloLock's.")] = False
    wait_for_approval: Annotated[
        str | None, _option("--wait-for-approval", "Where a rule asks for approval, wait this long for it.", "DURATION")
    ] = None
    override_rules: options.OverrideRules = None
    plan_reader: options.PlanReader = None
    terraform_bin: options.TerraformBin = None
    iac_version: options.IacVersion = None
    server: options.Server = None
    state: options.State = None
    json: Annotated[bool, _option("--json", "Print one JSON document; the rest goes to stderr.")] = False


class RunCommand(TyperCommand):
    """A command that takes `RunOptions` and the binary's flags, beside the arguments in its function's signature."""

    def __init__(self, name: str | None, **settings: Any) -> None:
        super().__init__(name, **settings)
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(RunOptions)
        self._own = typer.main.get_command(app)
        # `parse_args` takes the binary's flags out, so these are only for help and completion.
        self.params += [
            TyperOption(
                param_decls=[f"--{flag_name}"],
                is_flag=not flag.metavar,
                metavar=flag.metavar or None,
                help=flag.help,
                expose_value=False,
            )
            for flag_name, flag in FLAGS.items()
            if flag.help and name in flag.commands
        ]
        self.params += self._own.params

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own, ctx.meta[_BINARY_WORDS] = self._split(args)
        if "--json" in own:
            output.begin(wants_json=True)
        return super().parse_args(ctx, own)

    def _split(self, args: list[str]) -> tuple[list[str], list[str]]:
        """kl's words and the binary's. The binary's keep their order, because a later -var wins."""
        switches = {opt: getattr(p, "is_flag", False) for p in self.params for opt in p.opts if opt.startswith("--")}
        own: list[str] = []
        theirs: list[str] = []
        words = iter(args)
        for word in words:
            name, equals, value = word.lstrip("-").partition("=")
            flag = "--file" if name == "f" else f"--{name}"
            if word == "--":
                theirs += words
            elif not word.startswith("-") or word in ("-", "-h"):
                own.append(word)
            # kl and the binary both have `state` and `json`. The binary's are -state, and -json after `--`.
            elif name in FLAGS and name != "json" and not word.startswith("--state=") and word != "--state":
                theirs += [word, next(words, "")] if FLAGS[name].metavar and not equals else [word]
            elif switches.get(flag) is False:
                own += [f"{flag}={value}"] if equals else [flag, *islice(words, 1)]
            elif flag not in switches or not equals or arguments.parse_boolean(flag, value):
                own.append(flag)
            elif flag == "--changed":
                own.append("--no-changed")
        return own, theirs

    def invoke(self, ctx: Any) -> Any:
        assert self._own.callback
        values = {param.name: ctx.params.pop(param.name) for param in self._own.params if param.name}
        ctx.meta[_OPTIONS] = self._own.callback(**values)
        return super().invoke(ctx)


def given_options(ctx: typer.Context) -> RunOptions:
    given: RunOptions = ctx.meta[_OPTIONS]
    return given


def request_from(command: Command, ctx: typer.Context) -> Request:
    return build_request(command, given_options(ctx), ctx.meta[_BINARY_WORDS])


def build_request(command: Command, given: RunOptions, binary_words: list[str]) -> Request:
    if given.soft_lock_id is None and (given.soft_lock_ttl is not None or given.reason is not None):
        raise UsageError("--soft-lock-ttl and --reason describe a soft lock.", "Give --soft-lock-id ID too.")
    lease = Request.lease if given.lease is None else parse_duration(given.lease, "--lease")
    if not 1 <= lease <= 86400:
        raise UsageError("--lease must be from 1s to 24h.", "It is renewed as the binary runs, so minutes are enough.")
    return Request(
        arguments.parse(command, binary_words, os.environ),
        files=tuple(given.files or ()),
        no_slice=given.no_slice,
        changed=given.changed,
        explain=given.explain,
        require_quota=given.require_quota,
        soft_lock_id=None if given.soft_lock_id is None else check_id(given.soft_lock_id),
        soft_lock_ttl=None if given.soft_lock_ttl is None else parse_ttl(given.soft_lock_ttl, "--soft-lock-ttl"),
        reason=given.reason or "",
        lease=lease,
        wait_for_approval=parse_duration(given.wait_for_approval or "0s", "--wait-for-approval"),
        override_rules=override_reason(given.override_rules),
        plan_reader=choose_reader(given.plan_reader, os.environ),
        stdout_to_stderr=given.json,
    )
