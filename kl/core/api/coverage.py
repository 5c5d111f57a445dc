"""What a rule or a limit covers now. One that is set on a misspelt name looks like protection, and gives none."""

from typing import Annotated

from msgspec import Meta, Struct

from kl.core.api.endpoint import Endpoint, Role, Text
from kl.core.text import one_line, plural

MOST_GUARDS = 1000


class Guard(Struct, frozen=True, omit_defaults=True):
    """Where a rule or a limit is set, with its `--protect` or `--type` pattern if it has one."""

    path: Text
    protect: Text | None = None
    type: Text | None = None

    @property
    def pattern(self) -> str | None:
        return self.protect or self.type


class Coverage(Struct):
    """`resources` counts those that match the pattern. It cannot look into the `encrypted` ones among the `states`.

    With `partial`, the caller may not read the whole level, and the figures are for what it may read.
    `suggestion` is the likely spelling: of the path if there are no states, and otherwise of the pattern.
    """

    guard: Guard
    states: int
    resources: int
    encrypted: int = 0
    partial: bool = False
    suggestion: str | None = None

    @property
    def summary(self) -> str:
        if not self.states:
            return "no state that you can read" if self.partial else "no state"
        text = f"{plural(self.resources, 'resource')} in {plural(self.states, 'state')}"
        text += " that you can read" if self.partial else ""
        return text + (f", {self.encrypted:,} encrypted" if self.encrypted and self.guard.pattern else "")

    @property
    def warning(self) -> str | None:
        """None unless it is sure to cover nothing."""
        path, pattern = self.guard.path, self.guard.pattern
        if self.partial or (self.states and (self.resources or self.encrypted or not pattern)):
            return None
        if self.states:
            cause = f"{one_line(str(pattern))} matches no resource in {path}, so it covers nothing yet."
        else:
            cause = f"There is no state in {path}, so what is set there covers nothing yet."
        return cause + (f" Did you mean {one_line(self.suggestion)}?" if self.suggestion else "")


class Guards(Struct):
    guards: Annotated[list[Guard], Meta(max_length=MOST_GUARDS)]


class Coverages(Struct):
    """One for each guard, in their order."""

    items: list[Coverage]


COVERAGE = Endpoint(
    "POST", "/v1/api/coverage", Guards, Coverages, Role.READ, "What rules and limits cover", reach="prefix"
)
