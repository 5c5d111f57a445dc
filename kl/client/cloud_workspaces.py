"""The one route of the `cloud` protocol that kl calls itself."""

from msgspec import Struct, field

from kl.core.api.endpoint import Empty, Endpoint, Role
from kl.core.names import segments
from kl.core.workspaces import BASE_PATH


class Attributes(Struct):
    name: str
    tag_names: list[str] = field(default_factory=list, name="tag-names")


class Workspace(Struct):
    attributes: Attributes


class Workspaces(Struct):
    data: list[Workspace]


def listing(organization: str) -> Endpoint[Empty, Workspaces]:
    path = f"{BASE_PATH}organizations/{segments(organization, 'organization')[0]}/workspaces"
    return Endpoint("GET", path, Empty, Workspaces, Role.READ, "List workspaces", reach="prefix")
