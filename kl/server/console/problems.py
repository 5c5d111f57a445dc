"""The API's errors in the console's words. Their own next steps name commands and flags, which a page does not have."""

import msgspec

from kl.core import rules
from kl.core.api.rules import BrokenRule
from kl.errors import (
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    KlError,
    LockedError,
    QuotaExceededError,
    UnavailableError,
    UsageError,
)

_NEXT_STEPS: dict[type[KlError], str] = {
    ConflictError: "Look at it as it is now, and try again.",
    ForbiddenError: "Ask an admin.",
    LockedError: "Wait for the holder, or end the hold under Locks and recovery.",
    QuotaExceededError: "An admin can raise the limit under Quota and rules.",
}


def reworded(error: KlError) -> KlError:
    """An error about input keeps its hint, which says how to write the value."""
    if isinstance(error, InvalidInputError | UsageError | UnavailableError):
        return error
    message, hint = error.message, _NEXT_STEPS.get(type(error), "")
    if broken := error.details.get("broken_rules"):
        described = (rules.describe(each, rules.in_words) for each in msgspec.convert(broken, list[BrokenRule]))
        message = " ".join(f"A rule forbids this. {line}." for line in described)
        hint = "If it is meant, an admin of that level can override the rule with `kl`."
    elif suggestion := error.details.get("suggestion"):
        hint = f"Did you mean {suggestion}?"
    elif needs := error.details.get("needs"):
        hint = f"Ask an admin for the grant `{needs}`."
    return type(error)(message, hint)


def require_valid(request: msgspec.Struct) -> None:
    """Name the field at fault. The route would name its place in a JSON document."""
    for field in msgspec.structs.fields(request):
        try:
            msgspec.convert(msgspec.to_builtins(getattr(request, field.name)), field.type)
        except msgspec.ValidationError:
            name = field.name.replace("_", " ")
            raise InvalidInputError(
                f"The value for “{name}” is empty, too long or not allowed.", "Correct it."
            ) from None
