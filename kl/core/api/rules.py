"""Rules on what plans may do."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kl.core.api.endpoint import Count, Empty, Endpoint, Role, Text

RuleKind = Literal["max_destroy", "protect", "require_approval"]
# remove: the object has left the state in a write, which does not tell whether it was destroyed or forgotten.
Action = Literal["destroy", "replace", "forget", "move", "remove"]
Reason = Annotated[str, Meta(max_length=2000, pattern=r"\A(?=\s*\S)[^\x00]*\Z")]


class Rule(Struct, frozen=True):
    """It binds every state at or below `path`. `pattern` goes with protect, and `limit` with max_destroy."""

    path: str
    kind: RuleKind
    set_by: str
    set_at: datetime
    pattern: str | None = None
    limit: int | None = None


class Removal(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An object that leaves the address where it is stored. One that is moved may be destroyed by the same plan.

    `to_state` is set if it moves to another state.
    """

    address: str
    action: Action
    moved_to: str | None = None
    to_state: str | None = None


class BrokenRule(Struct):
    """`count` objects break the rule, and `removals` lists the first of them."""

    rule: Rule
    count: int
    removals: list[Removal]
    overridden: bool = False


class SetRules(Struct):
    """`path` is `tenant`, `tenant/environment` or a state's full name. Rules that are not named stay as they are."""

    path: str
    max_destroy: Count | None = None
    protect: list[Text] = []
    require_approval: bool = False


class UnsetRules(Struct):
    """`all` removes every rule that is set at `path`."""

    path: str
    max_destroy: bool = False
    protect: list[Text] = []
    require_approval: bool = False
    all: bool = False


class Rules(Struct):
    rules: list[Rule]


_ADMIN = "/v1/admin/rules"
SET_RULES = Endpoint("POST", f"{_ADMIN}/set", SetRules, Rules, Role.ADMIN, "Set rules", reach="prefix")
UNSET_RULES = Endpoint("POST", f"{_ADMIN}/unset", UnsetRules, Rules, Role.ADMIN, "Remove rules", reach="prefix")
RULES = Endpoint("GET", "/v1/api/rules", Empty, Rules, Role.READ, "List rules", reach="prefix")
