"""A user's state file as the document to store, and naming what a file is when it is no state.

States hold secrets in clear, so no message here quotes the input.
"""

import re

import msgspec

from kl.core.state import document
from kl.core.text import to_utf8
from kl.errors import InvalidInputError

_PULL = "Use terraform.tfstate, or what `terraform state pull` prints."


def clean_document(data: bytes, source: str) -> bytes:
    """The bytes as UTF-8, once they have passed the checks that the server will make."""
    if data.startswith(b"PK\x03\x04"):
        raise InvalidInputError(f"{source} is a saved plan or a zip archive, not a state.", _PULL)
    data = to_utf8(data, source)
    try:
        document.require_distinct([document.describe(piece).key for piece in document.split(data).pieces])
    except InvalidInputError as error:
        reason = f"{error.details['reason']}." if "reason" in error.details else error.message
        cause, hint = _diagnosis(data) or (f"is not a state: {reason}", _PULL)
        raise InvalidInputError(f"{source} {cause}", hint) from None
    return data


def _diagnosis(data: bytes) -> tuple[str, str] | None:
    text = data.strip()
    if not text:
        return "is empty.", "The command that wrote it probably failed, or its backend has no state."
    if b'"@level"' in text.partition(b"\n")[0]:
        return "is the event stream of a `-json` command, not a state.", _PULL
    try:
        top = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        if b'"lineage"' in text and (text[:1] != b"{" or b"\n::" in text):
            return "has other text around the state.", "Pull it again without the wrapper that adds those lines."
        if place := re.search(r"\(byte (\d+)\)", str(error)):
            line = data.count(b"\n", 0, int(place[1])) + 1
            return f"is not valid JSON at line {line}.", "Correct that line, or pull the state again."
        return None
    if "format_version" in top:
        what = "plan" if top.keys() & {"planned_values", "resource_changes"} else "state"
        return f"is what `show -json` prints of a {what}, which cannot be stored.", _PULL
    if "backend" in top:
        return "is a working directory's record of its backend, and holds no resources.", _PULL
    if "encrypted_data" in top and "serial" not in top:
        return "is an encrypted OpenTofu plan, not a state.", _PULL
    if "modules" in top:
        return "is a state of Terraform 0.11 or older.", "Upgrade it by applying with 0.12 and 0.13 first."
    return None
