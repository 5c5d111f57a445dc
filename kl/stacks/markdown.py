"""A run of several stacks as Markdown for a pull request."""

from collections import Counter
from collections.abc import Sequence

from kl.core import plan_text
from kl.core.text import plural
from kl.plan import markdown as one
from kl.plan.markdown import code
from kl.run.summaries import notes_on
from kl.stacks.model import Result, SetResult

_STATUSES = ("refused", "failed", "skipped", "applied", "planned", "waiting", "unchanged")
# With less room than this, a stack's section would hold little but its heading.
_LEAST_BYTES = 2_000
_OMISSION_BYTES = 100


def markdown(result: SetResult, *, failure: str = "", max_bytes: int = one.MAX_BYTES) -> str:
    """Stacks that can lose data come first, and get their room first. No line starts with a user's text."""
    results = sorted((each for each in result.results if each.status != "unchanged"), key=_danger)
    unchanged = [each.stack.label for each in result.results if each.status == "unchanged"]
    review = result.review
    top = [
        f"### Plan for {plural(len(result.results), 'stack')}" if result.results else "### Plan",
        failure or (one.failure_note(result.error) if result.error else ""),
        _headline(result),
        _quota(result),
        one.approval_note("These plans need", review.id, result.review_page) if review and _is_awaited(result) else "",
        f"No changes in {plan_text.listed(unchanged, code)}." if unchanged and results else "",
    ]
    head = "\n\n".join(filter(None, top)) + "\n"
    head += _table(results, (max_bytes - _size(head)) // 3)
    return head + _sections([each for each in results if each.error or _has_plan(each)], max_bytes - _size(head))


def _has_plan(result: Result) -> bool:
    return result.outcome is not None and result.outcome.has_changes


def _losses(result: Result) -> int:
    changes = result.outcome.summary.changes if result.outcome else []
    return sum(change.action in plan_text.DANGEROUS for change in changes)


def _danger(result: Result) -> tuple[int, int]:
    return -_losses(result), _STATUSES.index(result.status)


def _headline(result: SetResult) -> str:
    if not result.results:
        return ""
    statuses = Counter[str](each.status for each in result.results)
    if statuses.keys() == {"unchanged"}:
        return "**No changes.**"
    actions = Counter[str]()
    for each in result.results:
        actions.update(each.outcome.summary.counts if each.outcome else {})
    stacks = ", ".join(f"{statuses[status]:,} {status}" for status in _STATUSES if statuses[status])
    return f"**{stacks}.**" + (f" In all: {words}." if (words := ", ".join(plan_text.counted(actions))) else "")


def _quota(result: SetResult) -> str:
    """Each plan is judged with those before it added, and `result.quota` is the gravest of those verdicts."""
    if result.quota is None:
        return ""
    if result.quota.settled().status == "ok":
        return "Quota OK for the sum of these plans."
    return f"Adding up the plans as far as {code(result.quota.state_name)}:\n\n{one.quota_verdict(result.quota)}"


def _is_awaited(result: SetResult) -> bool:
    review = result.review
    is_open = any(each.status == "planned" for each in result.results)
    return is_open and review is not None and review.is_waiting


def _table(results: Sequence[Result], space: int) -> str:
    text = "\n| Stack | Status | Plan |\n|---|---|---|\n" if results else ""
    space -= _size(text) + _OMISSION_BYTES
    for number, each in enumerate(results):
        status = f"**{each.status}**" if each.has_failed else each.status
        headline = each.outcome.summary.headline if each.outcome else ""
        plan = f"**{headline}**" if _losses(each) else headline
        cells = [code(each.stack.label), status, " ".join(filter(None, [plan, each.reason and code(each.reason)]))]
        row = f"| {' | '.join(cell.replace('|', '¦') for cell in cells)} |\n"
        if (space := space - _size(row)) < 0:
            return f"{text}\n_{plural(len(results) - number, 'more stack')} not shown; see the job's log._\n"
        text += row
    return text


def _sections(results: Sequence[Result], space: int) -> str:
    """Stacks that can lose data may take most of the room. The others get whatever those leave."""
    space -= _OMISSION_BYTES
    dangerous, others = [each for each in results if _losses(each)], [each for each in results if not _losses(each)]
    texts = _shared(dangerous, space - min(space // 5, len(others) * _LEAST_BYTES))
    texts |= _shared(others, space - sum(map(_size, texts.values())))
    left_out = len(results) - len(texts)
    omission = f"\n_The details of {plural(left_out, 'stack')} are not shown; see the job's log._\n" if left_out else ""
    return "".join(texts.get(each, "") for each in results) + omission


def _shared(results: Sequence[Result], space: int) -> dict[Result, str]:
    """Sections for as many as fit, from the first. What a short one leaves of its share goes to the longer ones."""
    whole, room = dict[Result, str](), space
    for each in results:
        text = _section(each, space)
        if (room := room - min(_LEAST_BYTES, _size(text))) < 0 and whole:
            break
        whole[each] = text
    texts = {}
    for number, each in enumerate(sorted(whole, key=lambda each: _size(whole[each]))):
        share = space // (len(whole) - number)
        text = whole[each] if _size(whole[each]) <= share else _section(each, share)
        if _size(text) <= space:
            texts[each] = text
            space -= _size(text)
    return texts


def _section(result: Result, space: int) -> str:
    failure = one.failure_note(result.error) if result.error else ""
    outcome, name = result.outcome, result.stack.state_name or result.stack.label
    if outcome is None:
        return f"\n### Plan for {code(name)}\n\n{failure}\n"
    notes = notes_on(outcome)
    return "\n" + one.markdown(
        outcome.summary, name, notes=notes, failure=failure, with_quota=False, max_bytes=space - 1
    )


def _size(text: str) -> int:
    return len(text.encode())
