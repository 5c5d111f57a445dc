"""Signing in and out, and confirming the code of `kl login`."""

import hmac
from functools import partial
from urllib.parse import quote, unquote

from anyio import from_thread
from starlette.responses import Response

from kl.core.api.endpoint import Role
from kl.core.text import one_line
from kl.errors import ForbiddenError, UnauthenticatedError
from kl.server.auth import browser_login, sign_ins, sso, tokens
from kl.server.auth.rate_limit import SIGN_IN_LIMIT
from kl.server.console.visit import PageRoute, Visit, redirect

SIGN_IN_COOKIE = "kl_sign_in"
# Protects the sign-in form itself, which comes before any sign-in.
CSRF_COOKIE = "kl_csrf"
_SSO_COOKIE = "kl_sso"
_SSO_SECONDS = 600


def _this_page(visit: Visit) -> str:
    query = visit.request.scope["query_string"].decode("latin-1")
    return quote(visit.path) + (f"?{query}" if query else "")


def to_sign_in(visit: Visit) -> Response:
    """After signing in, the user returns to this page. Not so for a POST, whose path may have no page to show."""
    return redirect(visit.url("sign-in", next=None if visit.request.method == "POST" else _this_page(visit)))


def _signed_in(visit: Visit, secret: str, destination: str) -> Response:
    # Appended to the console's own root, the destination cannot name another site.
    response = redirect(visit.url("") + quote(destination.lstrip("/"), safe="/?&=%+"))
    visit.set_cookie(response, SIGN_IN_COOKIE, secret, sign_ins.LIFETIME_SECONDS)
    return response


def form(visit: Visit) -> Response:
    response = visit.page("sign_in/form.html", has_sso=sso.settings(visit.db) is not None)
    if visit.sign_in is None:
        visit.set_cookie(response, CSRF_COOKIE, visit.csrf_secret, sign_ins.LIFETIME_SECONDS)
    return response


def with_token(visit: Visit) -> Response:
    pasted, client = visit.text("token"), visit.request.client
    authenticate = partial(tokens.authenticate, visit.db, pasted, visit.caller.request_id)
    caller = from_thread.run(SIGN_IN_LIMIT.check, client.host if client else "", pasted, authenticate)
    return _signed_in(visit, sign_ins.begin(visit.db, caller, "token"), visit.text("next"))


def with_link(visit: Visit) -> Response:
    if visit.request.method == "HEAD":  # A link checker must not use the link up.
        return Response()
    caller = sign_ins.redeem(visit.db, "link", visit.text("code"), visit.caller.request_id)
    if caller is None:
        raise UnauthenticatedError("This link has been used or has expired.", "`kl ui` makes a new one.")
    return _signed_in(visit, sign_ins.begin(visit.db, caller, "token"), visit.text("next"))


def start_sso(visit: Visit) -> Response:
    from kl.server.auth import sso_provider

    attempt = sso_provider.Attempt.new()
    response = redirect(sso_provider.authorization_url(sso.required_settings(visit.db), attempt))
    visit.set_cookie(response, _SSO_COOKIE, ".".join([*attempt, quote(visit.text("next"), safe="")]), _SSO_SECONDS)
    return response


def finish_sso(visit: Visit) -> Response:
    from kl.server.auth import sso_provider

    settings = sso.required_settings(visit.db)
    *secrets, destination = visit.request.cookies.get(_SSO_COOKIE, "").split(".", 3)
    if len(secrets) != 3 or not hmac.compare_digest(secrets[0].encode(), visit.text("state").encode()):
        raise UnauthenticatedError(
            "This sign-in was not started in this browser, or took too long.",
            f"Start again at {settings.public_url}/ui/.",
        )
    if not visit.text("code"):
        reason = one_line(": ".join(filter(None, map(visit.text, ("error", "error_description")))))
        raise ForbiddenError(f"The provider did not sign you in: {reason}", "Try again, or use a token.")
    claims = sso_provider.verified_claims(settings, sso_provider.Attempt(*secrets), visit.text("code"))
    person, grants = sso.identify(settings, claims)
    token = sso.give_token(visit.db, visit.caller, person, grants, sign_ins.LIFETIME_SECONDS)
    visit.caller = tokens.authenticate_by_id(visit.db, token.id, visit.caller.request_id)
    response = _signed_in(visit, sign_ins.begin(visit.db, visit.caller, "sso"), unquote(destination))
    visit.set_cookie(response, _SSO_COOKIE, "", 0)
    return response


def sign_out(visit: Visit) -> Response:
    assert visit.sign_in
    sign_ins.end(visit.db, visit.sign_in)
    response = redirect(visit.url("sign-in"))
    visit.set_cookie(response, SIGN_IN_COOKIE, "", 0)
    return response


def login_question(visit: Visit) -> Response:
    if not (visit.sign_in and visit.sign_in.by_sso):
        return redirect(visit.url("sso", next=_this_page(visit)))
    return login_form(visit)


def confirm_login(visit: Visit) -> Response:
    # Otherwise someone could sign in with a personal token and confirm a login for the next one, again and again. They
    # would keep access after the company had closed their account.
    if not (visit.sign_in and visit.sign_in.by_sso):
        raise ForbiddenError("Only a sign-in through single sign-on can log in kl.", "Sign out, and sign in that way.")
    browser_login.confirm(visit.db, visit.caller, visit.text("code"))
    return visit.page("sign_in/login.html", confirmed=True)


def login_form(visit: Visit) -> Response:
    return visit.page("sign_in/login.html")


PAGES = [
    PageRoute("GET", "sign-in", None, form),
    PageRoute("POST", "sign-in", None, with_token, form),
    PageRoute("GET", "enter", None, with_link),
    PageRoute("GET", "sso", None, start_sso),
    PageRoute("GET", "sso-callback", None, finish_sso),
    PageRoute("POST", "sign-out", Role.OUTPUTS, sign_out),
    PageRoute("GET", "login", None, login_question),
    PageRoute("POST", "login", Role.OUTPUTS, confirm_login, login_form),
]
