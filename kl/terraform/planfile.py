"""Saved plans: what they say about themselves, and the note that kl puts inside them.

A plan is a zip, or under OpenTofu's encryption a JSON envelope. The binaries ignore an extra member or key.
"""

import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from kl.core import atomic, files
from kl.core.api.slices import Scope
from kl.errors import InvalidInputError
from kl.plan import file_reader, schema
from kl.plan.pending_baseline import Pending
from kl.terraform import scratch

FORMAT = 1
# The member that marks the file of `kl plan --all`, which holds a plan for each stack.
SET_MANIFEST = "kilolock-set.json"
_PLAN, _STATE, _MODULES, _NOTE = "tfplan", "tfstate", "tfconfig/modules.json", "kilolock.json"
_PREVIOUS_STATE = "tfstate-prev"
_CONFIGURATION_FILE = re.compile(r"tfconfig/m-(?P<module>[^/]*)/(?P<file>[^/\\:]+\.(?:tf|tofu)(?:\.json)?)")
_NOTE_KEY = "kilolock"
# A plan holds its changes and two states, each of which may be as large as a document.
_MAX_UNPACKED = 3 * files.MAX_DOCUMENT
# What the libraries raise for bytes that are not what they expect.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    DecodeError,
    msgspec.DecodeError,
    EOFError,
    LookupError,
    ValueError,
    RuntimeError,
    OverflowError,
)


class Basis(msgspec.Struct, frozen=True):
    """The state that a plan was made against. Only kl knows the server's `version`."""

    serial: int = 0
    lineage: str = ""
    version: int | None = None


class Inputs(msgspec.Struct, frozen=True):
    """Digests of what Terragrunt gave a plan, by the name of a variable or of a generated file."""

    salt: bytes
    digests: dict[str, bytes]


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
    terragrunt_inputs: Inputs | None = None
    refresh_targets: list[str] | None = None  # See `kl.run.outside_changes.refresh_targets`.
    partial: bool = False  # A flag such as -target or -exclude left blocks out.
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
    targets: Sequence[str] = ()


class _Format(msgspec.Struct):
    format: int


class _Envelope(msgspec.Struct):
    encrypted_data: msgspec.Raw
    encryption_version: str
    lineage: str | None = None
    kilolock: msgspec.Raw = msgspec.Raw()


@contextmanager
def temporary() -> Iterator[Path]:
    """A private place for a plan, which holds secrets in clear."""
    with scratch.folder("kl-plan-") as folder:
        path = folder / "plan"
        path.touch(0o600)
        yield path


@dataclass(frozen=True)
class PlanFile:
    """The only code that opens a saved plan. If `path` is kl's copy, messages name the file that it is `shown_as`."""

    path: Path
    shown_as: Path | None = None

    @property
    def name(self) -> str:
        return str(self.shown_as or self.path)

    def is_plan(self) -> bool:
        """Whether this is a saved plan, as opposed to its JSON or anything else."""
        try:
            return bool(self.read())
        except (InvalidInputError, OSError):
            return False

    def is_set(self) -> bool:
        try:
            self._require_file()
            with self.opened_as_set() as archive:
                return SET_MANIFEST in archive.namelist()
        except (InvalidInputError, OSError):
            return False

    @contextmanager
    def opened_as_set(self) -> Iterator[zipfile.ZipFile]:
        with self._refusing_damage(), self._open() as archive:
            yield archive

    def is_encrypted(self) -> bool:
        """For a file known to be a plan."""
        with self.path.open("rb") as file:
            return file.read(2) != b"PK"

    def copy_to(self, path: Path) -> "PlanFile":
        self._require_file()
        shutil.copyfile(self.path, path)
        return PlanFile(path, self.shown_as or self.path)

    def read(self) -> SavedPlan:
        self._require_file()
        with self._refusing_damage():
            return self._read_envelope() if self.is_encrypted() else self._read_zip()

    def save(self, metadata: Metadata, destination: Path) -> None:
        """Put the note into a fresh plan and copy it to `destination`, whole or not at all, with mode 0600."""
        note = msgspec.json.encode(metadata)
        if self.is_encrypted():
            envelope = msgspec.json.decode(files.read_bytes(self.path), type=dict[str, msgspec.Raw])
            self.path.write_bytes(msgspec.json.encode(envelope | {_NOTE_KEY: msgspec.Raw(note)}))
        else:
            with zipfile.ZipFile(self.path, "a", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_NOTE, note)
        with atomic.writing(destination) as target, self.path.open("rb") as source:
            shutil.copyfileobj(source, target)

    def members(self) -> file_reader.Members | None:
        """None for an encrypted plan, or one that is laid out in a way that kl does not know."""
        try:
            with self._open() as archive:
                return file_reader.Members(*(_member(archive, name) for name in (_PLAN, _STATE, _MODULES)))
        except _DAMAGE:
            return None

    # The rest is for plans that are not encrypted.

    def prior_state(self) -> bytes:
        """The state that the plan starts from, as refreshed. It holds secrets in clear."""
        with self._refusing_damage(), self._open() as archive:
            return _member(archive, _STATE)

    def previous_state(self) -> bytes:
        """That state as it was stored, before the refresh."""
        with self._refusing_damage(), self._open() as archive:
            return _member(archive, _PREVIOUS_STATE)

    def contents(self) -> list[bytes]:
        """Every member: the changes, the states and the configuration. They hold secrets in clear."""
        with self._refusing_damage(), self._open() as archive:
            return [_member(archive, name) for name in archive.namelist()]

    def extract_configuration(self, root: Path, data_dir: Path) -> None:
        """Write the .tf files that the plan was made from into `root`, as `init` would have installed them."""
        folders = {"": "."}
        with self._refusing_damage(), self._open() as archive:
            for name in archive.namelist():
                if found := _CONFIGURATION_FILE.fullmatch(name):
                    folder = root / folders.setdefault(found["module"], str(len(folders)))
                    folder.mkdir(exist_ok=True)
                    (folder / found["file"]).write_bytes(_member(archive, name))
        modules = [{"Key": key, "Dir": folder} for key, folder in folders.items()]
        (data_dir / "modules").mkdir(parents=True)
        (data_dir / "modules" / "modules.json").write_bytes(msgspec.json.encode({"Modules": modules}))

    def backend_settings(self) -> dict[str, Any]:
        with self._refusing_damage(), self._open() as archive:
            return _settings(schema.Header.FromString(_member(archive, _PLAN)))

    def change_backend(self, settings: Mapping[str, Any]) -> None:
        """`apply` uses the plan's backend settings, and ignores the directory's.

        A setting of None is left to its environment variable. One that this release does not have is ignored.
        """
        with self._refusing_damage(), self._open() as archive:
            header = schema.Header.FromString(_member(archive, _PLAN))
            old = _settings(header)
            new = {name: settings.get(name, value) for name, value in old.items()}
            if new == old:
                return
            header.backend.config.msgpack = msgspec.msgpack.encode(new)
            with (
                atomic.writing(self.path, durable=False) as stream,
                zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as changed,
            ):
                changed.writestr(_PLAN, header.SerializeToString())
                for name in archive.namelist():
                    if name != _PLAN:
                        with archive.open(name) as source, changed.open(name, "w", force_zip64=True) as target:
                            shutil.copyfileobj(source, target)

    def _require_file(self) -> None:
        path = self.path
        if not path.is_file():
            what = "is a directory" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
            hint = "Use --chdir DIR to work in a directory." if path.is_dir() else "Save one with `kl plan --out FILE`."
            raise InvalidInputError(f"The plan file {self.name} {what}.", hint)
        files.require_size(path.stat().st_size, self.name)

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            raise InvalidInputError(
                f"{self.name} is not a saved plan, or is damaged or cut off.",
                "Give the file that `kl plan --out FILE` wrote, byte for byte; its JSON cannot be applied.",
            ) from None

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        with zipfile.ZipFile(self.path) as archive:
            listed = archive.infolist()
            # Other methods unpack with no bound, and Python would seek to any offset that it is given.
            methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if any(each.compress_type not in methods or each.header_offset < 0 for each in listed):
                raise zipfile.BadZipFile
            # The binary would open the same zip, and might pick the other of two members with one name.
            if len(listed) != len(set(archive.namelist())):
                raise zipfile.BadZipFile
            sizes = [each.file_size for each in listed]
            files.require_size(max(sizes, default=0), f"A part of {self.name}, unpacked,")
            files.require_size(sum(sizes), f"{self.name}, unpacked,", _MAX_UNPACKED)
            yield archive

    def _read_zip(self) -> SavedPlan:
        with self._open() as archive:
            if SET_MANIFEST in archive.namelist():
                raise InvalidInputError(f"{self.name} holds the plans of several stacks.", "Only `kl apply` takes it.")
            header = schema.Header.FromString(_member(archive, _PLAN))
            metadata = self._metadata(_member(archive, _NOTE)) if _NOTE in archive.namelist() else None
            if metadata:
                basis = metadata.basis
            else:
                state = msgspec.json.decode(_member(archive, _STATE) or b"{}", type=Basis)
                basis = Basis(state.serial, state.lineage)  # A state document's `version` is that of its format.
        if not header.release:
            raise ValueError("every plan names its release")
        return SavedPlan(
            encrypted=False,
            metadata=metadata,
            version=header.release,
            basis=basis,
            backend_type=header.backend.type,
            backend_config=_settings(header),
            workspace=header.backend.workspace or "default",
            errored=header.errored,
            targets=tuple(header.targets),
        )

    def _read_envelope(self) -> SavedPlan:
        envelope = msgspec.json.decode(self.path.read_bytes(), type=_Envelope)
        if envelope.lineage is not None:
            raise InvalidInputError(
                f"{self.name} is an encrypted state, not a plan.", "Save a plan with `kl plan --out FILE`."
            )
        metadata = self._metadata(bytes(envelope.kilolock)) if envelope.kilolock else None
        return SavedPlan(True, metadata, metadata.version if metadata else None, metadata.basis if metadata else None)

    def _metadata(self, data: bytes) -> Metadata:
        if msgspec.json.decode(data, type=_Format).format != FORMAT:
            raise InvalidInputError(f"{self.name} was saved by a newer kl.", "Upgrade kl here, or plan again.")
        return msgspec.json.decode(data, type=Metadata)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """It is read in pieces, since `archive.read` would unpack a member that understates its size before it checks."""
    with archive.open(name) as member:
        return files.read_stream(member, name)


def _settings(header: Any) -> dict[str, Any]:
    packed = header.backend.config.msgpack
    return (msgspec.msgpack.decode(packed, type=dict[str, Any] | None) if packed else None) or {}
