"""A state's root outputs, as a state document with no resources."""

from collections.abc import Sequence

from kl.core.api.endpoint import Role
from kl.core.api.slices import LINEAGE_PREFIX
from kl.core.names import StateName
from kl.core.state import document
from kl.errors import NotFoundError, PolicyError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.services.views import masking
from kl.server.store import audit, rows, states

# No whole-state write may carry this lineage, so the document can never replace the state that it came from.
_LINEAGE = f"{LINEAGE_PREFIX}outputs"


def read(db: Database, caller: Caller, name: StateName, resources: Sequence[bytes] = ()) -> tuple[bytes, bool]:
    """The document, with `resources` in place of the state's own, and whether a sensitive output was left out."""
    with db.reading() as tx:
        state = states.find(tx, name)
        if not state.exists:
            raise NotFoundError(f"There is no state {name} yet.")
        if state.encrypted:
            raise PolicyError(
                f"{name} is encrypted by OpenTofu, so its outputs cannot be served apart from its resources.",
                f"Read /v1/states/{name} with the read role and the key.",
            )
        outputs = rows.outputs(tx, state.id, state.version)
        withheld = set() if caller.can(Role.READ, str(name)) else masking.secret_outputs(tx, state)
    shown = [(key, "output", raw) for key, raw in outputs.items() if key.removeprefix("output.") not in withheld]
    audit.record_later(db, caller, "outputs.read", str(name), version=state.version)
    content = [*shown, *(("", "managed", resource) for resource in resources)]
    return document.compose(state.serial, _LINEAGE, state.terraform_version, content), bool(withheld)
