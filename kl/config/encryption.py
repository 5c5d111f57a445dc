"""OpenTofu's encryption: whether it covers the state, which a plan does not tell, and variables that make its key."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kl.config import hcl, inputs
from kl.config.listing import config_names
from kl.config.terraform_block import json_objects, terraform_blocks


def encrypts_state(directory: Path, environ: Mapping[str, str]) -> bool:
    """TF_ENCRYPTION overrides the files. A state that is being decrypted has the `unencrypted` method."""
    settings: list[hcl.Body | dict[str, Any]] = []
    for _, block in terraform_blocks(directory, True, b"encryption"):
        settings += _inside(block, "encryption")
    if text := environ.get("TF_ENCRYPTION", "").strip():
        try:
            settings += json_objects(json.loads(text))
        except ValueError:
            settings.append(hcl.parse(text.encode() + b"\n", "TF_ENCRYPTION", strict=False))
    methods = [method for each in settings for state in _inside(each, "state") if (method := _method(state))]
    return bool(methods) and "method.unencrypted." not in methods[-1]


def variables_as_environment(flags: Sequence[str], directory: Path) -> dict[str, str]:
    """The strings that -var and -var-file flags set, for releases that refuse those flags beside a saved plan."""
    values = inputs.given_values(flags, directory, strict=False)
    return {f"TF_VAR_{name}": text for name, text in values.items() if text is not None and "\0" not in text}


def key_variables(directory: Path, environ: Mapping[str, str]) -> set[str]:
    """The variables from which a key may be made. If a local value is used, those of every local value count."""
    blocks = [block for _, block in terraform_blocks(directory, True, b"encryption")]
    text = " ".join(block.text if isinstance(block, hcl.Body) else json.dumps(block) for block in blocks)
    text += environ.get("TF_ENCRYPTION", "")
    if "local." in text:
        for name in config_names(directory, tofu_files=True):
            text += " ".join(block.text for block in hcl.parse_file(directory / name, strict=False).blocks("locals"))
    return set(re.findall(r"\bvar\.([\w-]+)", text))


def _inside(body: hcl.Body | dict[str, Any], name: str) -> Iterator[hcl.Body | dict[str, Any]]:
    yield from body.blocks(name) if isinstance(body, hcl.Body) else json_objects(body.get(name))


def _method(state: hcl.Body | dict[str, Any]) -> str:
    if isinstance(state, dict):
        return str(state.get("method") or "")
    attribute = state.attributes().get("method")
    return attribute.expression if attribute else ""
