"""Moving states in and out. An import looks at every file first, then stores and verifies them one at a time."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kl.client.api import Api
from kl.client.identity import who
from kl.core import quota_text
from kl.core.api import inspect, states
from kl.core.api.endpoint import OfState
from kl.core.api.states import Head, WriteResult
from kl.core.files import read_bytes
from kl.core.names import StateName
from kl.core.state.model import State, same_json
from kl.core.text import one_line, plural
from kl.errors import ConflictError, KlError, NotFoundError, UnauthenticatedError, UnavailableError
from kl.state import files as state_files
from kl.state import import_names
from kl.state.reading import clean_document
from kl.state.stored import read_document, read_pages

# new and overwrite are still to be stored. imported has been stored and read back.
Status = Literal["new", "overwrite", "imported", "unchanged", "skipped", "failed"]
Progress = Callable[[str], None]


@dataclass
class Item:
    """`data` is held only for a pipe, which cannot be read twice."""

    file: str
    state_name: str | None = None
    status: Status = "new"
    detail: str = ""
    resources: int | None = None
    serial: int | None = None
    lineage: str | None = None
    version: int | None = None
    error: KlError | None = None
    data: bytes | None = field(default=None, repr=False)
    digest: bytes = b""

    @property
    def pending(self) -> bool:
        return self.status in ("new", "overwrite")

    def read(self) -> bytes:
        return clean_document(read_bytes(Path(self.file)) if self.data is None else self.data, self.file)

    def fail(self, error: KlError) -> None:
        self.status, self.error, self.detail = "failed", error, f"{error.message} {error.hint}".strip()

    def report(self) -> dict[str, Any]:
        names = ("file", "state_name", "status", "detail", "resources", "serial", "lineage", "version")
        return {name: getattr(self, name) for name in names}


@contextmanager
def _on_its_own(item: Item) -> Iterator[None]:
    """One bad file does not stop the others. An unreachable server or a bad token stops them all."""
    try:
        yield
    except (UnavailableError, UnauthenticatedError):
        raise
    except KlError as error:
        item.fail(error)
    except OSError as error:
        item.fail(KlError(f"It cannot be read: {error.strerror}."))


def tree_items(root: Path, tenant: str, environment: str | None) -> list[Item]:
    items: list[Item] = []
    by_name: dict[str, list[Item]] = defaultdict(list)
    for path, skip in state_files.find_states(root):
        items.append(item := Item(str(path), None, "skipped" if skip else "new", skip or ""))
        if not skip:
            with _on_its_own(item):
                name = import_names.name_for(path.relative_to(root).parts, root.resolve().name, tenant, environment)
                item.state_name = str(name)
                by_name[item.state_name].append(item)
    for rivals in by_name.values():
        for item in rivals if len(rivals) > 1 else []:
            other = next(rival.file for rival in rivals if rival is not item)
            item.fail(ConflictError(f"{other} gets the same name.", "Import each file alone, with --state NAME."))
    if all(item.status == "skipped" for item in items):
        passed = (
            f" {plural(len(items), 'file')} passed over, such as {items[0].file}: {items[0].detail}." if items else ""
        )
        raise NotFoundError(f"There is no state file under {root}.{passed}", "Name a file to import it anyway.")
    return items


@dataclass
class Importer:
    api: Api
    overwrite: bool = False
    soft_lock_id: str | None = None
    override_rules: str | None = None

    def examine(self, items: list[Item], progress: Progress) -> None:
        """Settle what would happen to each file. Nothing is stored."""
        for item in _each_pending(items, progress):
            with _on_its_own(item):
                self._examine(item, str(item.state_name))

    def _examine(self, item: Item, name: str) -> None:
        state = State.parse(data := item.read())
        item.serial, item.lineage, item.digest = state.serial, state.lineage, hashlib.sha256(data).digest()
        if state.encrypted:
            item.detail = "Encrypted by OpenTofu: counts and diffs are unavailable."
        else:
            item.resources = sum(block.mode == "managed" and not i.deposed for block, i in state.objects())
        head = self.api.call(states.HEAD, OfState(name))
        item.version = head.version
        if head.exists:
            found = self._stored_as(head, state, data)
            if found == head.version or (found and not self.overwrite):
                item.status, item.version = "unchanged", found
                item.detail = f"Stored as version {found}" + ("." if found == head.version else "; it has moved on.")
                return
            if not self.overwrite:
                raise ConflictError(_difference(head, state), "To replace it with this file, add --overwrite.")
            item.status, item.detail = (
                "overwrite",
                f"{_difference(head, state)} Version {head.version} stays in history.",
            )
        self._send(item, data, dry_run=True)

    def _stored_as(self, head: Head, state: State, data: bytes) -> int | None:
        """The version that holds this content, however it is laid out."""
        request = inspect.ListVersions(state_name=head.state_name, serial=state.serial)
        for entry in read_pages(self.api, inspect.HISTORY, request, 0).items:
            alike = entry.lineage == state.lineage and not entry.deleted
            if alike and same_json(read_document(self.api, head.state_name, entry.version), data):
                return entry.version
        return None

    def _send(self, item: Item, data: bytes, *, dry_run: bool) -> WriteResult:
        request = states.Replace(str(item.state_name), item.version or 0, "import", one_line(Path(item.file).name))
        request.who, request.soft_lock_id = who(), self.soft_lock_id
        request.force, request.dry_run = item.status == "overwrite", dry_run
        request.override_rules = self.override_rules
        return self.api.call(states.REPLACE, request, data, timeout=600)

    def store(self, items: list[Item], progress: Progress) -> None:
        for item in _each_pending(items, progress):
            with _on_its_own(item):
                data = item.read()
                if hashlib.sha256(data).digest() != item.digest:
                    raise ConflictError("The file changed after the preview.", "Stop what writes it, and import again.")
                written = self._send(item, data, dry_run=False)
                if read_document(self.api, str(item.state_name), written.version) != data:
                    raise KlError(
                        f"Version {written.version} did not read back as it was sent.",
                        "Keep the file, and have the operator run `kl server verify`.",
                    )
                item.status, item.version = "imported", written.version
                if written.quota and written.quota.status == "soft_exceeded":
                    item.detail = f"{item.detail} {quota_text.verdict(written.quota)}".strip()


def _each_pending(items: list[Item], progress: Progress) -> Iterator[Item]:
    pending = [item for item in items if item.pending]
    for number, item in enumerate(pending, 1):
        progress(f"{number:,} of {len(pending):,}, {item.file}")
        yield item


def _difference(head: Head, state: State) -> str:
    if head.lineage != state.lineage:
        return f"{head.state_name} holds another state: the lineages differ."
    if head.serial == state.serial:
        return f"{head.state_name} holds other content under the same serial, {head.serial}."
    age = "newer" if head.serial > state.serial else "older"
    return f"{head.state_name} is {age} than this file: serial {head.serial} against {state.serial}."


def export_all(api: Api, prefix: str, root: Path, progress: Progress, *, overwrite: bool) -> list[dict[str, Any]]:
    """Write ROOT/TENANT/ENVIRONMENT/NAME/terraform.tfstate, the layout that an import reads back."""
    listed = read_pages(api, inspect.STATES, inspect.ListStates(prefix=prefix), 0).items
    found, reports = [summary for summary in listed if summary.version and not summary.deleted], []
    if not found:
        raise NotFoundError("There is no state to export.", "`kl state list` shows the states that you can see.")
    for number, summary in enumerate(found, 1):
        progress(f"{number:,} of {len(found):,}, {summary.state_name}")
        path = root / str(StateName.parse(summary.state_name)) / "terraform.tfstate"
        data = read_document(api, summary.state_name, summary.version)
        reports.append(save(summary.state_name, summary.version, data, path, overwrite=overwrite))
    return reports


def save(name: str, version: int, data: bytes, path: Path, *, overwrite: bool) -> dict[str, Any]:
    state_files.write_private(path, data, overwrite=overwrite)
    return {"state_name": name, "version": version, "file": str(path), "size": len(data)}
