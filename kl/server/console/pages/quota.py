"""Usage, limits and rules, one level at a time."""

from starlette.responses import Response

from kl.core.api import quota, rules
from kl.core.api.coverage import COVERAGE, Coverage, Guard, Guards
from kl.core.api.endpoint import Empty, Role
from kl.core.api.inspect import Page
from kl.core.names import DEFAULT, covers, level_of, parse_prefix
from kl.core.rules import in_words
from kl.errors import InvalidInputError
from kl.server.console.drawing.chart import step_chart
from kl.server.console.paging import PAGE_ITEMS
from kl.server.console.visit import PageRoute, Question, Visit
from kl.server.services.views import quota_usage

_CHART_DAYS = 30
_MOST_ROWS = 100


def _coverage(visit: Visit, *guards: Guard) -> list[Coverage]:
    return visit.ask(COVERAGE, Guards(list(guards))).items


def _full_name(visit: Visit, path: str, guarded: list[str]) -> str | None:
    """`prod/app` is short for default/prod/app, as in every command, unless it is a level in use."""
    if level_of(path) == "state" or any(covers(path, each) for each in guarded):
        return None
    names = [path, f"{DEFAULT}/{path}", *([] if "/" in path else [f"{DEFAULT}/{DEFAULT}/{path}"])]
    found = next((each.guard.path for each in _coverage(visit, *map(Guard, names)) if each.states), path)
    return None if found == path else found


def tenants(visit: Visit) -> Response:
    found = quota_usage.level(visit.db, visit.caller, "", visit.text("cursor"), PAGE_ITEMS + 1)
    near = quota_usage.near_limits(visit.db, visit.caller)
    return visit.page("quota/tenants.html", near=near[:PAGE_ITEMS], children=_children(found))


def _children(found: quota_usage.Level) -> Page[quota_usage.Usage]:
    shown = found.children[:PAGE_ITEMS]
    return Page(shown, shown[-1].path if len(found.children) > PAGE_ITEMS else None)


def level(visit: Visit) -> Response:
    if not (path := parse_prefix(visit.text("path"))):
        return tenants(visit)
    stored, every_rule = visit.ask(quota.LIMITS, Empty()), visit.ask(rules.RULES, Empty()).rules
    every_limit = stored.limits + stored.type_limits
    if full_name := _full_name(visit, path, [each.path for each in every_limit] + [each.path for each in every_rule]):
        return visit.done(f"{path} is short for {full_name}.", "quota", "info", path=full_name)
    if not quota_usage.is_visible(visit.caller, path):
        visit.require(Role.READ, path)
    found = quota_usage.level(visit.db, visit.caller, path, visit.text("cursor"), PAGE_ITEMS + 1)
    total, chart = found.usages[0], None
    if visit.may(Role.READ, path):
        days = quota_usage.daily_totals(visit.db, visit.caller, path, total.current, _CHART_DAYS)
        chart = step_chart(days, total.soft, total.hard)
    above = quota_usage.levels_above(path)
    limits = [limit for limit in every_limit if limit.path == path][:_MOST_ROWS]
    in_force = [rule for rule in every_rule if rule.path in (*above, path)][:_MOST_ROWS]
    guards = [Guard(each.path, type=each.type) for each in limits] + [
        Guard(each.path, each.pattern) for each in in_force
    ]
    own, *covered = _coverage(visit, Guard(path), *guards)
    return visit.page(
        "quota/level.html",
        level=level_of(path),
        above=above,
        usages=sorted(found.usages, key=lambda usage: (usage.type is not None, -usage.share))[:_MOST_ROWS],
        chart=chart,
        types=found.types[:10],
        reservations=found.reservations[:PAGE_ITEMS],
        limits=list(zip(limits, covered, strict=False)),
        rules=list(zip(in_force, covered[len(limits) :], strict=True)),
        path=path,
        coverage=own,
        limits_above=found.above[:_MOST_ROWS],
        children=_children(found),
    )


def _saved(visit: Visit, what: str, guard: Guard) -> Response:
    """The banner repeats what was stored, and says if that binds nothing."""
    [covered] = _coverage(visit, guard)
    if covered.warning:
        return visit.done(f"Saved: {what}. {covered.warning}", "quota", "warn", path=guard.path)
    return visit.done(f"Saved: {what}. It covers {covered.summary}.", "quota", path=guard.path)


def set_limit(visit: Visit) -> Response:
    soft, hard = visit.number("soft", "Soft limit"), visit.number("hard", "Hard limit")
    if soft is None and hard is None:
        raise InvalidInputError("No limit is given.", "Give a soft limit, a hard limit, or both.")
    each_state = bool(visit.text("each_state"))
    request = quota.SetLimit(visit.text("path"), each_state, soft, hard, type=visit.text("type") or None)
    limit = visit.ask(quota.SET_LIMIT, request)
    figures = [f"{kind} limit {n:,}" for kind, n in (("soft", limit.soft), ("hard", limit.hard)) if n is not None]
    what = f"{' and '.join(figures)} on {limit.type or 'all resources'}{' of each state' if limit.each_state else ''}"
    return _saved(visit, what, Guard(limit.path, type=limit.type))


def unset_limit_question(visit: Visit) -> Response:
    question = Question(
        title="Remove this limit?",
        facts={
            "Set on": ("each state of " if visit.text("each_state") else "") + visit.text("path"),
            "Counts": visit.text("type") or "all resources",
        },
        consequence="Plans can then grow past it. Limits at other levels still hold, and so does a ceiling.",
        button="Remove",
        fields={name: visit.text(name) for name in ("path", "type", "each_state")},
        back=visit.url("quota", path=visit.text("path")),
    )
    return visit.page("confirm.html", question=question)


def unset_limit(visit: Visit) -> Response:
    path, each_state, pattern = visit.text("path"), bool(visit.text("each_state")), visit.text("type") or None
    # One figure at a time, which leaves a ban on encrypted states in place.
    visit.ask(quota.UNSET_LIMIT, quota.UnsetLimit(path, each_state, "soft", type=pattern))
    visit.ask(quota.UNSET_LIMIT, quota.UnsetLimit(path, each_state, "hard", type=pattern))
    return visit.done("The limit is removed.", "quota", path=path)


def set_rules(visit: Visit) -> Response:
    pattern = visit.text("protect") or None
    request = rules.SetRules(
        path=visit.text("path"),
        max_destroy=visit.number("max_destroy", "Most destroys in one plan"),
        protect=[pattern] if pattern else [],
        require_approval=bool(visit.text("require_approval")),
    )
    if request == rules.SetRules(request.path):
        raise InvalidInputError("No rule is given.", "Fill in at least one of the three.")
    stored = visit.ask(rules.SET_RULES, request).rules
    given = (rule for rule in stored if visit.text(rule.kind) and rule.pattern in (None, pattern))
    return _saved(visit, "; ".join(map(in_words, given)), Guard(request.path, pattern))


def unset_rule_question(visit: Visit) -> Response:
    question = Question(
        title="Remove this rule?",
        facts={
            "Set on": visit.text("path"),
            "Rule": visit.text("kind").replace("_", " "),
            "Pattern": visit.text("pattern"),
        },
        consequence="Plans that it would refuse can then be applied.",
        button="Remove",
        fields={name: visit.text(name) for name in ("path", "kind", "pattern")},
        back=visit.url("quota", path=visit.text("path")),
    )
    return visit.page("confirm.html", question=question)


def unset_rule(visit: Visit) -> Response:
    kind = visit.text("kind")
    request = rules.UnsetRules(
        path=visit.text("path"),
        max_destroy=kind == "max_destroy",
        protect=[visit.text("pattern")] if kind == "protect" else [],
        require_approval=kind == "require_approval",
    )
    visit.ask(rules.UNSET_RULES, request)
    return visit.done("The rule is removed.", "quota", path=request.path)


PAGES = [
    PageRoute("GET", "quota", Role.READ, level, tenants),
    PageRoute("POST", "quota/limit", Role.ADMIN, set_limit, level),
    PageRoute("GET", "quota/remove-limit", Role.ADMIN, unset_limit_question),
    PageRoute("POST", "quota/remove-limit", Role.ADMIN, unset_limit, unset_limit_question),
    PageRoute("POST", "quota/rule", Role.ADMIN, set_rules, level),
    PageRoute("GET", "quota/remove-rule", Role.ADMIN, unset_rule_question),
    PageRoute("POST", "quota/remove-rule", Role.ADMIN, unset_rule, unset_rule_question),
]
