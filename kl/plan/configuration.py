"""The outline of a plan's `configuration`: which blocks and module calls are declared."""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct, field


class _Repeatable(Struct, kw_only=True):
    count_expression: Raw = field(default_factory=Raw)
    for_each_expression: Raw = field(default_factory=Raw)

    @property
    def has_instances(self) -> bool:
        count = bytes(self.count_expression)
        return not self.for_each_expression and (not count or bool(re.search(rb'"constant_value":\s*[1-9]', count)))


class _Block(_Repeatable):
    address: str = ""
    mode: str = ""


class ModuleConfiguration(Struct):
    resources: list[_Block] = []
    module_calls: "dict[str, _Call]" = {}

    def certain_blocks(self) -> Iterator[str]:
        """Managed blocks that have an instance whatever the variables are."""
        pending = [("", self)]
        while pending:
            path, module = pending.pop()
            yield from (path + b.address for b in module.resources if b.mode == "managed" and b.has_instances)
            pending += [(f"{path}module.{n}.", c.module) for n, c in module.module_calls.items() if c.has_instances]


class _Call(_Repeatable):
    module: ModuleConfiguration = field(default_factory=ModuleConfiguration)


class Configuration(Struct):
    root_module: ModuleConfiguration = field(default_factory=ModuleConfiguration)
