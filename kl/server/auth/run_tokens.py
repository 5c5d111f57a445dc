"""Issuing, renewing and ending run tokens, and knowing a binary by one. Only their hashes are stored."""

import secrets

import msgspec

from kl.core.api.endpoint import Role
from kl.core.api.run_tokens import PREFIX, IssueRunToken, RunToken
from kl.core.names import StateName, parse_prefix
from kl.core.workspaces import misplaced, overrides_prefix, workspace_of
from kl.errors import InvalidInputError
from kl.server.auth.tokens import digest_of
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.holds import Hold
from kl.server.model.holds_text import lost
from kl.server.model.run_tokens import RunAccess, Terms, Use
from kl.server.store import holds, states, workspaces
from kl.server.store import run_tokens as stored
from kl.server.store.run_tokens import ended
from kl.server.store.tokens import LONGEST_GRACE


def issue(db: Database, caller: Caller, request: IssueRunToken) -> RunToken:
    """Nothing is refused here for want of a role. The token just lacks it, and a refusal names it when it is needed."""
    request.states = [str(StateName.parse(name)) for name in request.states]
    request.assumed = [str(StateName.parse(name)) for name in request.assumed]
    if request.prefix is not None:
        request.prefix = parse_prefix(request.prefix)
    issued = RunToken(secrets.token_hex(6), PREFIX + secrets.token_urlsafe(32), PREFIX + secrets.token_urlsafe(32))
    with db.writing() as tx:
        _require_own_environments(tx, caller, request)
        sliced = request.run_id is not None and _own_run(tx, caller, request, request.run_id).scope is not None
        terms = Terms(request, list(caller.grants), list(caller.state_grants), sliced)
        stored.add(tx, issued.id, caller.token_id, terms, digest_of(issued.token), digest_of(issued.outputs_token))
    return issued


def _require_own_environments(tx: Tx, caller: Caller, request: IssueRunToken) -> None:
    """An assumed workspace is never created, so its name is checked here. One that exists already stays in use."""
    for name in map(StateName.parse, request.assumed):
        workspace, prefix = workspace_of(name), request.workspace_prefix
        if workspace is None or prefix is None or not overrides_prefix(workspace, prefix):
            continue
        if not (caller.can(Role.OUTPUTS, str(name)) and workspaces.find(tx, name)):
            raise misplaced(workspace, name)


def _own_run(tx: Tx, caller: Caller, request: IssueRunToken, run_id: str) -> Hold:
    if len(request.states) != 1 or request.prefix is not None:
        raise InvalidInputError("A run is on one state.", "With run_id, name that state and no prefix.")
    caller.require(request.role, request.states[0])
    run = holds.live_run(tx, states.find(tx, StateName.parse(request.states[0])), run_id)
    if run is None or run.actor != caller.name:
        raise lost(run_id)
    return run


def renew(db: Database, caller: Caller, token_id: str) -> None:
    """Only the token that asked for it can renew it. So a host that was sent the run token cannot keep it alive."""
    with db.writing() as tx:
        stored.renew(tx, token_id, caller.token_id)


def end(db: Database, caller: Caller, token_id: str) -> Use:
    with db.writing() as tx:
        return stored.remove(tx, token_id, caller.token_id)


def authenticate(db: Database, secret: str, request_id: str = "") -> Caller:
    """The caller is named after the parent, the token that asked for the run token, so that records name the user.

    A run token ends when its parent is revoked, but not when its parent expires.
    """
    digest = digest_of(secret)
    with db.reading() as tx:
        row = stored.by_digest(tx, digest)
        now = tx.now
    if row is None:
        raise ended()
    access = RunAccess(
        row.id,
        msgspec.json.decode(row.terms, type=Terms),
        msgspec.json.decode(row.use, type=Use),
        outputs_only=digest == row.outputs_digest,
        lapsed=row.expires_at <= now,
    )
    # If kl is killed, its binary may go on building for a long time, and must still be able to write what it built.
    if access.lapsed and (not access.state_grants() or now > row.expires_at + LONGEST_GRACE):
        raise ended()
    return Caller(
        row.name,
        access.grants(),
        access.state_grants(),
        token_id=row.token_id,
        person=row.person,
        expires_at=row.expires_at,
        request_id=request_id,
        exchanged=bool(row.rule_id),
        run_access=access,
    )
