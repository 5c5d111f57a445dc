"""Objects that may hold a copy of a secret which has been replaced since, so that its text is known nowhere.

In a change, the new value gives such a copy away, because it holds the new secret. A destroyed object has no new value.
"""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from kl.core.addresses import without_keys
from kl.core.state import noise
from kl.core.state.model import State
from kl.core.state.remote_state import IDENTIFIER

_IDENTIFYING = re.compile(r"(\w+_)?(id|arn|name|identifier|region|zone|type|class)s?|bucket|filename|tags|tags_all")


class StaleCopies:
    """`holders` are the addresses of objects that hold a secret. `variables` names the root's secret variables."""

    def __init__(
        self, root: dict[str, Any], states: Iterable[State], holders: Iterable[str], variables: Collection[str]
    ) -> None:
        self._root, self._states, self._variables = root, states, variables
        self._holders = set(map(without_keys, holders))

    def are_possible_in(self, address: str) -> bool:
        block = without_keys(address)
        if self._variables and block not in self._without_variables:
            return True
        return any(map(self._may_be_source, self._dependencies.get(block, ())))

    def _may_be_source(self, block: str) -> bool:
        """Nothing is known of a block that has left the state."""
        is_unknown = block not in self._dependencies
        return is_unknown or block in self._holders or (bool(self._variables) and block not in self._without_variables)

    @cached_property
    def _dependencies(self) -> dict[str, set[str]]:
        """A state lists indirect dependencies too."""
        found: dict[str, set[str]] = {}
        for state in self._states:
            for block, instance in state.objects():
                found.setdefault(without_keys(block.address), set()).update(instance.dependencies)
        return found

    @cached_property
    def _without_variables(self) -> set[str]:
        """The configured blocks and root outputs that cannot use a secret variable directly."""
        found, modules = set(), [("", self._root)]
        for prefix, module in modules:
            calls = module.get("module_calls") or {}
            modules += [(f"{prefix}module.{name}.", call.get("module") or {}) for name, call in calls.items()]
            blocks = {each["address"]: each.get("expressions") for each in module.get("resources") or []}
            blocks |= {f"output.{name}": each for name, each in (module.get("outputs") or {}).items()}
            for name, expressions in blocks.items():
                references = (value for path, value in noise.scalars(expressions) if path[-2:-1] == ("references",))
                if not any(self._may_be_variable(str(each), in_root=not prefix) for each in references):
                    found.add(prefix + name)
        return found

    def _may_be_variable(self, reference: str, *, in_root: bool) -> bool:
        """A plan does not say what a local or `each` is made of."""
        kind, name, *_ = *re.split(r"[.\[]", reference), ""
        if kind == "var":
            return not in_root or name in self._variables
        return kind in ("local", "module", "each")


def is_safe(name: str, value: Any) -> bool:
    """Whether an attribute only says which object this is, or has no free text. A map's keys are text too."""
    return bool(_IDENTIFYING.fullmatch(name)) or (
        not isinstance(value, dict)
        and all(
            all(isinstance(step, int) for step in path) and (not isinstance(each, str) or IDENTIFIER.fullmatch(each))
            for path, each in noise.scalars(value)
        )
    )
