"""Saved plans: what they say about themselves, and the note that kl puts inside them.

A plan is a zip, or under OpenTofu's encryption a JSON envelope. The binaries ignore an extra member or key.
"""

import shutil
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from kl.core import atomic
from kl.core.api.slices import Scope
from kl.errors import BinaryFailedError, InvalidInputError
from kl.plan.file_reader import VALUE_MSGPACK, PlanField
from kl.plan.pending_baseline import Pending
from kl.plan.protobuf import Message
from kl.terraform import runner
from kl.terraform.variables import through_environment

if TYPE_CHECKING:
    from kl.terraform.binaries.binary import Binary

FORMAT = 1
_MEMBER, _KEY = "kilolock.json", "kilolock"
# Field numbers in the binaries' planfile.proto.
_BACKEND_TYPE, _BACKEND_CONFIG, _BACKEND_WORKSPACE = 1, 2, 3


class Basis(msgspec.Struct, frozen=True):
    """The state that a plan was made against. Only kl knows the server's `version`."""

    serial: int = 0
    lineage: str = ""
    version: int | None = None


class Metadata(msgspec.Struct, omit_defaults=True):
    """kl's note. It holds no credential. `address` and what follows are null on a backend that is not KiloLock's."""

    format: int
    family: Literal["terraform", "tofu"]
    version: str
    address: str | None = None
    state_name: str | None = None
    basis: Basis | None = None
    ticket: str | None = None
    soft_lock_id: str | None = None
    scope: Scope | None = None
    baseline: Pending | None = None
    unchanged: bool = False  # --changed found nothing, so this is the plan of an empty configuration.


class SavedPlan(NamedTuple):
    """`metadata` is None for a plan made by the plain binary. Encryption hides every later field."""

    encrypted: bool
    metadata: Metadata | None
    version: str | None = None
    basis: Basis | None = None
    backend_type: str | None = None
    backend_config: Mapping[str, Any] = {}
    errored: bool = False
    workspace: str = "default"


class _Format(msgspec.Struct):
    format: int


class _Envelope(msgspec.Struct):
    encrypted_data: msgspec.Raw
    encryption_version: str
    lineage: str | None = None
    kilolock: msgspec.Raw = msgspec.Raw()


def is_plan(path: Path) -> bool:
    """Whether this is a saved plan, as opposed to its JSON or anything else."""
    try:
        return path.is_file() and bool(read(path))
    except (InvalidInputError, OSError):
        return False


def require_file(path: Path) -> None:
    if not path.is_file():
        what = "is a directory" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        hint = "Use --chdir DIR to work in a directory." if path.is_dir() else "Save one with `kl plan --out FILE`."
        raise InvalidInputError(f"The plan file {path} {what}.", hint)


def read(path: Path, shown_as: Path | None = None) -> SavedPlan:
    require_file(path)
    name = shown_as or path
    try:
        return _read_envelope(path, name) if is_encrypted(path) else _read_zip(path, name)
    except (zipfile.BadZipFile, zlib.error, msgspec.DecodeError, EOFError, LookupError, ValueError, RuntimeError):
        raise InvalidInputError(
            f"{name} is not a saved plan, or is damaged or cut off.",
            "Give the file that `kl plan --out FILE` wrote, byte for byte; its JSON cannot be applied.",
        ) from None


def _read_zip(path: Path, name: Path) -> SavedPlan:
    with zipfile.ZipFile(path) as archive:
        plan = Message(archive.read("tfplan"))
        metadata = _metadata(archive.read(_MEMBER), name) if _MEMBER in archive.namelist() else None
        basis = metadata.basis if metadata else msgspec.json.decode(archive.read("tfstate") or b"{}", type=Basis)
    backend = plan.message(PlanField.BACKEND)
    packed = backend.message(_BACKEND_CONFIG).data(VALUE_MSGPACK)
    config = msgspec.msgpack.decode(packed, type=dict[str, Any] | None) if packed else None
    if basis and not metadata:
        basis = Basis(basis.serial, basis.lineage)  # A state document's `version` is that of its format.
    if not (version := plan.text(PlanField.VERSION)):
        raise ValueError("every plan names its release")
    return SavedPlan(
        encrypted=False,
        metadata=metadata,
        version=version,
        basis=basis,
        backend_type=backend.text(_BACKEND_TYPE),
        backend_config=config or {},
        workspace=backend.text(_BACKEND_WORKSPACE) or "default",
        errored=bool(plan.number(PlanField.ERRORED)),
    )


def _read_envelope(path: Path, name: Path) -> SavedPlan:
    envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
    if envelope.lineage is not None:
        raise InvalidInputError(f"{name} is an encrypted state, not a plan.", "Save a plan with `kl plan --out FILE`.")
    metadata = _metadata(bytes(envelope.kilolock), name) if envelope.kilolock else None
    return SavedPlan(True, metadata, metadata.version if metadata else None, metadata.basis if metadata else None)


def _metadata(data: bytes, path: Path) -> Metadata:
    if msgspec.json.decode(data, type=_Format).format != FORMAT:
        raise InvalidInputError(f"{path} was saved by a newer kl.", "Upgrade kl here, or plan again.")
    return msgspec.json.decode(data, type=Metadata)


def is_encrypted(plan_path: Path) -> bool:
    """For a file known to be a plan."""
    with plan_path.open("rb") as file:
        return file.read(2) != b"PK"


def save(plan_path: Path, metadata: Metadata, destination: Path) -> None:
    """Put the note into a fresh plan and copy it to `destination`, whole or not at all, with mode 0600."""
    note = msgspec.json.encode(metadata)
    if is_encrypted(plan_path):
        envelope = msgspec.json.decode(plan_path.read_bytes(), type=dict[str, msgspec.Raw])
        plan_path.write_bytes(msgspec.json.encode(envelope | {_KEY: msgspec.Raw(note)}))
    else:
        with zipfile.ZipFile(plan_path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_MEMBER, note)
    with atomic.writing(destination) as target, plan_path.open("rb") as source:
        shutil.copyfileobj(source, target)


def without_cli_args(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith("TF_CLI_ARGS")}


def show_json(
    binary: "Binary",
    plan_path: Path,
    cwd: Path,
    env: Mapping[str, str],
    variables: Sequence[str] = (),
    global_flags: Sequence[str] = (),
) -> bytes:
    """A plan's JSON. It holds secrets in clear: never log, store or send it.

    `variables` are -var and -var-file flags, which the binary may need to find a key or a module.
    """
    argv: list[str | Path] = [binary.path, *global_flags, "show", "-json", "-no-color", plan_path.absolute()]
    done = runner.run(argv, cwd=cwd, env=through_environment("show", variables, without_cli_args(env)), capture=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[-2000:]
        raise BinaryFailedError(
            f"{binary.title} cannot read the plan.\n{reason}",
            "A plan needs the binary that made it, its providers (`kl init`) and, if it is encrypted, its key.",
        )
    return done.stdout
