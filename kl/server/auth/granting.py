"""What tokens and trust rules share: which grants an admin may give, and the record of that."""

import re
from collections.abc import Sequence

from kl.core.api.access import AddRule, CreateToken
from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant, simplified
from kl.core.names import parse_prefix
from kl.errors import ForbiddenError, InvalidInputError
from kl.server.caller import ANONYMOUS, Caller
from kl.server.db.database import Tx
from kl.server.store import audit

SERVER_NAME = "server"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@+/-]{0,99}")


def requested(caller: Caller, request: CreateToken | AddRule) -> list[Grant]:
    """The grants that a request asks for. The caller must be an admin of each one's prefix."""
    if caller.exchanged:
        raise ForbiddenError("A CI job's token cannot hand out access.", "Use a token from `kl token create`.")
    if not _NAME.fullmatch(request.name) or request.name in (SERVER_NAME, ANONYMOUS):
        raise InvalidInputError(
            f"{request.name[:80]!r} cannot be used as a name.",
            f"Use up to 100 letters, digits and ._@+/- and start with a letter or digit. "
            f"{SERVER_NAME} and {ANONYMOUS} are reserved.",
        )
    grants = [Grant(grant.role, parse_prefix(grant.prefix)) for grant in request.grants]
    if request.role:
        prefixes = caller.prefixes(Role.ADMIN) if request.scope is None else [parse_prefix(request.scope)]
        grants = [*(Grant(request.role, prefix) for prefix in prefixes), *grants]
    if not grants or (request.scope is not None and not request.role):
        raise InvalidInputError("No role is given.", "Give a role, or grants that each have one.")
    for grant in grants:
        caller.require(Role.ADMIN, grant.prefix, f"Granting {grant}")
    return simplified(grants)


def record(tx: Tx, caller: Caller, action: str, grants: Sequence[Grant], **detail: object) -> None:
    """One event for each grant: a prefix's admins learn of the access to their own states, and of no other."""
    for grant in grants:
        audit.record(tx, caller, action, grant.prefix, role=grant.role, **detail)
