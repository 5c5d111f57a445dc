"""Settings of a KiloLock backend under which the plain binary would not lock, not unlock or not save."""

from collections.abc import Iterator
from typing import NamedTuple

from kl.terraform import http_locks
from kl.terraform.backend import Backend


class Mistake(NamedTuple):
    """One that `loses_writes` has the plain binary build first, and fail to store its state afterwards."""

    message: str
    hint: str
    loses_writes: bool = False


def in_backend(backend: Backend | None) -> Iterator[Mistake]:
    if backend is None or not backend.is_ours or backend.type != "http" or not backend.state_name:
        return
    if not http_locks.are_set(backend):
        yield Mistake(
            "The backend lacks lock_address or unlock_address, so the plain binary does not lock or does not unlock.",
            "Set both to the backend's address.",
        )
    for setting, problem in http_locks.mistakes(backend).items():
        fix = "Remove it." if setting.endswith("_method") else "Set it to the backend's address, with nothing added."
        yield Mistake(f"The backend's {problem}.", fix, loses_writes=setting == "lock_address")
    if backend.methods["update"] not in ("POST", "PUT"):
        message = f"The backend's update_method is {backend.methods['update']}, and the server takes POST or PUT."
        yield Mistake(message, "Remove it.", loses_writes=True)
