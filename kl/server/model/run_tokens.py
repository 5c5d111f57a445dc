"""What a run token may do."""

from collections.abc import Iterable

from msgspec import Struct, field

from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.core.api.run_tokens import IssueRunToken, Refusal
from kl.core.names import covers


class Terms(Struct):
    """Fixed when the token is issued. The grants are those that the user's own token had then."""

    request: IssueRunToken
    grants: list[Grant]
    state_grants: list[Grant]
    # Its run is a scoped one.
    sliced: bool = False


class Use(Struct):
    """What the binary has done with the token so far."""

    # By state, the id of the first lock that was asked for.
    lock_ids: dict[str, str] = field(default_factory=dict)
    # The states that it has locked and not unlocked.
    locked: set[str] = field(default_factory=set)
    slice_served: bool = False
    refusals: list[Refusal] = field(default_factory=list)


class RunAccess(Struct):
    """A run token, as one request finds it."""

    id: str
    terms: Terms
    use: Use
    # The request came with the `outputs_token`.
    outputs_only: bool = False
    # Nobody has renewed it, and it lives on only so that its binary can write and unlock.
    lapsed: bool = False

    @property
    def request(self) -> IssueRunToken:
        return self.terms.request

    def owns(self, state_name: str) -> bool:
        """Whether this is a state that the binary works on, as opposed to one whose outputs it reads."""
        if self.outputs_only:
            return False
        prefix = self.request.prefix
        return state_name in self.request.states or (prefix is not None and covers(prefix, state_name))

    def grants(self) -> tuple[Grant, ...]:
        """On prefixes. Where the token does not own a state, `read` is good for the outputs alone."""
        if self.lapsed:
            return ()
        found = [Grant(_lesser(grant.role, Role.READ), grant.prefix) for grant in self.terms.grants]
        if self.request.prefix is not None and not self.outputs_only:
            found += _within(self.terms.grants, Grant(self.request.role, self.request.prefix))
        return tuple(found)

    def state_grants(self) -> tuple[Grant, ...]:
        """On single states."""
        if self.outputs_only:
            return ()
        found = []
        for name in sorted(self.use.locked) if self.lapsed else self.request.states:
            parents = [grant for grant in self.terms.grants if covers(grant.prefix, name)]
            parents += [grant for grant in self.terms.state_grants if grant.prefix == name]
            found += [Grant(_lesser(grant.role, self.request.role), name) for grant in parents]
        return tuple(found)


def _lesser(first: Role, second: Role) -> Role:
    return second if first.includes(second) else first


def _within(grants: Iterable[Grant], limit: Grant) -> list[Grant]:
    """What both `limit` and one of `grants` allow."""
    overlapping = [each for each in grants if covers(each.prefix, limit.prefix) or covers(limit.prefix, each.prefix)]
    return [Grant(_lesser(each.role, limit.role), max(each.prefix, limit.prefix, key=len)) for each in overlapping]
