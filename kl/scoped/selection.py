"""How much of a stack one plan covers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kl.scoped.cut import Cut


@dataclass(frozen=True)
class Everything:
    """The whole configuration on the whole state, as a plain plan."""


@dataclass(frozen=True)
class Targets:
    """Plain -target on the whole state. `reason` is a clause that says why there is no slice, if one was wanted."""

    addresses: list[str]
    reason: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Nothing:
    """No block differs from the baseline, so no provider starts and nothing is locked."""


# A Cut is a slice of the state, with the part of the configuration that goes with it.
Selection = Everything | Targets | Cut | Nothing


class Obstacle(NamedTuple):
    """Why a slice cannot be used, as a clause. Unless it `needs_whole_state`, the uncut configuration may do."""

    reason: str
    needs_whole_state: bool = False


def targets_of(selection: Selection) -> list[str]:
    """The addresses that Terraform is given with -target."""
    if isinstance(selection, Targets):
        return selection.addresses
    return selection.targets if isinstance(selection, Cut) else []
