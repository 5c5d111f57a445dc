"""The OpenID Connect code flow with PKCE, against the company's provider."""

import base64
import hashlib
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jwt
import msgspec

from kl.core.text import one_line
from kl.errors import ForbiddenError, UnavailableError
from kl.server.auth.fetching import FetchError, fetch
from kl.server.auth.issuers import LEEWAY_SECONDS, SIGNING_ALGORITHMS, KeySet, signing_keys
from kl.server.auth.sso import SsoSettings, is_unverified

log = logging.getLogger(__name__)


class Attempt(NamedTuple):
    """The secrets of one sign-in. The browser keeps them in a cookie while it is at the provider."""

    state: str
    nonce: str
    verifier: str

    @classmethod
    def new(cls) -> "Attempt":
        return cls(secrets.token_urlsafe(32), secrets.token_urlsafe(32), secrets.token_urlsafe(32))


class _Discovery(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)
    claims_supported: tuple[str, ...] | None = None


class _Tokens(msgspec.Struct):
    id_token: str
    access_token: str = ""


@contextmanager
def _step(name: str, hint: str = "Try again, or ask an admin to check `kl sso show`.") -> Iterator[None]:
    try:
        yield
    except FetchError as error:
        log.error("Single sign-on failed at the provider's %s: %s", name, error)
        raise UnavailableError(f"The provider's {name} cannot be used: {error}.", hint) from None


def _discover(sso: SsoSettings) -> _Discovery:
    with _step("discovery document"):
        found = fetch(f"{sso.issuer}/.well-known/openid-configuration", _Discovery)
    if found.issuer.rstrip("/") != sso.issuer:
        raise UnavailableError(
            f"The provider calls itself {one_line(found.issuer)}, not {sso.issuer}.",
            "Ask an admin to give that address to `kl sso set --issuer`.",
        )
    return found


def authorization_url(sso: SsoSettings, attempt: Attempt) -> str:
    challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest()).decode().rstrip("=")
    query = {
        "response_type": "code",
        "client_id": sso.client_id,
        "redirect_uri": sso.redirect_uri,
        "scope": sso.scopes,
        "state": attempt.state,
        "nonce": attempt.nonce,
        "code_challenge": challenge,
        "code_challenge_method": "S256",
    }
    endpoint = _discover(sso).authorization_endpoint
    return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"


def verified_claims(sso: SsoSettings, attempt: Attempt, code: str) -> dict[str, Any]:
    provider = _discover(sso)
    tokens = _exchange(sso, provider, attempt, code)
    claims = _verify(sso, provider, attempt, tokens.id_token)
    more = _user_information(sso, provider, tokens.access_token, claims)
    if more.get("sub") != claims["sub"]:
        return claims
    return more | claims | ({"email_verified": False} if is_unverified(more) else {})


def _user_information(
    sso: SsoSettings, provider: _Discovery, access_token: str, claims: dict[str, Any]
) -> dict[str, Any]:
    """Some providers keep the ID token small, and tell the rest only when asked."""
    needed = {sso.name_claim}
    if sso.groups.keys() != {"*"}:
        needed.add(sso.groups_claim)
    if sso.name_claim == "email" and "email_verified" in (provider.claims_supported or ["email_verified"]):
        needed.add("email_verified")
    if not provider.userinfo_endpoint or needed <= claims.keys():
        return {}
    with _step("user information"):
        try:
            return fetch(provider.userinfo_endpoint, dict[str, Any], {"Authorization": f"Bearer {access_token}"})
        except FetchError as error:
            # AD FS refuses an access token that was not issued for this endpoint, where it has only `sub` to tell.
            if error.status not in (401, 403):
                raise
            log.info("The provider keeps its user information back, so only the ID token counts: %s", error)
            return {}


def _exchange(sso: SsoSettings, provider: _Discovery, attempt: Attempt, code: str) -> _Tokens:
    form = {
        "grant_type": "authorization_code",
        "redirect_uri": sso.redirect_uri,
        "code": code,
        "code_verifier": attempt.verifier,
    }
    headers = {}
    if not sso.client_secret:
        form["client_id"] = sso.client_id
    elif "client_secret_basic" in provider.token_endpoint_auth_methods_supported:
        # RFC 6749, section 2.3.1, has both parts percent-encoded first.
        credentials = ":".join(quote(part, safe="") for part in (sso.client_id, sso.client_secret))
        headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    else:
        form |= {"client_id": sso.client_id, "client_secret": sso.client_secret}
    hint = "Sign in again. If this repeats, ask an admin to check the client's id, secret and redirect URI."
    with _step("token endpoint", hint):
        return fetch(provider.token_endpoint, _Tokens, headers, form)


def _verify(sso: SsoSettings, provider: _Discovery, attempt: Attempt, id_token: str) -> dict[str, Any]:
    """The checks of OpenID Connect Core, section 3.1.3.7."""
    with _step("key set"):
        keys = signing_keys(fetch(provider.jwks_uri, KeySet))
    try:
        key_id = jwt.get_unverified_header(id_token).get("kid")
        key = next((key for key in keys if key_id in (None, key.key_id)), None)
        if key is None:
            raise _invalid("UnknownKey")
        claims = jwt.decode(
            id_token,
            key,
            SIGNING_ALGORITHMS,
            options={"require": ["sub", "exp", "iat", "nonce"]},
            audience=sso.client_id,
            issuer=provider.issuer,
            leeway=LEEWAY_SECONDS,
        )
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
        raise _invalid(type(error).__name__) from None
    if claims["nonce"] != attempt.nonce:
        raise _invalid("WrongNonce")
    only_ours = claims["aud"] in (sso.client_id, [sso.client_id])
    if claims.get("azp", sso.client_id if only_ours else None) != sso.client_id:
        raise _invalid("WrongAuthorizedParty")
    return claims


def _invalid(cause: str) -> ForbiddenError:
    log.warning("The provider's ID token failed verification: %s", cause)
    return ForbiddenError(f"The provider's ID token is not valid ({cause}).", "Sign in again.")
