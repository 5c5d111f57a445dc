"""A quota reply in words, for terminals, summaries and errors."""

import msgspec

from kl.core.api.quota import Dimension, QuotaReply
from kl.core.text import one_line
from kl.errors import QuotaExceededError

UNVERIFIED = "Unverified: an encrypted state cannot be counted, so its last admitted projection stands in."


def _overage(name: str, level: Dimension) -> str:
    kind, limit = ("hard", level.hard_limit) if level.hard_exceeded else ("soft", level.soft_limit)
    reserved = f", {level.reserved:,} reserved" if level.reserved else ""
    figures = f"{level.projected:,} ({level.current:,} now{reserved}, {level.planned_delta:+,} planned)"
    if limit is None:
        return f"the {name} comes to {figures}, over its {kind} limit"
    return f"the {name} comes to {figures}, {level.projected - limit:,} over its {kind} limit of {limit:,}"


def verdict(reply: QuotaReply) -> str:
    """One sentence. It holds no text from the reply, so it is safe in any markup."""
    status = reply.settled().status
    if status == "ok":
        state = reply.state
        after = state.current + state.planned_delta
        return f"Quota OK: the state goes from {state.current:,} to {after:,} ({state.planned_delta:+,})."
    hard = status == "hard_exceeded"
    over = [_overage(name, d) for name, d in reply.levels() if (d.hard_exceeded if hard else d.soft_exceeded)]
    return f"{'Hard' if hard else 'Soft'} quota exceeded{': ' if over else ''}{'; '.join(over)}."


def refusal(reply: QuotaReply) -> QuotaExceededError:
    hint = "Make the plan smaller, or ask an admin to raise the limit with `kl quota set`."
    if any(level.hard_exceeded and level.reserved for _, level in reply.levels()):
        hint += " `kl quota remaining` shows who holds the reserved room."
    message = verdict(reply).replace("exceeded", f"exceeded for {one_line(reply.state_name, 255)}", 1)
    return QuotaExceededError(message, hint, {"quota": msgspec.to_builtins(reply)})
