"""Run tokens: the short-lived credential that kl gives the binary in place of the user's own token."""

from typing import Annotated

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Empty, Endpoint, Id, Role, Text
from kl.core.names import RUN_TOKEN_PREFIX

PREFIX = RUN_TOKEN_PREFIX
# How long a run token lasts without renewal.
LEASE_SECONDS = 600.0


class IssueRunToken(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The token has at most `role` on `states` and under `prefix`, and never more than the caller has there.

    Of any other state it reads only the outputs. With `run_id`, it locks, reads and writes as part of that run, which
    must be the caller's and on the one state named.
    """

    role: Role = Role.READ
    states: Annotated[list[Text], msgspec.Meta(max_length=4)] = []
    prefix: Text | None = None
    run_id: Id | None = None
    # The `cloud` protocol's lock request says none of these.
    soft_lock_id: Id | None = None
    operation: Text = ""
    who: Text = ""
    # States that the `cloud` protocol lists as workspaces even if nobody has made them.
    assumed: Annotated[list[Text], msgspec.Meta(max_length=4)] = []
    # The part of a workspace's name that the backend block fixes. The binary sends only the full name.
    workspace_prefix: Text | None = None


class RunToken(Struct):
    """`token` is for the backend. `outputs_token` reads only outputs, for `terraform_remote_state`."""

    id: str
    token: str
    outputs_token: str


class OfRunToken(Struct, forbid_unknown_fields=True):
    id: Id


class Refusal(Struct, frozen=True):
    """What the binary was told, which it does not print. `partial` marks a read that only left something out."""

    message: str
    hint: str
    partial: bool = False


class RunTokenEnded(Struct):
    refusals: list[Refusal]


_BASE, _ANYONE = "/v1/api/run-tokens", Role.OUTPUTS
ISSUE = Endpoint("POST", f"{_BASE}/issue", IssueRunToken, RunToken, _ANYONE, "Issue a run token", reach="prefix")
RENEW = Endpoint("POST", f"{_BASE}/renew", OfRunToken, Empty, _ANYONE, "Renew a run token", reach="prefix")
END = Endpoint("POST", f"{_BASE}/end", OfRunToken, RunTokenEnded, _ANYONE, "End a run token", reach="prefix")
