"""A state as `state pull` printed it."""

import hashlib
import uuid
from typing import Any, NamedTuple

import msgspec

from kl.core.state.model import canonical, decode
from kl.errors import InvalidInputError

EMPTY = "empty"


class PulledState(NamedTuple):
    """`content` covers the resources and outputs, and `fingerprint` the serial and lineage too.

    The bytes cannot be compared instead: Terraform lists check results in another order each time.
    """

    data: bytes
    resources: int
    content: str
    fingerprint: str


def read(data: bytes) -> PulledState:
    document: Any = decode(data) if data.strip() else {}
    if not isinstance(document, dict) or (document and "lineage" not in document):
        raise InvalidInputError("`state pull` printed something that is not a state.", "Try it by hand.")
    blocks, outputs = document.get("resources") or [], document.get("outputs") or {}
    if "encrypted_data" in document:
        digest = hashlib.sha256(data).hexdigest()
        return PulledState(data, 0, digest, digest)
    if not blocks and not outputs:
        # For a state that was never written, some backends make up a new lineage at every read.
        return PulledState(data if document.get("lineage") else _new_state(), 0, EMPTY, EMPTY)
    count = sum("deposed" not in each for block in blocks if block["mode"] == "managed" for each in block["instances"])
    content = hashlib.sha256(canonical([blocks, outputs])).hexdigest()
    return PulledState(data, count, content, f"{document['lineage']} {document.get('serial')} {content}")


def _new_state() -> bytes:
    header = {"version": 4, "terraform_version": "1.5.7", "serial": 1, "lineage": str(uuid.uuid4())}
    return msgspec.json.encode(header | {"outputs": {}, "resources": []})
