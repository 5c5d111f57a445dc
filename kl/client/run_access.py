"""The run token that a binary holds in place of the user's own: getting it, renewing it and ending it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from kl.client import binary_environment, identity
from kl.client.binary_secrets import Situation, Tokens
from kl.client.context import Context
from kl.core.api import run_tokens
from kl.core.api.endpoint import Role
from kl.core.api.run_tokens import IssueRunToken, OfRunToken, Refusal, RunToken
from kl.core.text import one_line
from kl.errors import BinaryFailedError, KlError
from kl.terraform import runner
from kl.terraform.backend import Backend

# What the binary calls the only lock that `init` takes.
INIT_OPERATION = "migration destination state"
_RENEW_SECONDS = run_tokens.LEASE_SECONDS / 10
_TIMEOUT_SECONDS = 10.0
_CONNECTION_SETTINGS = {"headers", "client_ca_certificate_pem", "client_certificate_pem", "client_private_key_pem"}


def environment(
    context: Context,
    role: Role = Role.READ,
    *,
    request: IssueRunToken | None = None,
    backends: Sequence[Backend] | None = None,
    tofu: bool | None = None,
    evaluates: bool = True,
    required: bool = True,
    remote_addresses: Sequence[str] = (),
) -> AbstractContextManager[dict[str, str]]:
    """For one start of the binary, with `role` on the states of `backends`, by default the directory's.

    `request` sets the token's other fields. A command that `evaluates` the configuration may read other states. Unless
    the token is `required`, the binary is started without one when the server gives none. `remote_addresses` are
    of remote states that it reads although the directory does not name them.
    """

    def run_token(situation: Situation, stack: ExitStack) -> Tokens | None:
        ours = situation.ours
        asked = request or IssueRunToken()
        asked.role = role
        asked.states = [each.state_name for each in ours if each.state_name]
        if asked.prefix is None:
            # Under a prefix, the binary refuses a workspace that nobody has made. TF_WORKSPACE alone is enough for kl.
            asked.assumed = [each.state_name for each in ours if each.state_name and each.cloud and each.cloud.prefix]
        asked.workspace_prefix = next((each.cloud.fixed_part for each in ours if each.cloud), None)
        return _run_token(context, situation, asked, stack, required=required and bool(ours))

    return binary_environment.with_tokens(
        context, run_token, backends=backends, tofu=tofu, evaluates=evaluates, remote_addresses=remote_addresses
    )


def _run_token(
    context: Context, situation: Situation, request: IssueRunToken, stack: ExitStack, *, required: bool
) -> Tokens | None:
    assert situation.users_token
    own = situation.users_token.value
    if own.startswith(run_tokens.PREFIX):  # This kl was started by a program inside another kl's run.
        return Tokens(own, own)
    request.who = one_line(identity.who())
    try:
        issued = stack.enter_context(_issued(context, situation.url, own, request))
        return Tokens(issued.token, issued.outputs_token)
    except KlError as error:
        is_init = request.operation == INIT_OPERATION
        if is_init and any(_CONNECTION_SETTINGS.intersection(each.computed) for each in situation.ours):
            # Only the binary can compute what it takes to reach the server. This is `init`, which reads no other state.
            return Tokens(own, "")
        if required:
            raise
        context.warn(f"The binary gets no token. {error.message} {error.hint}")
        return None


@contextmanager
def _issued(context: Context, url: str, token: str, request: IssueRunToken) -> Iterator[RunToken]:
    """Keep the run token alive for the length of the block. Then end it, and show the server's refusals."""
    with ExitStack() as stack:
        is_usual = url == context.server_url
        api = context.api if is_usual else stack.enter_context(context.connect(token, url))
        issued = api.call(run_tokens.ISSUE, request)
        over = threading.Event()

        def renew() -> None:
            while not over.wait(_RENEW_SECONDS):
                # RuntimeError: the client was closed as the command ended.
                with suppress(KlError, RuntimeError):
                    api.call(run_tokens.RENEW, OfRunToken(issued.id), timeout=_TIMEOUT_SECONDS)

        threading.Thread(target=renew, name="run token", daemon=True).start()
        failure = None
        try:
            yield issued
        except KlError as error:
            failure = error
            raise
        finally:
            over.set()
            # If this fails, the token runs out by itself.
            with runner.shielded(), suppress(KlError):
                ended = api.call(run_tokens.END, OfRunToken(issued.id), timeout=_TIMEOUT_SECONDS, retry=False)
                _explain(context, ended.refusals, failure)


def _explain(context: Context, refusals: list[Refusal], failure: KlError | None) -> None:
    if isinstance(failure, BinaryFailedError):
        failure.hint = "\n".join(f"{each.message} {each.hint}" for each in refusals) or failure.hint
    # A plan that is told to stop tries to save its state, and that refusal is no news.
    elif failure is None and not runner.interrupted():
        for each in refusals:
            if not each.partial:
                context.warn(f"The server refused the binary. {each.message} {each.hint}")
