"""Applies that ended without saving their result, and so may have built objects that no state records."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Count, Empty, Endpoint, Id, OfState, Role, Text

MOST_ADDRESSES = 5_000
MOST_BLOCKS = 50_000


class BeginApply(OfState):
    """What a run is about to apply. Only that run may send this, before it starts Terraform.

    `creates` are the instances that it creates or replaces, and `unlisted` counts those beyond the limit. `blocks` are
    all that it changes, without instance keys, or null if there are too many.
    """

    run_id: Id
    creates: Annotated[list[Text], msgspec.Meta(max_length=MOST_ADDRESSES)]
    unlisted: Count = 0
    blocks: Annotated[list[Text], msgspec.Meta(max_length=MOST_BLOCKS)] | None = None


class UnfinishedApply(Struct):
    """`addresses` are the instances that it meant to build, and for which the state has had no new object since."""

    run_id: str
    actor: str
    who: str
    link: str
    started_at: datetime
    addresses: list[str]
    unlisted: int


class Dismiss(OfState):
    run_id: Id


BEGIN = Endpoint("POST", "/v1/api/runs/begin-apply", BeginApply, Empty, Role.APPLY, "Say what an apply will build")
DISMISS = Endpoint(
    "POST", "/v1/api/runs/dismiss", Dismiss, Empty, Role.APPLY, "Stop warning of an apply that never finished"
)
