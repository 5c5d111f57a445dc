"""Turning a CI job's identity token into one of ours."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import jwt

from kl.core.api.access import Exchange, NewToken
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import ForbiddenError
from kl.server.auth import trust_rules
from kl.server.auth.issuers import LEEWAY_SECONDS, SIGNING_ALGORITHMS, Issuer
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model import trust

log = logging.getLogger(__name__)
_issuers: dict[str, Issuer] = {}


def exchange(db: Database, caller: Caller, request: Exchange) -> NewToken:
    state_name = None if request.state_name is None else str(StateName.parse(request.state_name))
    key_id, claims = _unverified(request.id_token)
    rules = trust_rules.matching(db, claims)
    # No matching rule and a bad signature get the same answer, so that a made-up token cannot find out which rules
    # exist.
    if not (rules and _is_signed(request.id_token, rules[0].issuer, key_id)):
        facts = ", ".join(
            f"{name} {one_line(' '.join(trust.texts(claims.get(name))))}" for name in ("iss", "aud", "sub")
        )
        raise ForbiddenError(
            f"No trust rule accepts this identity token ({facts}).",
            "Compare its audience and claims with `kl oidc list`.",
        )
    return trust_rules.give_token(db, caller, trust.choose(rules, state_name), claims)


def _unverified(id_token: str) -> tuple[str | None, Mapping[str, Any]]:
    try:
        parts = jwt.decode_complete(id_token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise ForbiddenError("The identity token is not a JWT.", "Check what KL_OIDC_TOKEN holds.") from None
    expiry = parts["payload"].get("exp")
    if isinstance(expiry, int | float) and expiry < time.time() - LEEWAY_SECONDS:
        raise ForbiddenError("The identity token has expired.", "On GitLab it lasts for the job's `timeout`: set one.")
    return parts["header"].get("kid"), parts["payload"]


def _is_signed(id_token: str, issuer: str, key_id: str | None) -> bool:
    """The rules have matched the issuer and the audience. This checks the signature and the times."""
    cause = "UnknownKey"
    for key in _issuers.setdefault(issuer, Issuer(issuer)).keys(key_id):
        try:
            options: Any = {"require": ["exp", "sub"], "verify_aud": False}
            jwt.decode(id_token, key, SIGNING_ALGORITHMS, options=options, leeway=LEEWAY_SECONDS)
            return True
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            cause = type(error).__name__
    log.warning("An identity token that matches a rule for %s failed verification: %s", issuer, cause)
    return False
