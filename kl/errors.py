"""One exception tree. Each class states its exit code, its HTTP status and its name on the wire."""

from typing import Any, ClassVar


class KlError(Exception):
    """A failure with a cause and, where there is one, a next step. Neither may hold a secret."""

    code: ClassVar[str] = "error"
    exit_code: ClassVar[int] = 1
    status: ClassVar[int] = 400

    def __init__(self, message: str, hint: str = "", details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.details = details or {}

    def as_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, "hint": self.hint, "details": self.details}}


class UsageError(KlError):
    code, exit_code = "usage", 64


class InvalidInputError(KlError):
    """A file, name or request is not what it should be."""

    code = "invalid_input"


class TooLargeError(InvalidInputError):
    code, status = "too_large", 413


class NotFoundError(KlError):
    code, status = "not_found", 404


class BinaryNotFoundError(KlError):
    code = "binary_not_found"


class BinaryFailedError(KlError):
    code = "binary_failed"


class ConflictError(KlError):
    """A write does not follow from what is stored."""

    code, status = "conflict", 409


class PolicyError(KlError):
    """An operator's rule other than a limit forbids this."""

    code, status = "policy", 422


class RuleError(KlError):
    """A rule or the plan checker refuses a plan, or the plan is not yet approved."""

    code, exit_code, status = "rule", 7, 422


class QuotaExceededError(KlError):
    code, exit_code, status = "quota_exceeded", 3, 402


class LockedError(KlError):
    """Someone else holds what was asked for. `details["holders"]` lists them."""

    code, exit_code, status = "locked", 4, 423


class WrongLockError(KlError):
    """The lock named is not the one held, or its lease ran out."""

    code, exit_code, status = "wrong_lock", 4, 409


class StalePlanError(KlError):
    code, exit_code, status = "stale_plan", 5, 409


class UnavailableError(KlError):
    """The server, or its database, cannot answer."""

    code, exit_code, status = "unavailable", 6, 503


class VersionMismatchError(KlError):
    """kl and the server are of different releases, and one does not understand the other."""

    code, exit_code = "version_mismatch", 6


class UnauthenticatedError(KlError):
    code, exit_code, status = "unauthenticated", 6, 401


class ForbiddenError(KlError):
    code, exit_code, status = "forbidden", 6, 403


class InterruptedRunError(KlError):
    code, exit_code = "interrupted", 130


def error_class(code: str) -> type[KlError]:
    """The class that a server's error code stands for."""
    pending: list[type[KlError]] = [KlError]
    while pending:
        candidate = pending.pop(0)
        if candidate.code == code:
            return candidate
        pending += candidate.__subclasses__()
    return KlError
