"""Changing the backend settings that a saved plan holds. `apply` uses those, and ignores the directory's."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from kl.core import atomic
from kl.plan.file_reader import VALUE_MSGPACK, PlanField
from kl.plan.protobuf import Message, with_field

_MEMBER = "tfplan"
_CONFIG = 2  # The field's number in the Backend message of the binaries' planfile.proto.


def settings_in(path: Path) -> dict[str, Any]:
    """For a plan that is not encrypted."""
    with zipfile.ZipFile(path) as archive:
        return _settings(Message(archive.read(_MEMBER)).data(PlanField.BACKEND))


def _settings(backend: bytes) -> dict[str, Any]:
    packed = Message(backend).message(_CONFIG).data(VALUE_MSGPACK)
    return msgspec.msgpack.decode(packed, type=dict[str, Any] | None) or {} if packed else {}


def change(path: Path, settings: Mapping[str, Any]) -> None:
    """A setting of None is left to its environment variable. One that this release does not have is ignored."""
    with zipfile.ZipFile(path) as archive:
        plan = archive.read(_MEMBER)
        backend = Message(plan).data(PlanField.BACKEND)
        old = _settings(backend)
        new = {name: settings.get(name, value) for name, value in old.items()}
        if new == old:
            return
        config = with_field(b"", VALUE_MSGPACK, msgspec.msgpack.encode(new))
        plan = with_field(plan, PlanField.BACKEND, with_field(backend, _CONFIG, config))
        with (
            atomic.writing(path, durable=False) as stream,
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as changed,
        ):
            changed.writestr(_MEMBER, plan)
            for name in archive.namelist():
                if name != _MEMBER:
                    with archive.open(name) as source, changed.open(name, "w", force_zip64=True) as target:
                        shutil.copyfileobj(source, target)
