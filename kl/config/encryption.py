"""OpenTofu's encryption: whether it is set up, whether it covers the state, and the variables that make its key."""

import os
from collections.abc import Mapping
from pathlib import Path

from kl.config.block_types import ENCRYPTION
from kl.config.files import ConfigFile, files_with
from kl.config.parser import unquoted
from kl.config.references import references_in
from kl.config.syntax import Node
from kl.config.terraform_block import terraform_blocks

_VARIABLE = "TF_ENCRYPTION"


def configures_encryption(directory: Path, environ: Mapping[str, str]) -> bool:
    """Of the state, of plans, or of other states that are read."""
    return bool(_settings(directory, environ))


def encrypts_state(directory: Path, environ: Mapping[str, str]) -> bool:
    """A state that is being decrypted has the `unencrypted` method."""
    states = [state for body in _settings(directory, environ) for state in body.blocks("state")]
    methods = [unquoted(method) for state in states if (method := state.argument("method"))]
    return bool(methods) and [each.name for each in references_in(methods[-1])] != ["method.unencrypted"]


def key_variables(directory: Path, environ: Mapping[str, str]) -> set[str]:
    """The variables from which a key may be made, directly or through local values."""
    files = list(files_with(directory, block="locals", tofu=True))
    blocks = [block for file in files for block in file.body.blocks("locals")]
    values = {f"local.{name}": each.value for block in blocks for name, each in block.arguments().items()}
    names = set[str]()
    pending = _settings(directory, environ)
    for code in pending:
        new = {reference.name for reference in references_in(code)} - names
        names |= new
        pending += [values[name] for name in new if name in values]
    return {name.removeprefix("var.") for name in names if name.startswith("var.")}


def _settings(directory: Path, environ: Mapping[str, str]) -> list[Node]:
    """The body of each `encryption` block. TF_ENCRYPTION overrides the files, so it comes last."""
    blocks = terraform_blocks(directory, "encryption", tofu=True)
    bodies = [each.body for _, block in blocks for each in block.blocks("encryption")]
    if text := environ.get(_VARIABLE, "").strip():
        bodies.append(ConfigFile.of_settings(_VARIABLE, os.fsencode(text + "\n"), ENCRYPTION).body)
    return bodies
