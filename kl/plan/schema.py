"""The fields of a saved plan's `tfplan` that kl reads. The numbers are those of the binaries' `planfile.proto`.

A field that is not listed is kept as an unknown field, so a message can be changed and written back whole.
"""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bool": _Field.TYPE_BOOL, "bytes": _Field.TYPE_BYTES, "int": _Field.TYPE_UINT64, "str": _Field.TYPE_STRING}

# By message, each field's name, number and type. `[]` marks a repeated field.
_MESSAGES: Mapping[str, Mapping[str, tuple[int, str]]] = {
    # The same bytes as `Plan`, for a reader that needs none of the changes.
    "Header": {
        "targets": (5, "[]str"),
        "backend": (13, "Backend"),
        "release": (14, "str"),
        "errored": (20, "bool"),
    },
    "Backend": {"type": (1, "str"), "config": (2, "Value"), "workspace": (3, "str")},
    "Plan": {
        "format": (1, "int"),
        "changes": (3, "[]Instance"),
        "outputs": (4, "[]Output"),
        "release": (14, "str"),
        "drift": (18, "[]Instance"),
        "errored": (20, "bool"),
        "applyable": (25, "bool"),
        "deferred": (27, "[]bytes"),
        "invocations": (30, "[]Invocation"),
    },
    "Instance": {
        "deposed": (7, "str"),
        "change": (9, "Change"),
        "replace_paths": (11, "[]Path"),
        "reason": (12, "int"),
        "address": (13, "str"),
        "previous_address": (14, "str"),
    },
    "Change": {"action": (1, "int"), "values": (2, "[]Value"), "importing": (5, "[]bytes")},
    "Invocation": {"address": (1, "str")},
    "Output": {"name": (1, "str"), "change": (2, "Change")},
    "Path": {"steps": (1, "[]Step")},
    "Step": {"attribute": (1, "str")},
    "Value": {"msgpack": (1, "bytes")},
}
# Fields that tested releases write, and that do not bear on what kl reads.
IGNORED = {
    "Plan": frozenset({2, 5, 6, 13, 15, 16, 17, 19, 21, 22, 26, 28, 29, 31, 32}),
    "Instance": frozenset({8, 10}),
    "Change": frozenset({3, 4, 6, 7, 8}),
}


def message_classes(messages: Mapping[str, Mapping[str, tuple[int, str]]], *wanted: str) -> list[Any]:
    """From a table like the one above. Their fields exist only at run time, so they have no static type."""
    file = descriptor_pb2.FileDescriptorProto(name="kl.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.removeprefix("[]")
            label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
            added = message.field.add(name=name, number=number, label=label)
            added.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                added.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in wanted]


Header, Plan = message_classes(_MESSAGES, "Header", "Plan")
