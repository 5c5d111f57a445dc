"""What fast start needs from its caller, and how it says whether a step had it."""

from collections.abc import Callable
from typing import NamedTuple

from kl.errors import KlError
from kl.terraform.backend import Backend

# The addresses of the blocks in a remote backend's state, or None if they cannot be had.
ListBlocks = Callable[[Backend], list[str] | None]


class Verdict(NamedTuple):
    """`reason` completes "because ...", and is None if fast start was used."""

    used: bool
    reason: str | None = None


NOT_PLANNED = Verdict(False, "nothing was planned")


class UnfitError(Exception):
    """Terraform must start its own providers. The message completes "because ..."."""


def reason_for(error: Exception) -> str:
    if isinstance(error, KlError):
        return f"of this: {error.message.rstrip('.')}"
    return str(error) if isinstance(error, UnfitError) else f"of this: {str(error) or type(error).__name__}"
