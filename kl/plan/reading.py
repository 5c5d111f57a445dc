"""Finding the one plan document in a file, and naming what a file is when it holds none.

Plan JSON holds secrets in clear, so no message here quotes the input.
"""

import json
import re
from collections.abc import Callable

import msgspec

from kl.core.text import to_utf8
from kl.errors import InvalidInputError

Sections = dict[str, msgspec.Raw]

REMAKE = "Make plan JSON with `terraform plan -out=plan.out`, then `terraform show -json plan.out > plan.json`."

_PLAN_KEYS = frozenset({"planned_values", "resource_changes", "resource_drift", "output_changes", "errored"})
_PLAN_KEY = re.compile('"(?:format_version|' + "|".join(_PLAN_KEYS) + ')"')
_OBJECT_START = re.compile(r'\{\s*"')
# GitHub's setup-terraform wrapper repeats the whole output inside these lines.
_WORKFLOW_COMMAND = re.compile(r"^(?:\d{4}-\S{1,30}Z )?(?:::debug::|::set-output |##\[debug\]).*", re.MULTILINE)
_HUMAN_PLAN = re.compile(r"will perform the following actions|No changes\.|Changes to Outputs:|Plan: \d+ to ")
_MAX_FALSE_STARTS = 200


def is_saved_plan(data: bytes) -> bool:
    """Whether this is a binary plan: a zip, or OpenTofu's encrypted envelope."""
    return data.startswith(b"PK\x03\x04") or (data.startswith(b'{"meta"') and b'"encrypted_data"' in data)


def holds_json(text: str) -> bool:
    """Whether what should be a file's name is a document."""
    return _OBJECT_START.search(text) is not None


def find_plan(data: bytes, source: str, warn: Callable[[str], None]) -> Sections:
    """The plan's top-level members, still undecoded."""
    if data.startswith(b"PK\x03\x04"):
        raise InvalidInputError(
            f"{source} is a binary plan file, not plan JSON.",
            "Give its path to --tf-plan, or convert it with `terraform show -json`.",
        )
    data = to_utf8(data, source, exact=False)
    try:
        whole = msgspec.json.decode(data, type=Sections)
    except (msgspec.DecodeError, RecursionError):
        return _among_other_text(data, source, warn)
    if not _is_plan(whole):
        raise _not_a_plan([whole], source)
    return whole


def _is_plan(sections: Sections) -> bool:
    return not _PLAN_KEYS.isdisjoint(sections)


def _among_other_text(data: bytes, source: str, warn: Callable[[str], None]) -> Sections:
    # Latin-1 maps bytes to characters and back unchanged.
    text = _WORKFLOW_COMMAND.sub("", data.decode("latin-1"))
    if not text.strip():
        raise InvalidInputError(f"{source} is empty.", f"The command that wrote it probably failed. {REMAKE}")
    objects = _objects(text, source)
    plans = [sections for sections in objects if _is_plan(sections)]
    if len(plans) > 1:
        raise InvalidInputError(f"{source} holds {len(plans)} plans.", "Check each state's plan on its own.")
    if plans:
        warn(f"{source} has other text around the plan; only the plan was read.")
        return plans[0]
    if _HUMAN_PLAN.search(text) and not any("@level" in sections for sections in objects):
        raise InvalidInputError(f"{source} is a plan as printed for people, not plan JSON.", REMAKE)
    raise _not_a_plan(objects, source)


def _objects(text: str, source: str) -> list[Sections]:
    """Every outermost JSON object. A broken one that looks like a plan spoils the file: it may be the one meant."""
    scanner = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len)
    found, position, false_starts = [], 0, 0
    while (match := _OBJECT_START.search(text, position)) is not None:
        start = match.start()
        try:
            _, position = scanner.raw_decode(text, start)
            found.append(msgspec.json.decode(text[start:position].encode("latin-1"), type=Sections))
        except RecursionError:
            raise InvalidInputError(f"{source} is nested too deeply to be a plan.", REMAKE) from None
        except (json.JSONDecodeError, msgspec.DecodeError) as error:
            position = max(getattr(error, "pos", position), match.end())
            false_starts += 1
            if _PLAN_KEY.search(text, start, position) or false_starts > _MAX_FALSE_STARTS:
                raise _damaged(text, position, source) from None
    if false_starts and not found:
        raise _damaged(text, position, source)
    return found


def _damaged(text: str, position: int, source: str) -> InvalidInputError:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return InvalidInputError(
        f"{source} is cut off or damaged: its JSON is invalid at or before line {line}, column {column}.", REMAKE
    )


def _not_a_plan(objects: list[Sections], source: str) -> InvalidInputError:
    keys = {key for sections in objects for key in sections}
    if "@level" in keys or "@message" in keys:
        return InvalidInputError(f"{source} is the event stream of `plan -json`, not a plan document.", REMAKE)
    if "lineage" in keys or "serial" in keys:
        return InvalidInputError(f"{source} is a state document, not a plan.", REMAKE)
    if "encrypted_data" in keys:
        return InvalidInputError(
            f"{source} is an encrypted OpenTofu plan file, not plan JSON.",
            "Give its path to --tf-plan, or convert it with `tofu show -json`.",
        )
    if "format_version" in keys and keys <= {"format_version", "terraform_version", "values", "checks"}:
        return InvalidInputError(
            f"{source} is a state document, not a plan: `show -json` prints the state when given no plan file.", REMAKE
        )
    if objects:
        return InvalidInputError(f"{source} is JSON, but not a plan: it has no planned values or changes.", REMAKE)
    return InvalidInputError(f"{source} is not plan JSON.", REMAKE)
