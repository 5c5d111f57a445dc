"""The stacks of a migration, and what has become of each."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kl.client.context import Context
from kl.errors import InterruptedRunError, KlError
from kl.migrate.stored_reads import StoredRead
from kl.stacks.scheduling import DEFAULT_JOBS, failure_to
from kl.terraform.variables import Variables

# ready: it will move. staying: it keeps its backend, and only its `terraform_remote_state` blocks may be edited.
# put_back: its move failed part of the way, and was undone.
Status = Literal["ready", "moved", "already_moved", "staying", "failed", "put_back"]


@dataclass
class Workspace:
    """One state to move. `name` is the old backend's, and `new_name` differs only under --default-as.

    `fingerprint` is that of the old copy at the preview. States are read again to be stored, and not held in memory.
    """

    name: str
    new_name: str
    location: str
    fingerprint: str
    resources: int
    state_name: str = ""
    version: int | None = None
    reads: list[StoredRead] = field(default_factory=list)


@dataclass(eq=False)
class Stack:
    """`target` is a state's name, or a template with `{workspace}` if the stack keeps its workspaces.

    `label` is the directory as the user wrote it, and `dir_name` is what `{dir}` stands for.
    """

    directory: Path
    label: str
    dir_name: str
    context: Context
    status: Status = "ready"
    backend: str = "local"
    target: str = ""
    encrypted: bool = False
    workspaces: list[Workspace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: KlError | None = None

    def catching_failure(self, status: Status = "failed") -> AbstractContextManager[None]:
        """One stack's failure does not stop the others. Only an interrupt does."""

        def record(error: KlError) -> None:
            if isinstance(error, InterruptedRunError):
                raise error
            self.status, self.error = status, error

        return failure_to(record, self)


@dataclass(frozen=True)
class Migration:
    """What was asked for. `server` is a context that names the KiloLock server and belongs to no stack."""

    server: Context
    tenant: str
    template: str
    variables: Variables
    progress: Callable[[Stack, str], None]
    default_as: str | None = None
    proves: bool = True
    checks_locks: bool = True
    jobs: int = DEFAULT_JOBS
