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


# state: the token must cover the request's `state_name`, which the server checks before the handler runs.
# prefix: the handler keeps to the token's prefix. platform: only a token with no prefix. public: no token.
Reach = Literal["state", "prefix", "platform", "public"]


class Empty(msgspec.Struct):
    pass


class OfState(msgspec.Struct, omit_defaults=True):
    state_name: str


class Endpoint(Generic[RequestT, ReplyT]):
    """The request is a JSON body, except on GET and on uploads, where it is the query string.

    An upload's body is a state document. A reply type of `bytes` is one too.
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
        self.method, self.path, self.request, self.reply = method, path, request, reply
        self.role, self.summary, self.reach, self.upload = role, summary, reach, upload

    @property
    def uses_query(self) -> bool:
        return self.upload or self.method == "GET"
