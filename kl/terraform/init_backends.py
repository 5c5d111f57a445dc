"""The backends that an `init` will call, which are not yet the one that the directory has recorded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kl.config.backend_block import backend_block, settings_in_file
from kl.errors import InvalidInputError
from kl.terraform import backend as backends
from kl.terraform.arguments import InitFlags
from kl.terraform.backend import Backend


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
            return settings_in_file(path)
    except (OSError, InvalidInputError):
        pass
    return {"address": ""}
