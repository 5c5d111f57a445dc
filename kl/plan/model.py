"""A plan's changes, and the exact count of managed resources that applying it leaves.

Attribute values stay undecoded until they are asked for: they are most of a plan's size and all of its secrets.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Raw, Struct, field

from kl.core.state.mirrors import StoredObject
from kl.core.state.noise import same
from kl.plan import values
from kl.plan.values import UNKNOWN

Kind = Literal["no-op", "create", "read", "update", "replace", "delete", "forget"]

KINDS: dict[tuple[str, ...], Kind] = {
    ("no-op",): "no-op",
    ("create",): "create",
    ("read",): "read",
    ("update",): "update",
    ("delete",): "delete",
    ("forget",): "forget",
    ("delete", "create"): "replace",
    ("create", "delete"): "replace",
    ("forget", "create"): "replace",
    ("create", "forget"): "replace",
    # An ephemeral resource's life, which leaves nothing behind.
    ("open",): "no-op",
    ("renew",): "no-op",
    ("close",): "no-op",
}
_COUNT_CHANGES = {"create": 1, "delete": -1, "forget": -1}


class Delta(Struct, frozen=True, gc=False):
    """The `change` member of a plan entry. Never show its values: see `kl.plan.values`."""

    actions: tuple[str, ...]
    before: Raw = field(default_factory=Raw)
    after: Raw = field(default_factory=Raw)
    importing: Raw = field(default_factory=Raw)
    after_unknown: Raw = field(default_factory=Raw)
    replace_paths: tuple[tuple[Any, ...], ...] | None = None

    def __repr__(self) -> str:
        return f"Delta({self.actions})"

    def old(self) -> dict[str, Any]:
        return values.attributes(values.from_json(self.before))

    def new(self) -> dict[str, Any]:
        """What only the apply will know is `values.UNKNOWN`."""
        return values.attributes(values.from_json(self.after, self.after_unknown))


class Change(Struct, frozen=True, gc=False):
    """One entry of `resource_changes` or `resource_drift`. A deposed object repeats its instance's address."""

    address: str
    mode: str
    change: Delta
    type: str = ""
    name: str = ""
    module_address: str = ""
    index: int | str | None = None
    previous_address: str | None = None
    deposed: str | None = None
    action_reason: str | None = None

    @property
    def actions(self) -> tuple[str, ...]:
        return self.change.actions

    @property
    def kind(self) -> Kind:
        return KINDS[self.change.actions]

    @property
    def importing(self) -> bool:
        return len(self.change.importing) > 0 and bytes(self.change.importing) != b"null"

    @property
    def moved(self) -> bool:
        return bool(self.previous_address) and self.previous_address != self.address

    @property
    def is_change(self) -> bool:
        return self.kind != "no-op" or self.moved or self.importing

    @property
    def counted(self) -> bool:
        """Whether this object counts against a quota."""
        return self.mode == "managed" and not self.deposed

    @property
    def count_change(self) -> int:
        """What this entry adds to the count of the refreshed state: 1, 0 or -1."""
        return _COUNT_CHANGES.get(self.kind, 0) if self.counted else 0

    @property
    def forced_by(self) -> tuple[str, ...]:
        """The attributes whose change the provider cannot make in place."""
        return tuple(sorted({str(path[0]) for path in self.change.replace_paths or () if path}))

    def changed_attributes(self) -> tuple[str, ...]:
        """The names of what an update or a replacement changes. Deeper names can be map keys, which can be secret."""
        if self.kind not in ("update", "replace"):
            return ()
        old, new = self.change.old(), self.change.new()
        names = {name for name in old | new if not same(old.get(name), new.get(name))}
        if self.kind == "replace":
            # A new object gets new values for all that the provider computes, and lacks the zeros that the provider
            # filled in on reading the old one. Naming those hides the edit.
            filled_in = {name for name in names if new.get(name) is None and old.get(name) in (0, False)}
            names = {name for name in names - filled_in if new.get(name) is not UNKNOWN} | set(self.forced_by)
        return tuple(sorted(names))


class Counts(Struct, frozen=True):
    """Entries by action. An import or a move may be an update or a replacement too."""

    create: int = 0
    update: int = 0
    replace: int = 0
    delete: int = 0
    forget: int = 0
    read: int = 0
    imports: int = 0
    moves: int = 0
    outputs: int = 0
    invocations: int = 0


class Plan(Struct, frozen=True):
    """`changes` includes no-ops. `output_changes` maps every root output to its actions.

    `drift` is all that the refresh read differently; `findings` sorts out what changed outside.
    `estimate` is the net change as far as the plan alone shows it, and
    `exact` is the count after the apply, which is unknown when `prior_state` is missing.
    `has_changes` is what the binary's -detailed-exitcode reports, except that OpenTofu and Terraform 1.5 do not
    mark a refresh-only plan: there, look at `drift` too.
    `module_calls` names the root module's calls, and `invocations` the actions that the apply invokes.
    """

    terraform_version: str
    changes: list[Change]
    output_changes: dict[str, tuple[str, ...]]
    drift: list[Change]
    counts: Counts
    has_changes: bool
    estimate: int
    exact: int | None
    exact_by_type: dict[str, int] | None
    module_calls: frozenset[str]
    refreshed_objects: Callable[[], Iterable[StoredObject]]
    invocations: tuple[str, ...] = ()

    def projected(self, stored: int | None = None) -> int | None:
        """The count after the apply. `stored`, the count before it, is needed only without `prior_state`."""
        if self.exact is not None:
            return self.exact
        return None if stored is None else max(0, stored + self.estimate)

    def count_changes_by_type(self) -> Counter[str]:
        """`estimate`, for each resource type."""
        by_type = Counter[str]()
        for resource_type, step in _count_changes(self.changes, self.drift):
            by_type[resource_type] += step
        return by_type


def assemble(
    *,
    terraform_version: str,
    changes: list[Change],
    drift: list[Change],
    output_changes: dict[str, tuple[str, ...]],
    invocations: list[str],
    applyable: bool,
    refreshed_counts: Counter[str] | None,
    module_calls: Iterable[str],
    refreshed_objects: Callable[[], Iterable[StoredObject]],
) -> Plan:
    """Work out a plan's counts from what a reader found. `refreshed_counts` is by resource type."""
    drift = [change for change in drift if change.mode == "managed" and change.kind != "no-op"]
    kinds = Counter[str](change.kind for change in changes if change.mode != "ephemeral")
    del kinds["no-op"]
    counts = Counts(
        **kinds,
        imports=sum(change.importing for change in changes),
        moves=sum(change.moved for change in changes),
        outputs=sum(actions != ("no-op",) for actions in output_changes.values()),
        invocations=len(invocations),
    )
    exact, by_type = None, None
    if refreshed_counts is not None:
        after = refreshed_counts.copy()
        for change in changes:
            after[change.type] += change.count_change
        exact, by_type = max(0, after.total()), dict(+after)
    return Plan(
        terraform_version=terraform_version,
        changes=changes,
        output_changes=output_changes,
        drift=drift,
        counts=counts,
        has_changes=counts != Counts() or applyable,
        estimate=sum(step for _, step in _count_changes(changes, drift)),
        exact=exact,
        exact_by_type=by_type,
        module_calls=frozenset(module_calls),
        refreshed_objects=refreshed_objects,
        invocations=tuple(sorted(invocations)),
    )


def _count_changes(changes: list[Change], drift: list[Change]) -> Iterable[tuple[str, int]]:
    """Steps from the stored state's count, by type. The refresh has already added imports and dropped what is gone."""
    for change in changes:
        if step := change.count_change + (change.counted and change.importing):
            yield change.type, step
    for change in drift:
        if change.counted and change.kind == "delete":
            yield change.type, -1
