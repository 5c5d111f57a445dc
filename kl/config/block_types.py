"""The kinds of block that Terraform and OpenTofu know. A new kind is one more entry here.

Native syntax shows what is a block, a label or a reference. JSON does not, so it is read by this table. The nested
blocks of a provider are not listed: in JSON they are read as arguments that hold objects.
"""

from collections.abc import Mapping
from typing import NamedTuple

ANY = "*"


class BlockType(NamedTuple):
    """`labels` counts them. A top-level block's name is `prefix` and its labels, as in `data.aws_ami.web`.

    In JSON, the strings of `unquoted` arguments hold references or types, those of `verbatim` arguments are plain text,
    and all others are templates. `addresses` are the arguments by which a `moved` block or its like names other blocks.
    """

    labels: int = 0
    prefix: str | None = None
    nested: Mapping[str, "BlockType"] = {}
    unquoted: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()


_PLAIN = BlockType()
_CONDITIONS = {"precondition": _PLAIN, "postcondition": _PLAIN}
_LIFECYCLE = BlockType(
    nested={**_CONDITIONS, "action_trigger": BlockType(unquoted=("events", "actions"))},
    unquoted=("ignore_changes", "replace_triggered_by"),
)
_GENERATED: dict[str, BlockType] = {}
_GENERATED["dynamic"] = BlockType(1, nested={"content": BlockType(nested=_GENERATED)}, unquoted=("iterator",))
_PROVISIONER = BlockType(1, nested={"connection": _PLAIN}, unquoted=("when", "on_failure"))
_META = ("depends_on", "provider")
_IN_DATA = {**_GENERATED, "lifecycle": _LIFECYCLE, "_": _PLAIN}
_DATA = BlockType(2, "data.", _IN_DATA, _META)
_BACKEND = {"workspaces": _PLAIN}
_METHOD = BlockType(nested={"fallback": BlockType(unquoted=("method",))}, unquoted=("method",))

ENCRYPTION = BlockType(
    nested={"key_provider": BlockType(2), "method": BlockType(2), "state": _METHOD, "plan": _METHOD},
)
TOP_LEVEL = {
    "resource": BlockType(2, "", {**_IN_DATA, "provisioner": _PROVISIONER, "connection": _PLAIN}, _META),
    "data": _DATA,
    "ephemeral": _DATA._replace(prefix="ephemeral."),
    "action": BlockType(2, "action.", {"config": BlockType(nested=_GENERATED)}, _META),
    "module": BlockType(1, "module.", {"lifecycle": _LIFECYCLE, "_": _PLAIN}, ("depends_on", "providers")),
    "output": BlockType(1, "output.", _CONDITIONS, ("depends_on", "type"), ("description",)),
    "check": BlockType(1, "check.", {"data": _DATA, "assert": _PLAIN}),
    "variable": BlockType(1, "var.", {"validation": _PLAIN}, ("type",), ("default", "description", "deprecated")),
    "provider": BlockType(1, "provider.", _GENERATED),
    "locals": _PLAIN,
    "moved": BlockType(unquoted=("from", "to"), addresses=("from", "to")),
    "removed": BlockType(
        nested={"lifecycle": _LIFECYCLE, "provisioner": _PROVISIONER, "connection": _PLAIN},
        unquoted=("from",),
        addresses=("from",),
    ),
    "import": BlockType(unquoted=("to", "provider"), addresses=("to",)),
    "terraform": BlockType(
        nested={
            "backend": BlockType(1, nested=_BACKEND),
            "cloud": BlockType(nested=_BACKEND),
            "required_providers": BlockType(verbatim=(ANY,)),
            "provider_meta": BlockType(1),
            "encryption": ENCRYPTION,
        },
        verbatim=(ANY,),
    ),
    "language": BlockType(nested={"compatible_with": BlockType(verbatim=(ANY,))}),
}

# The kinds of file.
CONFIGURATION = BlockType(nested=TOP_LEVEL)
VALUES = BlockType(verbatim=(ANY,))
CLI_CONFIGURATION = BlockType(nested={"credentials": BlockType(1, verbatim=(ANY,))}, verbatim=(ANY,))
BACKEND_FILE = BlockType(nested=_BACKEND, verbatim=(ANY,))
