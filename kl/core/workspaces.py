"""How `cloud` and `remote` blocks name states: the organization is the tenant, and `app--prod` is `prod/app` in it."""

from kl.core.names import DEFAULT, StateName, segments
from kl.errors import InvalidInputError

DISCOVERY_PATH = "/.well-known/terraform.json"
BASE_PATH = "/v1/cloud/"
# The key in the discovery document by which kl knows a KiloLock server. Its value is the path of the server's root.
OUR_SERVICE = "kilolock.v1"

ENVIRONMENT_SEPARATOR = "--"
# Older binaries allow only letters, digits and ._- in a workspace's name. HCP Terraform allows no dot, so a name
# that comes from there never has this by accident.
_SLASH = ".."


def state_of(organization: str, workspace: str) -> StateName:
    if "/" in organization + workspace:
        raise InvalidInputError("An organization or workspace has no '/' in its name.", "Write net/vpc as net..vpc.")
    segments(organization, "organization")
    segments(workspace, "workspace name")
    stack, _, environment = workspace.rpartition(ENVIRONMENT_SEPARATOR)
    if not (stack and environment):
        stack, environment = workspace, DEFAULT
    return StateName.parse(f"{organization}/{environment}/{stack.replace(_SLASH, '/')}")


def overrides_prefix(workspace: str, prefix: str) -> bool:
    """Whether the part of a full name that follows the block's `prefix` has a separator of its own.

    Under the prefix `app--`, the workspace `fix--prod` would be in the environment `prod`, and `prod--eu` in `eu`.
    """
    position = workspace.rfind(ENVIRONMENT_SEPARATOR)
    return position >= 0 and position + len(ENVIRONMENT_SEPARATOR) > len(prefix)


def misplaced(workspace: str, name: StateName) -> InvalidInputError:
    return InvalidInputError(
        f"The new workspace {workspace} would be stored as {name}, under the rules of the environment "
        f"{name.environment}, because of its last '--'.",
        "Choose a name that neither holds '--' nor starts with '-'. If the '--' is part of the stack's name, create "
        "the workspace with kl, or give it the stack's name as a tag.",
    )


def stack_of(name: StateName) -> str:
    """What the workspaces of one stack have before `--ENVIRONMENT`."""
    return name.name.replace("/", _SLASH)


def workspace_of(name: StateName) -> str | None:
    """None for the few states that no workspace name leads to, such as those with `--` in their environment."""
    stack = stack_of(name)
    # A `cloud` block refuses a workspace named "default".
    short = [stack] if name.environment == DEFAULT and stack != DEFAULT else []
    for workspace in [*short, f"{stack}{ENVIRONMENT_SEPARATOR}{name.environment}"]:
        try:
            if state_of(name.tenant, workspace) == name:
                return workspace
        except InvalidInputError:
            continue
    return None
