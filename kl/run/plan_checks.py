"""Checks on a plan that has just been made, for what the binary cannot know or does not say."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kl.client.context import Context
from kl.core.api.states import Head
from kl.core.text import one_line
from kl.errors import UnavailableError
from kl.run.results import Planned

# Both families write these two first, after the versions, so a large state need not be parsed.
_STAMP = re.compile(rb'"serial":\s*(\d+),\s*"lineage":\s*"([^"\\]*)"')
_LONGEST_PATH = 1024


def require_state_was_read(planned: Planned, head: Head) -> None:
    """The binary takes a 404 or an empty reply for "no state yet", and plans to build everything anew.

    A proxy that is being redeployed answers just so, and a cache may answer with an older state.
    """
    if not head.exists:
        return
    if planned.encrypted:
        plan = planned.plan
        missed = head.resources > 0 and plan.exact == plan.estimate and not plan.drift and not plan.counts.imports
    else:
        with zipfile.ZipFile(planned.path) as archive, archive.open("tfstate") as state:
            stamp = _STAMP.search(state.read(1024))
        if stamp is None:
            return
        serial, lineage = int(stamp[1]), stamp[2].decode()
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


class _Resource(msgspec.Struct):
    mode: str
    instances: msgspec.Raw = msgspec.Raw(b"[]")


class _State(msgspec.Struct):
    resources: list[_Resource] = []


def warn_about_files_made(context: Context, planned: Planned, since: float) -> None:
    """A data source such as `archive_file` writes its file while planning, and applying the plan does not again."""
    if planned.encrypted or not planned.has_changes:
        return
    with zipfile.ZipFile(planned.path) as archive:
        state = msgspec.json.decode(archive.read("tfstate"), type=_State)
    values = [msgspec.json.decode(each.instances) for each in state.resources if each.mode == "data"]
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
