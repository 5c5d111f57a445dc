"""Resolving the writes that a server refused, and the applies that never finished."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kl.client import identity
from kl.client.api import Api
from kl.core.api import recovery, states, unfinished
from kl.core.api.endpoint import OfState
from kl.core.api.recovery import Accept, AcceptFile, KeptWrite, OfKept, Preview, Recovery, Side
from kl.core.api.unfinished import UnfinishedApply
from kl.core.files import read_bytes
from kl.errors import NotFoundError
from kl.state.reading import clean_document

_LONG = 600.0


class ClientFile(NamedTuple):
    data: bytes
    force: bool


@dataclass
class Recoverer:
    api: Api
    name: str
    prefer: Side | None = None
    soft_lock_id: str | None = None

    def kept(self) -> list[KeptWrite]:
        return self.api.call(recovery.KEPT, OfState(self.name)).kept_writes

    def choose(self, text: str) -> KeptWrite:
        found = self.kept()
        for write in found:
            if text.strip().lower() in ("latest", str(write.id)):
                return write
        if not found:
            hint = "If the write never reached the server, pass the client's errored.tfstate with --file."
            raise NotFoundError(f"{self.name} has no kept writes.", hint)
        ids = ", ".join(str(write.id) for write in found)
        raise NotFoundError(f"{self.name} has no kept write {text[:40]!r}.", f"Give latest, or one of {ids}.")

    def read_file(self, path: Path, *, force: bool) -> ClientFile:
        return ClientFile(clean_document(read_bytes(path), str(path)), force)

    def document(self, write: KeptWrite) -> bytes:
        return self.api.call(recovery.DOCUMENT, OfKept(self.name, write.id), timeout=_LONG)

    def preview(self, source: KeptWrite | ClientFile) -> Recovery:
        if isinstance(source, KeptWrite):
            return self.api.call(recovery.PREVIEW, Preview(self.name, source.id, self.prefer), timeout=_LONG)
        request = AcceptFile(self.name, prefer=self.prefer, force=source.force, dry_run=True)
        return self.api.call(recovery.ACCEPT_FILE, request, source.data, timeout=_LONG)

    def accept(self, source: KeptWrite | ClientFile, approved: Recovery) -> Recovery:
        common: dict[str, Any] = {"expected_version": approved.version, "prefer": self.prefer}
        common |= {"who": identity.who(), "soft_lock_id": self.soft_lock_id}
        # After a lost reply, a retry would be told that nothing was changed.
        if isinstance(source, KeptWrite):
            return self.api.call(recovery.ACCEPT, Accept(self.name, id=source.id, **common), timeout=_LONG, retry=False)
        request = AcceptFile(self.name, force=source.force, **common)
        return self.api.call(recovery.ACCEPT_FILE, request, source.data, timeout=_LONG, retry=False)

    def unfinished_applies(self) -> list[UnfinishedApply]:
        return self.api.call(states.HEAD, OfState(self.name)).unfinished_applies

    def dismiss(self, apply: UnfinishedApply) -> None:
        self.api.call(unfinished.DISMISS, unfinished.Dismiss(self.name, apply.run_id))

    def discard(self, write: KeptWrite) -> None:
        self.api.call(recovery.DISCARD, OfKept(self.name, write.id))
