"""Finding, creating, tagging and deleting workspaces."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.core.workspaces import ENVIRONMENT_SEPARATOR, misplaced, overrides_prefix, stack_of, workspace_of
from kl.errors import InvalidInputError, NotFoundError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.services.writes import whole_state
from kl.server.store import rows, workspaces
from kl.server.store.state_tx import StateTx, state_transaction

_MOST_TAGS = 100


class Workspace(NamedTuple):
    """A tag from a list, which has no value, has the empty one."""

    organization: str
    name: str
    tags: Mapping[str, str]


def _described(state: StateName, workspace: str, tags: Mapping[str, str]) -> Workspace:
    # Every workspace has its stack's name as a tag, so `tags = ["app"]` also finds the states that came by `http`.
    return Workspace(state.tenant, workspace, {stack_of(state): "", **tags})


def _assumed(caller: Caller) -> list[StateName]:
    """The states that kl has told the server to treat as workspaces, whether or not they exist."""
    names = caller.run_access.request.assumed if caller.run_access else []
    return [StateName.parse(name) for name in names if caller.can(Role.READ, name)]


def find(db: Database, caller: Caller, name: StateName, workspace: str) -> Workspace:
    with db.reading() as tx:
        stored = workspaces.find(tx, name)
    if stored is None and name not in _assumed(caller):
        raise NotFoundError(f"There is no workspace {workspace} yet.")
    return _described(name, workspace, stored.tags if stored else {})


def listed(db: Database, caller: Caller, organization: str) -> list[Workspace]:
    with db.reading() as tx:
        found = {each.state: each for each in workspaces.readable(tx, caller, organization)}
    for name in _assumed(caller):
        if name.tenant == organization:
            found.setdefault(name, workspaces.StoredWorkspace(name, None, {}))
    return [
        _described(each.state, workspace, each.tags)
        for each in found.values()
        if (workspace := each.name or workspace_of(each.state))
    ]


def save(db: Database, caller: Caller, name: StateName, workspace: str, tags: Mapping[str, str]) -> Workspace:
    """Make the workspace if need be, and add these tags. Repeating it is harmless."""
    with state_transaction(db, caller, name) as stx:
        stored = workspaces.find(stx.tx, name)
        if stored is None:
            _require_clear_environment(stx.tx, caller, name, workspace, tags)
        all_tags = (stored.tags if stored else {}) | dict(tags)
        if len(all_tags) > _MOST_TAGS:
            raise InvalidInputError(f"A workspace can have {_MOST_TAGS} tags.", "Use fewer.")
        workspaces.save(stx.tx, stx.state, workspace, all_tags)
        if stored is None or all_tags != stored.tags:
            stx.audit("workspace.tag" if stored else "workspace.create", workspace=workspace, tags=dict(tags) or None)
    return _described(name, workspace, all_tags)


def _require_clear_environment(tx: Tx, caller: Caller, name: StateName, workspace: str, tags: Collection[str]) -> None:
    """`app--fix--prod` may mean the stack `app--fix` in `prod`, or the stack `app` in `fix--prod`.

    Only the first can be stored. kl sends the block's prefix, which settles it. For a plain binary, a tag or another
    workspace must show that the longer stack is meant.
    """
    prefix = caller.run_access.request.workspace_prefix if caller.run_access else None
    if prefix is not None:
        is_clear = not overrides_prefix(workspace, prefix)
    elif workspace.find(ENVIRONMENT_SEPARATOR) == workspace.rfind(ENVIRONMENT_SEPARATOR):
        is_clear = True
    else:
        stack = stack_of(name)
        known = {stack_of(each.state) for each in workspaces.readable(tx, caller, name.tenant)}
        has_rival = any(workspace.startswith(other + ENVIRONMENT_SEPARATOR) for other in known - {stack})
        is_clear = stack in tags or (stack in known and not has_rival)
    if not is_clear:
        raise misplaced(workspace, name)


def delete(db: Database, caller: Caller, name: StateName) -> None:
    """The state's history stays until it is pruned."""
    with state_transaction(db, caller, name) as stx:
        if _may_hold_objects(stx):
            caller.require(Role.ADMIN, str(name), "Deleting a workspace whose state has resources, or is encrypted,")
        whole_state.require_free(stx)
        whole_state.delete_under(stx, None)
        if workspaces.delete(stx.tx, stx.state):
            stx.audit("workspace.delete")


def _may_hold_objects(stx: StateTx) -> bool:
    """The state's count cannot tell: it leaves out deposed objects."""
    state = stx.state
    return state.exists and (state.encrypted or ("managed",) in rows.fetch(stx.tx, state.id, state.version, ["kind"]))
