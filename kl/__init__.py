"""KiloLock's Python API: project a plan and check a quota. Only the names in `__all__` are public."""

# Every `kl` command imports this module first, so it loads nothing until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from kl.core.api.quota import Dimension, QuotaReply, Reservation, TypeDimension
    from kl.core.api.rules import BrokenRule
    from kl.errors import ForbiddenError, InvalidInputError, KlError, UnauthenticatedError, UnavailableError
    from kl.library import check_quota, project_plan, release_quota, remaining_quota
    from kl.plan.model import Counts
    from kl.run.quota_check import Projection

__all__ = [
    "BrokenRule",
    "Counts",
    "Dimension",
    "ForbiddenError",
    "InvalidInputError",
    "KlError",
    "Projection",
    "QuotaReply",
    "Reservation",
    "TypeDimension",
    "UnauthenticatedError",
    "UnavailableError",
    "check_quota",
    "project_plan",
    "release_quota",
    "remaining_quota",
]

_HOMES = ("kl.errors", "kl.core.api.quota", "kl.core.api.rules", "kl.plan.model", "kl.library")

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        if name in __all__:
            from importlib import import_module

            return next(getattr(home, name) for home in map(import_module, _HOMES) if hasattr(home, name))
        raise AttributeError(f"module 'kl' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
