"""kl's own options for plan, apply and destroy.

A field added to `RunOptions` becomes a flag of `kl` and of the stand-ins, with one dash or two, a line of `--help` and
of `kl config`, a field of every run's request and, if it says so, a variable and a key of `[run]` in `.kl.toml`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from kl.core.api.holds import DEFAULT_LEASE
from kl.core.durations import parse_duration
from kl.core.rules import override_reason
from kl.core.text import one_line
from kl.errors import UsageError
from kl.terraform.flags import LOCKS, OUTPUT, SAVING, SETUP, WHAT

_SWITCH = dict.fromkeys(("1", "t", "true", "yes"), True) | dict.fromkeys(("0", "f", "false", "no"), False)


class Option(NamedTuple):
    """`read` gets the text, and the name of the flag, variable or key for its messages. A switch has no `metavar`."""

    flag: str
    metavar: str
    heading: str
    help: str
    read: Callable[[str, str], Any]
    variable: str
    in_file: bool | tuple[str, str]
    repeatable: bool


def read_switch(text: str, source: str) -> bool:
    if text.lower() not in _SWITCH:
        raise UsageError(f"{source} is neither true nor false.", "Set it to true or false, or leave it out.")
    return _SWITCH[text.lower()]


def check_id(text: str, what: str = "A soft lock id") -> str:
    if not text.strip() or len(text) > 200 or not text.isprintable():
        raise UsageError(f"{what} must be 1 to 200 printable characters.", "If it comes from a variable, is that set?")
    return text


def parse_ttl(text: str, source: str) -> float:
    if seconds := parse_duration(text, source):
        return seconds
    raise UsageError(f"{source} must be longer than zero.", "Every soft lock expires; give a time such as 2h or 30d.")


def _read_lease(text: str, source: str) -> float:
    if not 1 <= (seconds := parse_duration(text, source)) <= 86400:
        raise UsageError(f"{source} must be from 1s to 24h.", "It is renewed during the run, so minutes are enough.")
    return seconds


def _read_size(text: str, source: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise UsageError(f"{source} is '{one_line(text, 40)}'.", "Give a whole number, or 0 for never.")
    return int(text)


def _read_plan_reader(text: str, source: str) -> str:
    if text not in ("auto", "show"):
        raise UsageError(f"{source} is '{one_line(text, 40)}'.", "Set it to auto, or to show to use `show -json`.")
    return text


def option(
    default: Any,
    flag: str,
    heading: str,
    help: str,
    *,
    read: Callable[[str, str], Any] | None = None,
    variable: str = "",
    in_file: bool | tuple[str, str] = False,
) -> Any:
    """`flag` is as help shows it: `lease DURATION`, or `explain` for a switch. A tuple as `default` makes it repeat.

    `in_file` may give a table and a key, in place of the field's name under `[run]`.
    """
    name, _, metavar = flag.partition(" ")
    read = read or ((lambda text, _: text) if metavar else read_switch)
    described = Option(name, metavar, heading, help, read, variable, in_file, repeatable=default == ())
    return field(default=default, metadata={"option": described})


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    changed: bool = option(
        False, "changed", WHAT, "Plan only what differs from the last apply.", variable="KL_CHANGED", in_file=True
    )
    verify_up_to: int = option(
        400,
        "verify-up-to SIZE",
        WHAT,
        "Terraform verifies what --changed chose, up to this many blocks and resources: 400 by default.",
        read=_read_size,
        variable="KL_VERIFY_UP_TO",
        in_file=True,
    )
    files: tuple[str, ...] = option((), "file X.tf", WHAT, "Target all that this file declares. Repeatable.")
    no_slice: bool = option(
        False,
        "no-slice",
        WHAT,
        "Run targets as plain -target, on the whole state.",
        variable="KL_NO_SLICE",
        in_file=True,
    )
    explain: bool = option(
        False, "explain", OUTPUT, "Say why each block is in the run.", variable="KL_EXPLAIN", in_file=True
    )
    show_values: bool | None = option(
        None,
        "show-values",
        OUTPUT,
        "Put old and new values, masked, in the summary and the review.",
        variable="KL_SHOW_VALUES",
        in_file=("review", "values"),
    )
    require_quota: bool = option(
        False,
        "require-quota",
        SAVING,
        "Fail if the backend is not KiloLock's.",
        variable="KL_REQUIRE_QUOTA",
        in_file=True,
    )
    wait_for_approval: float = option(
        0.0,
        "wait-for-approval DURATION",
        SAVING,
        "Where a rule asks for approval, wait this long for it.",
        read=parse_duration,
        variable="KL_WAIT_FOR_APPROVAL",
        in_file=True,
    )
    override_rules: str | None = option(
        None,
        "override-rules REASON",
        SAVING,
        "As an admin, go on despite the rules. Audited.",
        read=lambda text, _: override_reason(text),
    )
    soft_lock_id: str | None = option(
        None,
        "soft-lock-id ID",
        LOCKS,
        "Plan: hold the state until the apply. Apply: work under it.",
        read=check_id,
        variable="KL_SOFT_LOCK_ID",
    )
    soft_lock_ttl: float | None = option(
        None,
        "soft-lock-ttl DURATION",
        LOCKS,
        "How long the soft lock lasts: 24h by default.",
        read=parse_ttl,
        variable="KL_SOFT_LOCK_TTL",
        in_file=True,
    )
    reason: str = option(
        "", "reason TEXT", LOCKS, "Tell others what the soft lock or saved plan is for.", variable="KL_SOFT_LOCK_REASON"
    )
    lease: float = option(
        DEFAULT_LEASE,
        "lease DURATION",
        LOCKS,
        "How long the state stays held if kl dies: 5m by default.",
        read=_read_lease,
        variable="KL_LEASE",
        in_file=True,
    )
    fast_start: bool = option(
        True,
        "fast-start",
        SETUP,
        "Start the providers from kl, with cached schemas. On by default.",
        variable="KL_FAST_START",
        in_file=True,
    )
    plan_reader: Literal["auto", "show"] = option(
        "auto",
        "plan-reader auto|show",
        SETUP,
        "With show, always read plans through `show -json`.",
        read=_read_plan_reader,
        variable="KL_PLAN_READER",
        in_file=True,
    )
    # The fields that a flag set. A flag that does not fit the run is a mistake, while a standing setting gives way.
    from_flags: frozenset[str] = frozenset()


def options_of(holder: type) -> dict[str, Option]:
    """By the name of the field, which is also the key in `.kl.toml`."""
    return {each.name: each.metadata["option"] for each in fields(holder) if "option" in each.metadata}


OPTIONS = options_of(RunOptions)
