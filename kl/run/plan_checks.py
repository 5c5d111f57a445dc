"""Checks on a plan that has just been made, for what the binary cannot know or does not say."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kl.client.context import Context
from kl.core.api.states import Head
from kl.core.text import one_line
from kl.errors import StalePlanError, TooLargeError, UnavailableError
from kl.plan.details import size_change
from kl.run import reading
from kl.run.job import Job
from kl.run.results import Planned
from kl.terraform.planfile import PlanFile

# Both families write these two first, after the versions, so a large state need not be parsed.
_STAMP = re.compile(rb'"serial":\s*(\d+),\s*"lineage":\s*"([^"\\]*)"')
_LONGEST_PATH = 1024
_NEARLY_FULL = 0.8


def _stamp(path: Path) -> tuple[int, str] | None:
    """The serial and lineage of the state that a plan was made on."""
    found = _STAMP.search(PlanFile(path).prior_state()[:1024])
    return (int(found[1]), found[2].decode()) if found else None


def require_slice_was_served(path: Path, head: Head | None) -> None:
    """If the reply with the slice is lost, the server takes Terraform's retry for a read of the whole state."""
    stamp = _stamp(path)
    if stamp and head and head.exists and stamp[1] == head.lineage:
        raise StalePlanError("A reply from the server was lost, so Terraform did not get its slice.", "Try again.")


def require_state_was_read(planned: Planned) -> None:
    """The binary takes a 404 or an empty reply for "no state yet", and plans to build everything anew.

    A proxy that is being redeployed answers just so, and a cache may answer with an older state.
    """
    head = planned.access.head
    if not (head and head.exists):
        return
    if planned.encrypted:
        plan = planned.plan
        missed = head.resources > 0 and plan.exact == plan.estimate and not plan.drift and not plan.counts.imports
    else:
        if (stamp := _stamp(planned.path)) is None:
            return
        serial, lineage = stamp
        if planned.scope:
            missed = lineage != planned.scope.slice.lineage
        else:
            missed = serial < head.serial or (not lineage and bool(head.lineage))
    if missed:
        raise UnavailableError(
            f"The binary planned without version {head.version} of {head.state_name}, which the server has. "
            "That plan could build everything a second time, so it is not used.",
            "Something between the binary and the server, such as a proxy, answered in its place. Try again.",
        )


def require_fits(context: Context, planned: Planned) -> None:
    """Values that only the apply will know are left out of the estimate, so the warning comes early."""
    head = planned.access.head
    if head is None:
        return
    growth = size_change(planned.plan)
    share = (head.size + growth) / head.max_state_bytes
    finding = (
        f"This plan leaves {head.state_name} at about {share:.0%} of the server's size limit "
        f"({head.max_state_bytes:,} bytes)."
    )
    advice = "Remove resources or split the state, or have `kl serve --max-state-size` raised."
    if share > 1 and growth > 0:
        raise TooLargeError(f"{finding} Nothing was changed.", advice)
    if share >= _NEARLY_FULL:
        context.warn(f"{finding} It cannot grow past that. {advice}")


def warn_about_files_made(job: Job, planned: Planned) -> None:
    """A data source such as `archive_file` writes its file while planning, and applying the plan does not again."""
    if planned.encrypted or not planned.has_changes:
        return
    context, since = job.context, planned.began_at
    values = [each.attributes for each in reading.data_sources(job, planned)]
    made = sorted(text for text in set(_strings(values)) if _written_since(context.directory / text, since))
    if made:
        more = f" and {len(made) - 1:,} more" if len(made) > 1 else ""
        context.warn(
            f"Planning wrote {one_line(made[0])}{more}, which the saved plan does not hold. "
            "To apply the plan in another checkout, copy what was written there too, to the same path."
        )


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if len(value) < _LONGEST_PATH:
            yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _written_since(path: Path, moment: float) -> bool:
    with suppress(OSError, ValueError):
        return path.is_file() and path.stat().st_mtime >= moment
    return False
