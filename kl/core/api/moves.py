"""Moving objects from one state to another. No reply holds a value."""

from msgspec import Struct

from kl.core.api.endpoint import Count, Endpoint, Id, OfState, Role, Text
from kl.core.api.quota import QuotaReply
from kl.core.api.rules import Reason


class Move(OfState):
    """Both states get a new version, or neither does. The caller needs the apply role on both.

    `expected_versions` are the source's and the target's, as a dry run gave them. The soft lock may be on either state.
    """

    address: Text
    to_state: Text
    to_address: Text
    expected_versions: tuple[Count, Count] | None = None
    who: Text = ""
    soft_lock_id: Id | None = None
    dry_run: bool = False
    override_rules: Reason | None = None


class Moved(Struct):
    """`versions` are the source's and the target's, which a dry run leaves as they are.

    `objects` has each object's new address by its old one, and is empty if this move has been made already.
    `needs` are the blocks that stay and that a moved object depended on in its last apply, and `needed_by` the reverse.
    `providers` are the provider configurations that the objects were made with. `quota` is the target's.
    """

    versions: tuple[int, int]
    objects: dict[str, str] = {}
    is_new_state: bool = False
    needs: list[str] = []
    needed_by: list[str] = []
    providers: list[str] = []
    warnings: list[str] = []
    quota: QuotaReply | None = None


MOVE = Endpoint("POST", "/v1/api/states/move", Move, Moved, Role.APPLY, "Move objects to another state")
