"""Whether OpenTofu will encrypt the state it writes. A plan does not tell: each has its own setting."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kl.iac import hcl
from kl.iac.terraform_block import _blocks, _objects


def encrypts_state(directory: Path, environ: Mapping[str, str]) -> bool:
    """TF_ENCRYPTION overrides the files. A state that is being decrypted has the `unencrypted` method."""
    settings: list[hcl.Body | dict[str, Any]] = []
    for _, block in _blocks(directory, True, b"encryption"):
        settings += _inside(block, "encryption")
    if text := environ.get("TF_ENCRYPTION", "").strip():
        try:
            settings += _objects(json.loads(text))
        except ValueError:
            settings.append(hcl.parse(text.encode() + b"\n", "TF_ENCRYPTION", strict=False))
    methods = [method for each in settings for state in _inside(each, "state") if (method := _method(state))]
    return bool(methods) and "method.unencrypted." not in methods[-1]


def _inside(body: hcl.Body | dict[str, Any], name: str) -> Iterator[hcl.Body | dict[str, Any]]:
    yield from body.blocks(name) if isinstance(body, hcl.Body) else _objects(body.get(name))


def _method(state: hcl.Body | dict[str, Any]) -> str:
    if isinstance(state, dict):
        return str(state.get("method") or "")
    attribute = state.attributes().get("method")
    return attribute.expression if attribute else ""
