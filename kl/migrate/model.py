"""The stacks of a migration, and what has become of each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kl.client.context import Context
from kl.errors import InterruptedRunError, KlError
from kl.migrate.stored_reads import StoredRead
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


@dataclass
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

    @contextmanager
    def catching_failure(self, status: Status = "failed") -> Iterator[None]:
        """One stack's failure does not stop the others. Only an interrupt does."""
        try:
            yield
        except InterruptedRunError:
            raise
        except KlError as error:
            self.status, self.error = status, error
        except OSError as error:
            place = error.filename or self.directory
            self.status = status
            self.error = KlError(f"{place}: {error.strerror}.", "Check the path, its permissions and the free space.")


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
    jobs: int = 4
