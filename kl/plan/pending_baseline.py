"""What an apply will add to the baseline. It is fixed when the plan is made, and travels in a saved plan."""

from msgspec import Struct

from kl.core.api.baselines import Converged


class Watched(Struct, array_like=True):
    """A file, folder or `fileset` as it was before the plan, and the blocks whose keys rest on that.

    One with `parts` has no path: it stands for those earlier entries together.
    """

    path: str
    pattern: str
    hash: bytes | None
    blocks: list[str]
    secret: bool = False
    parts: list[int] = []


class Pending(Struct):
    """`planned_at` is in seconds since the epoch, by the clock of the machine that planned."""

    converged: Converged
    watched: list[Watched]
    planned_at: float
