"""Which states read which through `terraform_remote_state`. Only names are sent, and no values."""

from msgspec import Struct

from kl.core.api.endpoint import Endpoint, OfState, Role, Text
from kl.core.api.inspect import Page


class Link(Struct, frozen=True):
    """The data source at `address` in the state `reader` holds these `outputs` of the state `source`.

    It holds all of them, whichever it uses. The `outdated` ones have changed or gone since `reader` was last applied.
    """

    reader: str
    address: str
    source: str
    outputs: list[str]
    outdated: list[str]


class Links(Struct):
    links: list[Link]


class ListLinks(Struct, omit_defaults=True):
    """`contains` is a part of the name at either end, in any case."""

    contains: Text = ""
    cursor: Text | None = None


class OutputNames(Struct):
    """`names` is null for a state that is not stored here, or that OpenTofu encrypts."""

    names: list[str] | None


LINKS = Endpoint("GET", "/v1/api/states/links", ListLinks, Page[Link], Role.READ, "Who reads whom", reach="prefix")
READERS = Endpoint(
    "GET", "/v1/api/states/readers", OfState, Links, Role.READ, "The states that read this one, and their readers"
)
PUBLIC_OUTPUTS = Endpoint(
    "GET",
    "/v1/api/states/public-outputs",
    OfState,
    OutputNames,
    Role.OUTPUTS,
    "Non-sensitive outputs' names",
)
