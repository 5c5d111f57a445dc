"""Which rules a plan or a write breaks, and how to say so."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from kl.core import quota_text
from kl.core.api.quota import QuotaReply
from kl.core.api.rules import BrokenRule, Removal, Rule
from kl.core.names import covers
from kl.core.patterns import patterns_for_address
from kl.core.text import one_line, plural
from kl.errors import RuleError, UsageError

DESTROYING = ("destroy", "replace", "remove")
_LISTED = 100
_NAMED = 10


def broken_rules(
    rules: Sequence[Rule], removals: Sequence[Removal], *, destroyed_before: int = 0, unlisted: int = 0
) -> list[BrokenRule]:
    """`destroyed_before` is what the same apply has destroyed in earlier writes.

    `unlisted` counts the removals that were too many to send. Nothing is known of them, so they break every rule.
    """
    destroyed = [removal for removal in removals if removal.action in DESTROYING]
    protected = _protected_removals([rule for rule in rules if rule.kind == "protect"], removals)
    broken = []
    for rule in rules:
        if rule.kind == "max_destroy" and (destroyed or unlisted):
            count = destroyed_before + len(destroyed) + unlisted
            if count > (rule.limit or 0):
                broken.append(BrokenRule(rule, count, destroyed[:_LISTED]))
        elif rule.kind == "protect" and ((found := protected.get((rule.path, rule.pattern), [])) or unlisted):
            broken.append(BrokenRule(rule, len(found) + unlisted, found[:_LISTED]))
    return broken


def _protected_removals(rules: list[Rule], removals: Sequence[Removal]) -> dict[tuple[str, str | None], list[Removal]]:
    """By the path and pattern of the rule that each breaks."""
    paths_of = defaultdict(list)
    for rule in rules:
        paths_of[rule.pattern or ""].append(rule.path)
    patterns = tuple(paths_of)

    def protecting(address: str) -> set[tuple[str, str]]:
        return {(path, pattern) for pattern in patterns_for_address(patterns, address) for path in paths_of[pattern]}

    found = defaultdict[tuple[str, str | None], list[Removal]](list)
    for removal in removals:
        before = protecting(removal.address)
        after = protecting(removal.moved_to) if removal.moved_to else set()
        if removal.to_state:
            after = {(path, pattern) for path, pattern in after if covers(path, removal.to_state)}
        if removal.action == "move":
            # Otherwise one plan could rename the object, and the next destroy it. The rule at the new address must be
            # set at least as high, or a lower admin could add one for the move and then remove it.
            breaks = {(path, pattern) for path, pattern in before if not any(covers(high, path) for high, _ in after)}
        else:
            breaks = before | after
        for key in breaks:
            found[key].append(removal)
    return found


def override_reason(text: str | None) -> str | None:
    """The value of --override-rules."""
    if text is not None and (not text.strip() or text.startswith("-")):
        raise UsageError("--override-rules needs a reason.", "It goes into the audit trail. Put it in quotes.")
    return text and one_line(text, 1000)


def as_flag(rule: Rule) -> str:
    """The rule as `kl rule set` takes it."""
    if rule.kind == "protect":
        return f"--protect {rule.pattern}"
    return f"--max-destroy {rule.limit}" if rule.kind == "max_destroy" else "--require-approval"


def in_words(rule: Rule) -> str:
    if rule.kind == "protect":
        return f"Protect {rule.pattern}"
    if rule.kind == "max_destroy":
        return f"Destroy or replace at most {plural(rule.limit or 0, 'object')} in one plan"
    return "Every plan needs someone else's approval"


def describe(broken: BrokenRule, name: Callable[[Rule], str] = as_flag) -> str:
    """One line of plain text, which holds users' names: escape it for any markup."""
    rule = broken.rule
    named = [_describe_removal(removal) for removal in broken.removals[:_NAMED]]
    if more := broken.count - len(named):
        named.append(f"{more:,} more" if named else f"{more:,} that are too many to check")
    listed = ", ".join(named)
    if rule.kind == "max_destroy":
        listed = f"{plural(broken.count, 'object')} destroyed or replaced: {listed}"
    return f"{one_line(name(rule), 600)}, set on {rule.path} by {one_line(rule.set_by)}: {listed}"


def _describe_removal(removal: Removal) -> str:
    action = f"move to {one_line(removal.moved_to or '')}" if removal.action == "move" else removal.action
    place = f" in {one_line(removal.to_state, 255)}" if removal.to_state else ""
    return f"{one_line(removal.address)} ({action}{place})"


def refusal(
    state_name: str, broken: Sequence[BrokenRule], *, what: str = "plan", tried_override: bool = False
) -> RuleError:
    standing = [each for each in broken if not each.overridden]
    highest = min((each.rule.path for each in standing), key=len)
    lines = "".join(f"\n  {describe(each)}" for each in standing)
    if tried_override:
        hint = f"--override-rules needs the admin role on {highest}, and this token does not have it."
    else:
        hint = f"Nothing was changed. If this is meant, an admin of {highest} can add --override-rules REASON."
    return RuleError(
        f"This {what} breaks {plural(len(standing), 'rule')} on {one_line(state_name, 255)}:{lines}",
        hint,
        {"broken_rules": msgspec.to_builtins(standing)},
    )


def require_admitted(reply: QuotaReply, *, tried_override: bool) -> None:
    """Quota comes first, so that exit 3 means what it did before any rule was set."""
    if reply.status == "hard_exceeded":
        raise quota_text.refusal(reply)
    if reply.standing_rules():
        raise refusal(reply.state_name, reply.broken_rules, tried_override=tried_override)
