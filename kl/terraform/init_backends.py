"""The backends that an `init` will call, which are not yet the one that the directory has recorded."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kl.config import hcl
from kl.config.backend_block import backend_block, literals
from kl.errors import InvalidInputError, UsageError
from kl.terraform import backend as backends
from kl.terraform.arguments import parse_boolean
from kl.terraform.backend import Backend

VALUE_FLAGS = (
    "backend-config",
    "from-module",
    "lock-timeout",
    "lockfile",
    "plugin-dir",
    "test-directory",
    "var",
    "var-file",
)
SWITCHES = (
    "backend",
    "cloud",
    "compact-warnings",
    "force-copy",
    "get",
    "ignore-remote-version",
    "input",
    "lock",
    "migrate-state",
    "no-color",
    "reconfigure",
    "upgrade",
)


class InitFlags(NamedTuple):
    backend_configs: list[str]
    uses_backend: bool
    migrates: bool
    reconfigures: bool


def read_flags(words: Sequence[str], environ: Mapping[str, str]) -> InitFlags:
    try:
        implied = [word for name in ("TF_CLI_ARGS_init", "TF_CLI_ARGS") for word in shlex.split(environ.get(name, ""))]
    except ValueError:
        raise UsageError("TF_CLI_ARGS or TF_CLI_ARGS_init has an unclosed quote.", "Quote it as for a shell.") from None
    given = list(_flags([*implied, *words]))
    on = {name: parse_boolean(f"-{name}", value) for name, value in given if name in SWITCHES}
    return InitFlags(
        [value for name, value in given if name == "backend-config"],
        uses_backend=on.get("backend", True),
        migrates=on.get("migrate-state", False) or on.get("force-copy", False),
        reconfigures=on.get("reconfigure", False),
    )


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-"):
            if not equals:
                value = next(remaining, "") if name in VALUE_FLAGS else "true"
            yield name, value


def called(directory: Path, flags: InitFlags, environ: Mapping[str, str], *, tofu: bool) -> list[Backend]:
    """The one that it will record comes first."""
    old = None if flags.reconfigures else backends.recorded(directory, environ)
    block = backend_block(directory, tofu=tofu) if flags.uses_backend else None
    if block is None:
        return [old] if old else []
    config = dict(block.config)
    computed = dict(block.computed)
    for each in filter(None, flags.backend_configs):
        name, equals, value = each.partition("=")
        given = {name.strip(): value} if equals else _read_file(directory / each)
        config |= given
        computed = {name: expression for name, expression in computed.items() if name not in given}
    new = backends.describe(block.type, config, backends.data_directory(directory, environ), environ, computed=computed)
    if old is None:
        return [new]
    # With nothing new to say, `init` keeps what an earlier -backend-config gave it.
    is_complete = new.address or new.computed or (new.cloud and config.get("hostname") and config.get("workspaces"))
    keeps_old = new.type == old.type and not (is_complete or flags.migrates or flags.backend_configs)
    return [old] if keeps_old else [new, old]


def _read_file(path: Path) -> dict[str, Any]:
    """What cannot be read leaves the address unknown. That includes a pipe, which only the binary may drain."""
    try:
        if path.is_file():
            return dict(json.loads(path.read_bytes())) if path.suffix == ".json" else literals(hcl.parse_file(path))
    except (OSError, ValueError, TypeError, RecursionError, InvalidInputError):
        pass
    return {"address": ""}
