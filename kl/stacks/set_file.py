"""The one file that holds the saved plans of a set: a zip of those, with a manifest."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from kl.core import atomic, files
from kl.core.api.quota import QuotaCheck
from kl.errors import InvalidInputError
from kl.terraform.planfile import SET_MANIFEST, PlanFile

FORMAT = 1


class Entry(Struct, kw_only=True, omit_defaults=True):
    """One stack. `reads` and `after` name earlier entries by their position. The rest is from `members.Member`."""

    directory: str
    workspace: str
    selects_workspace: bool
    state_name: str | None
    status: Literal["unchanged", "planned", "waiting", "applied"]
    reads: dict[int, frozenset[str] | None] = {}
    reads_are_known: bool = True
    after: list[int] = []
    binary: tuple[Literal["terraform", "tofu"], str] | None = None
    has_plan: bool = False
    has_consent: bool = False
    check: QuotaCheck | None = None
    altered: frozenset[str] | None = frozenset()
    inputs: bytes | None = None
    review_id: str | None = None


class Planning(Struct, kw_only=True, omit_defaults=True):
    """How the plans were made, so that a waiting stack is planned alike.

    `withheld` names the variables whose values are not kept here, and must be given again.
    """

    variables: list[str] = []
    withheld: list[str] = []
    flags: list[str] = []
    destroy: bool = False
    refresh_only: bool = False
    refresh: bool = True
    switches: dict[str, bool] = {}


class Manifest(Struct, kw_only=True):
    """`id` stays the same when a later round of the set is saved."""

    format: int = FORMAT
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    soft_lock_id: str | None
    planning: Planning
    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)]


class _Format(Struct):
    format: int


def write(path: Path, manifest: Manifest, plans: Mapping[int, Path]) -> None:
    """Whole or not at all, and with mode 0600, as plans hold secrets."""
    with atomic.writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(SET_MANIFEST, msgspec.json.encode(manifest), zipfile.ZIP_DEFLATED)
        for number, plan in plans.items():
            archive.write(plan, _member(number))


def read(path: Path, folder: Path) -> tuple[Manifest, dict[int, Path]]:
    """The plans are copied into `folder`, so that they stay as they are even if the file is saved over."""
    with PlanFile(path).opened_as_set() as archive:
        with archive.open(SET_MANIFEST) as member:
            data = files.read_stream(member, SET_MANIFEST)
        if msgspec.json.decode(data, type=_Format).format != FORMAT:
            raise InvalidInputError(f"{path} was saved by a newer kl.", "Upgrade kl here, or plan again.")
        manifest = msgspec.json.decode(data, type=Manifest)
        plans = {}
        for number, entry in enumerate(manifest.entries):
            is_ordered = all(0 <= each < number for each in [*entry.after, *entry.reads])
            if not is_ordered or (entry.status == "planned" and not entry.has_plan):
                raise ValueError("the manifest contradicts itself")
            if entry.has_plan:
                plans[number] = folder / f"saved-{number}"
                with archive.open(_member(number)) as source, plans[number].open("wb") as target:
                    shutil.copyfileobj(source, target)
        return manifest, plans


def _member(number: int) -> str:
    return f"plans/{number}"
