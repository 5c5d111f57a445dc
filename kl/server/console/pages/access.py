"""The admin's pages for the audit trail, tokens, trust rules and the binaries in use."""

from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from kl.core.api import access, platform
from kl.core.api.endpoint import Empty, Role
from kl.core.api.grants import Grant, parse_grant
from kl.core.claims import parse_claims
from kl.core.durations import parse_duration
from kl.errors import InvalidInputError, NotFoundError
from kl.server.console.paging import PAGE_ITEMS, page_of
from kl.server.console.visit import PageRoute, Question, Visit


def _day(visit: Visit, name: str, days_later: int = 0) -> datetime | None:
    try:
        text = visit.text(name)
        return datetime.strptime(text, "%Y-%m-%d").replace(tzinfo=UTC) + timedelta(days_later) if text else None
    except (ValueError, OverflowError):
        raise InvalidInputError(f"{visit.text(name)[:40]!r} is not a day.", "Write it like 2026-03-31.") from None


def audit(visit: Visit) -> Response:
    request = access.ListEvents(
        prefix=visit.text("prefix"),
        actor=visit.text("actor") or None,
        action=visit.text("action") or None,
        since=_day(visit, "since"),
        until=_day(visit, "until", days_later=1),
        limit=PAGE_ITEMS,
        cursor=visit.text("cursor") or None,
    )
    return visit.page("admin/audit.html", tab="admin", page=visit.ask(access.AUDIT, request))


def audit_form(visit: Visit) -> Response:
    return visit.page("admin/audit.html", tab="admin")


def _grants(visit: Visit) -> list[Grant]:
    return [parse_grant(text) for text in visit.text("grants").replace(",", " ").split()]


def tokens(visit: Visit, **result: object) -> Response:
    request = access.ListTokens(all=bool(visit.text("all")), limit=PAGE_ITEMS, cursor=visit.text("cursor") or None)
    return visit.page("admin/tokens.html", tab="admin/tokens", page=visit.ask(access.TOKENS, request), **result)


def create_token(visit: Visit) -> Response:
    seconds = parse_duration(visit.text("expires"), "The lifetime") if visit.text("expires") else None
    request = access.CreateToken(visit.text("name"), expires_in_seconds=seconds, grants=_grants(visit))
    created = visit.ask(access.CREATE_TOKEN, request)
    visit.fields = {"page": visit.text("page")}
    return tokens(visit, created=created)


def revoke_question(visit: Visit) -> Response:
    request = access.ListTokens(all=True, id=visit.text("id"))
    if not (found := visit.ask(access.TOKENS, request).items):
        raise NotFoundError("There is no such token among those that you manage.")
    [token] = found
    question = Question(
        title=f"Revoke the token {token.name}?",
        facts={"Id": token.id, "Grants": " ".join(map(str, token.grants)), "Created by": token.created_by},
        consequence="It stops working at once, and so does every sign-in made with it. An apply that is using it can "
        "no longer store what it builds.",
        button="Revoke",
        fields={"id": token.id},
        back=visit.url("admin/tokens"),
    )
    return visit.page("confirm.html", question=question)


def revoke(visit: Visit) -> Response:
    token = visit.ask(access.REVOKE_TOKEN, access.Named(visit.text("id")))
    return visit.done(f"The token {token.name} is revoked.", "admin/tokens")


def end_access_question(visit: Visit) -> Response:
    visit.require(Role.ADMIN, "", "Ending a person's access")
    question = Question(
        title=f"End all access of {visit.text('person')}?",
        facts={"Person": visit.text("person")},
        consequence="Their sign-ins and every token that stands for them stop working at once. They can sign in again "
        "unless you also remove them at your identity provider.",
        button="End all access",
        fields={"person": visit.text("person")},
        back=visit.url("admin/tokens"),
    )
    return visit.page("confirm.html", question=question)


def end_access(visit: Visit) -> Response:
    visit.ask(access.REVOKE_PERSON, access.OfPerson(visit.text("person")))
    return visit.done(f"{visit.text('person')} has no sign-in or token any longer.", "admin/tokens")


def trust_rules(visit: Visit) -> Response:
    page = page_of(
        visit.ask(access.TRUST_RULES, Empty()).rules, visit.number("cursor"), length=lambda rule: len(repr(rule))
    )
    return visit.page("admin/trust_rules.html", tab="admin/trust-rules", page=page)


def add_trust_rule(visit: Visit) -> Response:
    claims, audience = parse_claims(visit.words("claims")), visit.text("audience") or visit.server_url
    request = access.AddRule(visit.text("name"), visit.text("issuer"), audience, claims, grants=_grants(visit))
    visit.ask(access.ADD_RULE, request)
    return visit.done(f"The trust rule {request.name} is added.", "admin/trust-rules")


def remove_trust_rule_question(visit: Visit) -> Response:
    rule = next((rule for rule in visit.ask(access.TRUST_RULES, Empty()).rules if rule.id == visit.text("id")), None)
    if rule is None:
        raise NotFoundError("There is no such trust rule among those that you manage.")
    question = Question(
        title=f"Remove the trust rule {rule.name}?",
        facts={"Issuer": rule.issuer, "Grants": " ".join(map(str, rule.grants))},
        consequence="Its CI jobs can no longer get a token, and the tokens that it gave out are revoked.",
        button="Remove",
        fields={"id": rule.id},
        back=visit.url("admin/trust-rules"),
    )
    return visit.page("confirm.html", question=question)


def remove_trust_rule(visit: Visit) -> Response:
    visit.ask(access.REMOVE_RULE, access.Named(visit.text("id")))
    return visit.done("The trust rule is removed.", "admin/trust-rules")


def binaries(visit: Visit) -> Response:
    versions = visit.ask(platform.IAC_VERSIONS, platform.ListIacVersions()).versions
    return visit.page("admin/binaries.html", tab="admin/binaries", versions=versions)


PAGES = [
    PageRoute("GET", "admin", Role.ADMIN, audit, audit_form),
    PageRoute("GET", "admin/tokens", Role.ADMIN, tokens),
    PageRoute("POST", "admin/tokens", Role.ADMIN, create_token, tokens),
    PageRoute("GET", "admin/tokens/revoke", Role.ADMIN, revoke_question),
    PageRoute("POST", "admin/tokens/revoke", Role.ADMIN, revoke, revoke_question),
    PageRoute("GET", "admin/tokens/end-access", Role.ADMIN, end_access_question),
    PageRoute("POST", "admin/tokens/end-access", Role.ADMIN, end_access, end_access_question),
    PageRoute("GET", "admin/trust-rules", Role.ADMIN, trust_rules),
    PageRoute("POST", "admin/trust-rules", Role.ADMIN, add_trust_rule, trust_rules),
    PageRoute("GET", "admin/trust-rules/remove", Role.ADMIN, remove_trust_rule_question),
    PageRoute("POST", "admin/trust-rules/remove", Role.ADMIN, remove_trust_rule, remove_trust_rule_question),
    PageRoute("GET", "admin/binaries", Role.ADMIN, binaries),
]
