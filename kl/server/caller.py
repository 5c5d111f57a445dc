"""Who is asking. Every function that acts for someone is handed a Caller, and asks it about one role on one path."""

from dataclasses import dataclass, replace
from itertools import takewhile

from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant, describe, highest_role
from kl.errors import ForbiddenError
from kl.server.model.run_tokens import RunAccess

ANONYMOUS = "anonymous"


@dataclass(frozen=True)
class Caller:
    """A path is a state's full name or a prefix. The empty path is the whole server."""

    name: str
    grants: tuple[Grant, ...] = ()
    # Each of these is on one state alone, and not on the states whose names start with that state's.
    state_grants: tuple[Grant, ...] = ()
    token_id: str = ""
    # Who the token stands for, if it is someone's own.
    person: str | None = None
    expires_at: float | None = None
    request_id: str = ""
    # A CI job's token, given in exchange for its identity token.
    exchanged: bool = False
    # An expired token keeps only `state_grants`, on the states that it is in the middle of planning or applying.
    expired: bool = False
    # Set for a binary with a run token. The name and the token id are then those of the token that asked for it.
    run_access: RunAccess | None = None

    @classmethod
    def operator(cls, name: str) -> "Caller":
        """An admin of the whole server who needs no token: the server itself, or someone at its database."""
        return cls(name, (Grant(Role.ADMIN, ""),))

    @property
    def all_grants(self) -> tuple[Grant, ...]:
        return self.grants + self.state_grants

    @property
    def home(self) -> str:
        """The prefix of its first grant."""
        return self.all_grants[0].prefix if self.all_grants else ""

    @property
    def audit_path(self) -> str:
        """Where events about the caller itself are filed: the longest prefix that covers all its grants.

        A refusal names those grants and what was asked for, which the admins of just one of them must not learn.
        """
        levels = zip(*(grant.prefix.split("/") for grant in self.all_grants), strict=False)
        return "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))

    def role_on(self, path: str) -> Role | None:
        on_this_state = [grant for grant in self.state_grants if grant.prefix == path]
        return highest_role([*self.grants, *on_this_state], path)

    def can(self, role: Role, path: str) -> bool:
        held = self.role_on(path)
        return held is not None and held.includes(role)

    def can_somewhere(self, role: Role) -> bool:
        return any(grant.role.includes(role) for grant in self.all_grants)

    def prefixes(self, role: Role) -> list[str]:
        """Where it has at least this role, `state_grants` aside. For a query, use `store.states.granted`."""
        return [grant.prefix for grant in self.grants if grant.role.includes(role)]

    def require(self, role: Role, path: str, action: str = "This") -> None:
        """The answer is the same whether or not `path` exists."""
        if self.can(role, path):
            return
        place = path or "the whole server"
        if self.run_access:
            # If the user's own token lacks the role too, that is what they need to hear.
            terms = self.run_access.terms
            parent = replace(self, grants=tuple(terms.grants), state_grants=tuple(terms.state_grants), run_access=None)
            parent.require(role, path, action)
            raise ForbiddenError(
                f"Something in this run asked for the {role} role on {place}, which kl's run token does not have.",
                "Check the backend's addresses. A program inside a run needs a token of its own to do more than read.",
            )
        if held := self.role_on(path):
            cause = f"{action} needs the {role} role, and the token {self.name} has {held} on {place}."
        else:
            cause = f"The token {self.name} has {describe(self.all_grants)}, which does not cover {place}."
        needed = Grant(role, path)
        hint = f"Check the name, or ask an admin for a token with `--grant {needed}`."
        raise self._refusal(cause, hint, needs=str(needed))

    def require_somewhere(self, role: Role, action: str = "This") -> None:
        """For a list or a search, which then keeps to the paths where the caller has the role."""
        if not self.can_somewhere(role):
            cause = f"{action} needs the {role} role, and the token {self.name} has {describe(self.all_grants)}."
            raise self._refusal(cause, "Ask an admin for such a token (`kl token create`).")

    def require_unexpired(self) -> None:
        """For anything that is no part of finishing a run."""
        if self.expired:
            raise self._expired_refusal()

    def _expired_refusal(self) -> ForbiddenError:
        return ForbiddenError(f"The token {self.name} has expired, and may only finish its run.", "Get a new one.")

    def _refusal(self, cause: str, hint: str, **details: str) -> ForbiddenError:
        return self._expired_refusal() if self.expired else ForbiddenError(cause, hint, details)
