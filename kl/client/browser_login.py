"""Getting a personal token by confirming a code in a browser."""

import time
from contextlib import suppress

from kl.client.api import Api
from kl.core.api import sign_in
from kl.core.api.endpoint import Empty
from kl.core.api.sign_in import LoginStarted
from kl.errors import UnauthenticatedError, UnavailableError

_PAUSE_SECONDS = 1.0
_WAIT_SECONDS = 600


def start(api: Api) -> LoginStarted:
    return api.call(sign_in.START_LOGIN, Empty())


def wait_for_token(api: Api, login: LoginStarted) -> str:
    for _ in range(int(_WAIT_SECONDS / _PAUSE_SECONDS)):
        with suppress(UnavailableError):
            if token := api.call(sign_in.COLLECT_LOGIN, sign_in.CollectLogin(login.secret)).token:
                return token.token
        time.sleep(_PAUSE_SECONDS)
    raise UnauthenticatedError("The code was not confirmed within ten minutes.", "Run `kl login` again.")
