"""A binary that kl has started. Its run token supplies the lock id, user and operation that this protocol lacks."""

from contextlib import suppress

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.errors import WrongLockError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.run_tokens import RunAccess, Use
from kl.server.services import binary_requests
from kl.server.services.locking import locks
from kl.server.services.locking.locks import LockInfo


def _lock_id(run_token_id: str) -> str:
    return f"kl-{run_token_id}"


def lock(db: Database, caller: Caller, access: RunAccess, name: StateName, binary_version: str) -> None:
    usual = "OperationTypeApply" if caller.can(Role.APPLY, str(name)) else "OperationTypePlan"
    request = access.request
    info = LockInfo(_lock_id(access.id), request.operation or usual, who=request.who, version=binary_version)
    binary_requests.lock(db, caller, name, info, None, None)


def write(db: Database, caller: Caller, access: RunAccess, name: StateName, state: bytes, md5: bytes) -> int:
    """Returns the state's serial."""
    has_locked = str(name) in access.use.lock_ids
    return binary_requests.write(db, caller, name, state, md5, _lock_id(access.id) if has_locked else None)


def unlock(db: Database, caller: Caller, access: RunAccess, name: StateName) -> None:
    binary_requests.unlock(db, caller, name, _own_lock(access.id))


def release_left_locks(db: Database, caller: Caller, run_token_id: str, use: Use) -> None:
    """After a refused write the binary never unlocks. It goes on building, so its lock is kept until it has ended."""
    for name in sorted(use.locked):
        if use.lock_ids[name] == _lock_id(run_token_id):
            with suppress(WrongLockError):  # It was forced open, and another has the state now.
                locks.unlock(db, caller, StateName.parse(name), _own_lock(run_token_id))


def _own_lock(run_token_id: str) -> LockInfo:
    # An unlock with no operation would count as a forced one.
    return LockInfo(_lock_id(run_token_id), operation="unlock")
