"""Refusing a saved plan whose Terragrunt inputs have changed.

A unit that is planned before its dependency is applied gets that dependency's mock outputs, or its old ones. At the
apply Terragrunt passes the real values, but Terraform ignores them and builds what the plan has.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from kl.client.context import Context
from kl.config.generated import TERRAGRUNT_SIGNATURE
from kl.config.listing import automatic_variable_files, config_names
from kl.config.variables import declared_variables
from kl.core.text import one_line
from kl.errors import StalePlanError
from kl.terraform.binaries.binary import Binary
from kl.terraform.planfile import Inputs, SavedPlan
from kl.terraform.terragrunt_cache import UNIT_FILES, is_copy

_LISTED = 5


def of_plan(context: Context, binary: Binary, *, encrypted: bool, salt: bytes | None = None) -> Inputs | None:
    """None unless Terragrunt has started this run."""
    directory = context.directory
    if not (is_copy(directory) or any((directory / name).is_file() for name in UNIT_FILES)):
        return None
    salt = salt or os.urandom(16)
    values = _values(directory, context.environ, tofu=binary.family == "tofu")
    return Inputs(salt, {name: _digest(value, salt, slow=encrypted) for name, value in values.items()})


def require_unchanged(context: Context, binary: Binary, saved: SavedPlan, source: Path) -> None:
    """An input that only the plan was given does not count: pipelines often leave those out of the apply."""
    planned = saved.metadata.terragrunt_inputs if saved.metadata else None
    if planned is None:
        return
    now = of_plan(context, binary, encrypted=saved.encrypted, salt=planned.salt)
    changed = sorted(name for name, digest in now.digests.items() if planned.digests.get(name) != digest) if now else []
    if changed:
        more = f" and {len(changed) - _LISTED:,} more" if len(changed) > _LISTED else ""
        raise StalePlanError(
            f"The plan {source} is stale: Terragrunt now gives another {one_line(', '.join(changed[:_LISTED]))}{more}. "
            "The plan may hold a dependency's mock or earlier outputs.",
            "Plan this unit again. If an input differs in every run, declare it ephemeral or give it to `plan` alone.",
        )


def _values(directory: Path, environ: Mapping[str, str], *, tofu: bool) -> dict[str, bytes]:
    """Terragrunt passes its inputs as variables, and may also write them into files. No plan holds an ephemeral one."""
    declared = [name for name, each in declared_variables(directory, tofu=tofu).items() if not each.ephemeral]
    values = {
        f"var.{name}": environ[f"TF_VAR_{name}"].encode(errors="surrogateescape")
        for name in declared
        if f"TF_VAR_{name}" in environ
    }
    sources = [directory / name for name in config_names(directory, tofu_files=tofu)]
    for path in filter(Path.is_file, [*sources, *automatic_variable_files(directory)]):
        if TERRAGRUNT_SIGNATURE in (content := path.read_bytes())[:200]:
            values[path.name] = content
    return values


def _digest(value: bytes, salt: bytes, *, slow: bool) -> bytes:
    """A plan in clear holds these values anyway. Beside an encrypted one, a digest must be slow to guess from."""
    if slow:
        return hashlib.scrypt(value, salt=salt, n=2**13, r=8, p=1, dklen=16)
    return hashlib.blake2b(value, key=salt, digest_size=16).digest()
