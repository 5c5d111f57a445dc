"""Where a server's token comes from. The first source that has one wins."""

from collections.abc import Mapping

from kl.client import credentials
from kl.client.settings import Setting
from kl.core import urls
from kl.core.names import RUN_TOKEN_PREFIX
from kl.terraform import cli_config
from kl.terraform.backend import Backend

FROM_BACKEND = "the backend"
_OUR_TOKENS = ("kl_", RUN_TOKEN_PREFIX)


def stored_token(url: str, environ: Mapping[str, str], backend: Backend | None) -> Setting | None:
    """A token that can be had without asking the server. A CI job's identity is tried only after these."""
    own = backend if backend and backend.server_url and urls.origin(backend.server_url) == urls.origin(url) else None
    return (
        _from_variable("KL_TOKEN", environ)
        or _from_hosts_variable(environ, own)
        or _from_http_password(environ, backend)
        or _from_login(url)
        or _from_backend(own)
        or _from_binarys_login(environ, own)
    )


def inherited_run_token(environ: Mapping[str, str]) -> Setting | None:
    """For a kl that a program inside another kl's run has started. It reads only outputs, so it is the last resort."""
    names = [name for name in ("KL_TOKEN", "TF_HTTP_PASSWORD") if environ.get(name, "").startswith(RUN_TOKEN_PREFIX)]
    return Setting(environ[names[0]], names[0]) if names else None


def _from_variable(name: str, environ: Mapping[str, str]) -> Setting | None:
    token = environ.get(name, "").strip()
    return Setting(token, name) if token and not token.startswith(RUN_TOKEN_PREFIX) else None


def _from_hosts_variable(environ: Mapping[str, str], backend: Backend | None) -> Setting | None:
    if not (backend and backend.cloud):
        return None
    names = cli_config.token_variables_in(environ, backend.cloud.hostname)
    return _from_variable(names[-1], environ) if names else None


def _from_http_password(environ: Mapping[str, str], backend: Backend | None) -> Setting | None:
    found = _from_variable("TF_HTTP_PASSWORD", environ)
    # Beside another service's http backend, it is that service's secret.
    if found is None or (backend and backend.is_foreign_http):
        return None
    # Beside a `cloud` block, it may be for a `terraform_remote_state` anywhere.
    return None if backend and backend.cloud and not looks_ours(found.value) else found


def looks_ours(token: str) -> bool:
    return token.startswith(_OUR_TOKENS)


def _from_login(url: str) -> Setting | None:
    token = credentials.load_token(url)
    return Setting(token, str(credentials.token_path(url))) if token else None


def _from_backend(backend: Backend | None) -> Setting | None:
    return Setting(backend.password, FROM_BACKEND) if backend and backend.password else None


def _from_binarys_login(environ: Mapping[str, str], backend: Backend | None) -> Setting | None:
    if not (backend and backend.cloud):
        return None
    found = cli_config.saved_token(environ, backend.cloud.hostname)
    return Setting(found[0], str(found[1])) if found else None
