"""`kl login` through a browser, which may be on another machine.

The terminal gets a secret and shows a short code that is derived from it. Someone who has signed in with single sign-on
confirms the code, and the terminal then trades the secret for a personal token. Nothing is stored before the
confirmation, so a stranger cannot fill the database by starting logins.
"""

import base64
import re
import secrets

from kl.core.api.access import NewToken
from kl.core.api.sign_in import LoginStarted
from kl.errors import InvalidInputError
from kl.server.auth import sign_ins, sso
from kl.server.caller import Caller
from kl.server.db.database import Database

_COLLECT_SECONDS = 120
# The last two characters check the first ten, so that a mistyped code is refused and not confirmed in vain.
_BODY_LENGTH, _CHECK_LENGTH = 10, 2


def _letters(db: Database, purpose: bytes, text: str, length: int) -> str:
    return base64.b32encode(db.digest(purpose, text.encode())).decode()[:length]


def _checked(db: Database, body: str) -> str:
    letters = body + _letters(db, b"login check ", body, _CHECK_LENGTH)
    return "-".join(re.findall(".{1,4}", letters))


def _code_of(db: Database, secret: str) -> str:
    return _checked(db, _letters(db, b"login code ", secret, _BODY_LENGTH))


def start(db: Database) -> LoginStarted:
    public_url = sso.required_settings(db).public_url
    secret = secrets.token_urlsafe(32)
    code = _code_of(db, secret)
    return LoginStarted(secret, code, f"{public_url}/ui/login?code={code}")


def confirm(db: Database, caller: Caller, typed: str) -> None:
    letters = re.sub("[^A-Z2-7]", "", typed.upper().replace("0", "O").replace("1", "I"))
    code = _checked(db, letters[:_BODY_LENGTH])
    if code.replace("-", "") != letters:
        raise InvalidInputError("That is not a login code.", "Compare it with what `kl login` shows.")
    with db.writing() as tx:
        sign_ins.store(tx, "login", code, caller.token_id, _COLLECT_SECONDS)


def collect(db: Database, stranger: Caller, secret: str) -> NewToken | None:
    confirmer = sign_ins.redeem(db, "login", _code_of(db, secret), stranger.request_id)
    if confirmer is None or confirmer.person is None:
        return None
    seconds = sso.required_settings(db).token_ttl_seconds
    return sso.give_token(db, stranger, confirmer.person, confirmer.grants, seconds, confirmer)
