"""A stack in one workspace, and what became of it in a run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from kl.client.context import Context
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import Review
from kl.core.names import DEFAULT
from kl.core.slicing.units import Unit
from kl.core.workspaces import ENVIRONMENT_SEPARATOR
from kl.errors import InterruptedRunError, KlError
from kl.run.results import Outcome

Status = Literal["unchanged", "planned", "waiting", "applied", "refused", "failed", "skipped"]
# The names of some outputs, or None for all of them.
Outputs = frozenset[str] | None


@dataclass(eq=False)
class Stack:
    """A root module in one workspace. `directory` is as the user would type it.

    It is applied after the stacks in `after`. Those are the ones that it `reads`, each with the outputs that it uses,
    and any that only a setting or the server names. `reads_elsewhere` names the other states that it reads.
    """

    directory: str
    workspace: str
    open: Callable[[], Context] = field(repr=False)
    state_name: str | None = None
    reads: dict["Stack", Outputs] = field(default_factory=dict, repr=False)
    after: list["Stack"] = field(default_factory=list, repr=False)
    reads_elsewhere: list[str] = field(default_factory=list)
    # False if the code alone does not tell which states it reads.
    reads_are_known: bool = True
    # The `terraform_remote_state` blocks that `reads` accounts for. Any other may use every output.
    known_blocks: set[Unit] = field(default_factory=set, repr=False)

    @cached_property
    def context(self) -> Context:
        return self.open()

    def forget_context(self) -> None:
        """After `init`, which changes what a context finds."""
        if context := vars(self).pop("context", None):
            context.close()

    @property
    def short_workspace(self) -> str:
        """Under a `cloud` block, a workspace's name starts with the stack's, as in `app--prod`."""
        return self.workspace.rpartition(ENVIRONMENT_SEPARATOR)[2]

    @property
    def label(self) -> str:
        return label_of(self.directory, self.workspace)


class Progress(Protocol):
    def started(self, stack: Stack, activity: str) -> None:
        """Called in the stack's own thread."""

    def finished(self, stack: Stack) -> None:
        """Called in the main thread, also for a stack that turned out to need no work."""


def label_of(directory: str, workspace: str) -> str:
    return directory if workspace == DEFAULT else f"{directory} ({workspace})"


@dataclass(eq=False)
class Result:
    """`reason` is a clause that explains the status, where no `error` does. It holds no value."""

    stack: Stack
    status: Status = "waiting"
    outcome: Outcome | None = None
    error: KlError | None = None
    reason: str = ""

    @property
    def has_failed(self) -> bool:
        return self.status in ("refused", "failed", "skipped")


@dataclass
class SetResult:
    """`quota` is the verdict on the sum, and `error` is what stopped the whole set, such as a missing approval."""

    results: list[Result]
    quota: QuotaReply | None = None
    review: Review | None = None
    review_page: str = ""
    error: KlError | None = None

    @property
    def has_changes(self) -> bool:
        return any(each.status in ("planned", "waiting", "applied") for each in self.results)

    @property
    def exit_code(self) -> int:
        return exit_code_of([self.error, *(each.error for each in self.results)])


def exit_code_of(errors: list[KlError | None]) -> int:
    """That of the failures, or 1 if they differ. An interrupt causes failures of its own, so it comes first."""
    codes = {error.exit_code for error in errors if error}
    if InterruptedRunError.exit_code in codes:
        return InterruptedRunError.exit_code
    return 1 if len(codes) > 1 else next(iter(codes), 0)
