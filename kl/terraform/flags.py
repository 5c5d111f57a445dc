"""The binary's flags for init, plan, apply and destroy, in both families. kl's own are in `kl.client.run_options`."""

from typing import Literal, NamedTuple

Command = Literal["plan", "apply", "destroy"]
Step = Literal["kl", "variables", "plan", "apply", "both"]

_INIT, _PLAN, _APPLY = ("init",), ("plan",), ("apply", "destroy")
_RUNS = _PLAN + _APPLY
_ALL = _INIT + _RUNS

# The headings of `kl plan --help`, in order.
WHAT, VARIABLES, SAVING, LOCKS, OUTPUT, SETUP = HEADINGS = (
    *("What to plan", "Variables", "Saving, checking and approving"),
    *("Locks", "Output", "Binary and server"),
)


class Flag(NamedTuple):
    """`step` says who acts on it: kl, or which of the binary's two steps. One with no `metavar` is a switch.

    One with no `help` works, but is not listed. An empty value unsets a flag that is `optional`.
    """

    step: Step
    commands: tuple[str, ...]
    metavar: str = ""
    heading: str = ""
    help: str = ""
    optional: bool = False


FLAGS = {
    "target": Flag("kl", _ALL, "ADDR", WHAT, "Run on this resource or module and what it needs. Repeatable."),
    "exclude": Flag("plan", _RUNS, "ADDR", WHAT, "OpenTofu: leave this address out. Repeatable."),
    "replace": Flag("plan", _RUNS, "ADDR", WHAT, "Replace this instance. Repeatable."),
    "destroy": Flag("kl", _RUNS, "", WHAT, "Plan to destroy."),
    "refresh-only": Flag("kl", _RUNS, "", WHAT, "Only bring the state up to date."),
    "refresh": Flag("plan", _RUNS, "", WHAT, "With =false, do not look for changes made outside."),
    "generate-config-out": Flag("plan", _PLAN, "FILE", WHAT, "Write configuration for import blocks.", optional=True),
    "var": Flag("variables", _ALL, "NAME=VALUE", VARIABLES, "Set a variable. Repeatable."),
    "var-file": Flag("variables", _ALL, "FILE", VARIABLES, "Read variables from a file. Repeatable."),
    "input": Flag("kl", _ALL, "", VARIABLES, "With =false, fail instead of asking."),
    "out": Flag("kl", _PLAN, "FILE", SAVING, "Save the plan if it is admitted.", optional=True),
    "detailed-exitcode": Flag("kl", _PLAN, "", SAVING, "Exit 2 if the plan has changes."),
    "auto-approve": Flag("kl", _APPLY, "", SAVING, "Do not ask before applying. Also --yes or -y."),
    "lock": Flag("kl", _ALL, "", LOCKS, "With =false, plan without locking. An apply on KiloLock always locks."),
    "lock-timeout": Flag("kl", _ALL, "DURATION", LOCKS, "Wait this long for whoever holds the state."),
    "no-color": Flag("both", _ALL, "", OUTPUT, "Print no colours."),
    "compact-warnings": Flag("both", _ALL, "", OUTPUT, "Shorten warnings."),
    "json-into": Flag("both", _ALL, "FILE", OUTPUT, "OpenTofu 1.12: write its JSON events here too.", optional=True),
    "parallelism": Flag("both", _RUNS, "N", SETUP, "Limit concurrent operations."),
    **dict.fromkeys(["exclude-file", "target-file", "invoke"], Flag("plan", _RUNS, "VALUE")),
    "minimal-refresh": Flag("plan", _RUNS),
    **dict.fromkeys(["deprecation", "policies"], Flag("both", _ALL, "VALUE")),
    **dict.fromkeys(["json", "concise", "consolidate-warnings", "consolidate-errors"], Flag("both", _ALL)),
    "show-sensitive": Flag("both", _RUNS),
    "state": Flag("both", _RUNS, "FILE", optional=True),
    **dict.fromkeys(["backup", "state-out"], Flag("apply", _RUNS, "FILE", optional=True)),
    "suppress-forget-errors": Flag("apply", _APPLY),
    **dict.fromkeys(["backend-config", "from-module", "lockfile", "plugin-dir"], Flag("kl", _INIT, "VALUE")),
    **dict.fromkeys(["test-directory", "state-provider-lock-file"], Flag("kl", _INIT, "VALUE")),
    **dict.fromkeys(["backend", "cloud", "force-copy", "get", "ignore-remote-version"], Flag("kl", _INIT)),
    **dict.fromkeys(["migrate-state", "reconfigure", "upgrade"], Flag("kl", _INIT)),
}

# The binary takes these out of the command line before it reads the rest, so they may follow a plan file or `--`.
ANYWHERE = ("no-color", "compact-warnings", "concise", "consolidate-warnings", "consolidate-errors", "deprecation")
# `destroy` takes these only with =false, or refuses them later.
NOT_IN_DESTROY = ("destroy", "refresh-only", "replace")


def takes_value(name: str) -> bool | None:
    """None for a flag of a newer release."""
    return bool(FLAGS[name].metavar) if name in FLAGS else None
