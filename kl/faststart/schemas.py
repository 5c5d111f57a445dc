"""A provider's schema, and cutting it down to the types in use. Plugin protocols 5 and 6 number these fields alike."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kl.config.providers import SCHEMA_VARIABLE_PREFIXES
from kl.plan.schema import message_classes

# The kinds of block, each with the field that maps its types to their schemas.
_KINDS = {"resource": 2, "data": 3, "ephemeral": 8, "list": 9, "action": 11}
_Schema, _Identities = message_classes(
    {
        "Schema": {
            **{kind: (number, "[]Entry") for kind, number in _KINDS.items()},
            "diagnostics": (4, "[]bytes"),
            "capabilities": (6, "Capabilities"),
        },
        "Identities": {"resource": (1, "[]Entry"), "diagnostics": (2, "[]bytes")},
        "Entry": {"name": (1, "str")},
        "Capabilities": {"schema_is_optional": (2, "bool")},
    },
    "Schema",
    "Identities",
)
# kl, Terraform, the shell and version managers set or read these. They differ from step to step.
_NOT_FOR_PROVIDERS = re.compile(
    r"KL_.*|TF_(VAR_.*|HTTP_.*|TOKEN_.*|CLI_.*|DATA_DIR|IN_AUTOMATION|INPUT|WORKSPACE)|_|(OLD)?PWD|SHLVL"
    r"|(TFENV|TOFUENV|MISE|ASDF)_.*"
)
_SWITCH = re.compile("[01]|[A-Za-z]{1,8}")


class Replies(msgspec.Struct, array_like=True):
    """A provider's answers to the two calls for schemas. An older provider has no `identities`."""

    schema: bytes
    identities: bytes | None


class Schema:
    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._schema = _Schema.FromString(replies.schema)
        self._identities = _Identities.FromString(replies.identities or b"")
        self.types = {(kind, entry.name) for kind in _KINDS for entry in getattr(self._schema, kind)}

    @property
    def has_diagnostics(self) -> bool:
        return bool(self._schema.diagnostics or self._identities.diagnostics)

    @property
    def is_optional(self) -> bool:
        """Whether a process works without first being asked for its schema."""
        return bool(self._schema.capabilities.schema_is_optional)

    def cut_to(self, texts: Iterable[bytes] | None) -> Replies:
        """With only the types whose names are in these texts, or with all for None. Functions always stay."""
        if texts is None or not self.types:
            return self._replies
        starts = sorted({re.escape(name.partition("_")[0]) for _, name in self.types})
        pattern = re.compile(rf"(?:{'|'.join(starts)})[\w-]*".encode())
        names = {name.decode() for text in texts for name in set(pattern.findall(text))}
        identities = self._replies.identities and _only(self._identities, ["resource"], names)
        return Replies(_only(self._schema, _KINDS, names), identities)


def _only(message: Any, kinds: Iterable[str], names: set[str]) -> bytes:
    cut = type(message)()
    cut.CopyFrom(message)
    for kind in kinds:
        cut.ClearField(kind)
        getattr(cut, kind).extend(entry for entry in getattr(message, kind) if entry.name in names)
    return bytes(cut.SerializeToString())


def variables_that_shape(provider: str, env: Mapping[str, str]) -> list[str]:
    """What a schema may depend on, besides the package.

    The plugin SDK makes a required argument optional if the variable that gives its default is set, and some providers
    have switches that turn types on. So names count, and of values only those that may be a switch's.
    """
    return sorted(
        f"{name}={value}" if _SWITCH.fullmatch(value) else name
        for name, value in env.items()
        if value
        and not _NOT_FOR_PROVIDERS.fullmatch(name)
        and name.startswith(SCHEMA_VARIABLE_PREFIXES.get(provider, ""))
    )
