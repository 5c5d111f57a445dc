"""Who is asking. Every store function that acts for someone is handed one of these."""

from dataclasses import dataclass

from kl.core.api.endpoint import Role
from kl.core.names import covers
from kl.errors import ForbiddenError

ANONYMOUS = "anonymous"


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    scope: str = ""
    token_id: str = ""
    expires_at: float | None = None
    request_id: str = ""
    exchanged: bool = False
    # An expired token keeps only the states that it is in the middle of applying.
    finishing: tuple[str, ...] = ()

    def covers(self, path: str) -> bool:
        return path in self.finishing if self.finishing else covers(self.scope, path)

    def require_role(self, role: Role, action: str = "This") -> None:
        if self.finishing and not self.role.includes(role):
            raise self._expired()
        if not self.role.includes(role):
            raise ForbiddenError(
                f"{action} needs the {role} role, and the token {self.name} has {self.role}.",
                "Ask an admin for such a token (`kl token create`).",
            )

    def require_cover(self, path: str) -> None:
        """The answer is the same whether or not `path` exists."""
        if self.finishing and not self.covers(path):
            raise self._expired()
        if not self.covers(path):
            raise ForbiddenError(
                f"The token {self.name} is bound to {self.scope}, which does not cover {path or 'the whole server'}.",
                "Check the name, or ask an admin for a wider token.",
            )

    def _expired(self) -> ForbiddenError:
        return ForbiddenError(f"The token {self.name} has expired, and may only finish its apply.", "Get a new one.")
