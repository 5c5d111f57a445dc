"""Following a state's outputs into the stacks that read them."""

from kl.client.api import Api
from kl.core.api.endpoint import OfState
from kl.core.api.links import READERS, Link
from kl.core.api.reviews import AffectedStack
from kl.errors import NotFoundError
from kl.plan.model import Plan
from kl.plan.readers import affected_stacks, altered_outputs


def _links(api: Api, name: str) -> list[Link]:
    try:
        return api.call(READERS, OfState(name)).links
    except NotFoundError:
        return []


def affected_by_plan(api: Api, name: str, plan: Plan) -> list[AffectedStack]:
    """The server is asked only if the plan changes or removes an output."""
    return affected_stacks(plan, name, _links(api, name)) if altered_outputs(plan) else []
