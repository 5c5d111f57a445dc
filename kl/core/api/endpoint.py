"""What a route is: its place, its messages and who may call it."""

from enum import StrEnum
from typing import Annotated, Generic, Literal, TypeVar

import msgspec

from kl.core.durations import MAX_SECONDS

RequestT = TypeVar("RequestT", bound=msgspec.Struct)
ReplyT = TypeVar("ReplyT")

# Bounds keep a caller's values inside what both databases store. PostgreSQL refuses NUL in text.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Delta = Annotated[int, msgspec.Meta(ge=-(2**31) + 1, le=2**31 - 1)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=MAX_SECONDS)]
PageSize = Annotated[int, msgspec.Meta(ge=1, le=1000)]
# In one request about a set of plans.
MOST_PLANS = 5000
Text = Annotated[str, msgspec.Meta(max_length=2000, pattern=r"\A[^\x00]*\Z")]
Id = Annotated[str, msgspec.Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]


class Role(StrEnum):
    OUTPUTS = "outputs"
    READ = "read"
    PLAN = "plan"
    APPLY = "apply"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        order = list(Role)
        return order.index(self) >= order.index(other)


# Where a caller needs a route's role:
#   state     on the state that the request names. The server checks this before the handler runs.
#   prefix    somewhere. The handler must keep to the paths where the caller has the role.
#   platform  on the whole server.
#   public    nowhere: no token is needed.
Reach = Literal["state", "prefix", "platform", "public"]


class Empty(msgspec.Struct):
    pass


class OfState(msgspec.Struct, omit_defaults=True):
    state_name: str


class Endpoint(Generic[RequestT, ReplyT]):
    """The request is a JSON body, except on GET and on uploads, where it is the query string.

    An upload's body is a state document. A reply type of `bytes` is one too.
    A path is under /v1/admin/ if it needs the admin role, and otherwise under /v1/api/.
    """

    def __init__(
        self,
        method: Literal["GET", "POST", "PUT"],
        path: str,
        request: type[RequestT],
        reply: type[ReplyT],
        role: Role,
        summary: str,
        *,
        reach: Reach = "state",
        upload: bool = False,
    ) -> None:
        self.method = method
        self.path = path
        self.request = request
        self.reply = reply
        self.role = role
        self.summary = summary
        self.reach = reach
        self.upload = upload

    @property
    def uses_query(self) -> bool:
        return self.upload or self.method == "GET"
