"""Whether a stored `terraform_remote_state` still holds the outputs of the state that it reads."""

from typing import Any

from kl.core.api.endpoint import Role
from kl.core.state import remote_state
from kl.core.state.model import canonical, decode
from kl.errors import InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.services.views import masking
from kl.server.store import rows, states


def are_current(tx: Tx, caller: Caller, server_url: str, row: bytes) -> bool:
    """False whenever this server cannot tell: another backend or server, or a state that the caller cannot read."""
    try:
        return all(_is_current(tx, caller, server_url, each["attributes"]) for each in decode(row)["instances"])
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, InvalidInputError):
        return False


def _is_current(tx: Tx, caller: Caller, server_url: str, attributes: dict[str, Any]) -> bool:
    name = remote_state.source_of(attributes, on_server=server_url)
    if name is None or not caller.can(Role.OUTPUTS, str(name)):
        return False
    state = states.find(tx, name)
    if not state.exists or state.encrypted:
        return False
    stored = rows.outputs(tx, state.id, state.version)
    outputs = {key.removeprefix("output."): decode(body) for key, body in stored.items()}
    if not caller.can(Role.READ, str(name)):
        withheld = masking.secret_outputs(tx, state)
        outputs = {key: output for key, output in outputs.items() if key not in withheld}
    now = {key: [output["value"], output["type"]] for key, output in outputs.items()}
    values, (_, types) = attributes["outputs"]["value"], attributes["outputs"]["type"]
    return canonical(now) == canonical({key: [value, types[key]] for key, value in values.items()})
