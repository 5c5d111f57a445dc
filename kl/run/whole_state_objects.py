"""Letting a scoped plan's summary see the objects outside its slice."""

from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from kl.client.api import Api
from kl.core.api.states import Head
from kl.core.state.mirrors import StoredObject, stored_objects
from kl.errors import InterruptedRunError, KlError
from kl.plan.model import Plan
from kl.state.stored import read_state

# Reading more than this would cost a scoped run its speed, for the sake of one line in the summary.
_LARGEST_STATE = 32 * 2**20


def with_whole_state(plan: Plan, api: Api, head: Head) -> Plan:
    """A slice may hold a role without its policies, and the role's list of them then looks like an outside change.

    The state is read only if such a difference has to be explained.
    """
    if not plan.drift or head.size > _LARGEST_STATE:
        return plan

    @cache
    def objects() -> Iterable[StoredObject]:
        try:
            stored = list(stored_objects(read_state(api, head.state_name, head.version).blocks))
        except InterruptedRunError:
            raise
        except KlError:
            stored = []
        gone = {change.address for change in plan.drift if change.kind == "delete"}
        by_address = {each.address: each for each in (*stored, *plan.refreshed_objects()) if each.address not in gone}
        return list(by_address.values())

    return replace(plan, refreshed_objects=objects)
