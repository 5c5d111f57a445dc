"""Resource and module addresses, which print as they parse."""

import json
import re
from typing import NamedTuple

from kl.core.hcl_strings import quote, unescape
from kl.errors import InvalidInputError

Key = int | str | None

_STEP = re.compile(r'\s*([^\s.\[\]"]+)\s*(?:\[\s*(\d{1,18}|"(?:[^"\\]|\\.)*")\s*\])?\s*(\.|\Z)', re.DOTALL)
_KEY = re.compile(r'\[(?:\d+|"(?:[^"\\]|\\.)*")\]', re.DOTALL)
_DEPOSED = re.compile(r" \(deposed [^\]]*\)\Z")


def key_suffix(key: Key) -> str:
    """An instance key as the binaries print it: `[0]`, `["a"]` or nothing."""
    if key is None:
        return ""
    if isinstance(key, int):
        return f"[{key}]"
    return f"[{quote(key)}]"


def without_keys(address: str) -> str:
    """The address of the configuration block behind an instance."""
    return _KEY.sub("", address) if "[" in address else address


def unit_of(address: str) -> str:
    """The root module's block that an address lies in: `module.a`, `data.t.n`, `t.n` or `output.n`."""
    parts = address.partition("[")[0].split(".", 3)
    return ".".join(parts[: 3 if parts[0] in ("data", "ephemeral") else 2])


class Step(NamedTuple):
    name: str
    key: Key = None

    def __str__(self) -> str:
        return f"module.{self.name}{key_suffix(self.key)}"


class Address(NamedTuple):
    """A module call or instance when `type` is empty, else a resource block or instance."""

    module: tuple[Step, ...] = ()
    mode: str = "managed"
    type: str = ""
    name: str = ""
    key: Key = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        steps = _steps(text)
        module: list[Step] = []
        while len(steps) >= 2 and steps[0] == Step("module"):
            module.append(steps[1])
            steps = steps[2:]
        if module and not steps:
            return cls(tuple(module))
        mode = "managed"
        if len(steps) == 3 and steps[0] in (Step("data"), Step("ephemeral"), Step("resource")):
            mode = "managed" if steps[0].name == "resource" else steps[0].name
            steps = steps[1:]
        if len(steps) != 2 or steps[0].key is not None or steps[0].name == "data":
            raise _invalid(text)
        return cls(tuple(module), mode, steps[0].name, steps[1].name, steps[1].key)

    @classmethod
    def of_object(cls, text: str) -> "Address":
        """The instance of a stored object, whose address may end in `(deposed KEY)`."""
        return cls.parse(_DEPOSED.sub("", text))

    @property
    def module_path(self) -> str:
        return ".".join(map(str, self.module))

    @property
    def block(self) -> "Address":
        """The resource block in its module instance: one row of a stored state."""
        return self._replace(key=None)

    def contains(self, other: "Address") -> bool:
        """Whether `-target` with this address selects `other`. A last step without a key covers every key."""
        if self.type:
            return self.block == other.block and self.key in (None, other.key)
        depth = len(self.module)
        if len(other.module) < depth or self.module[:-1] != other.module[: depth - 1]:
            return False
        mine, theirs = self.module[-1], other.module[depth - 1]
        return mine.name == theirs.name and mine.key in (None, theirs.key)

    def __str__(self) -> str:
        if not self.type:
            return self.module_path
        return block_address(self.module_path, self.mode, self.type, self.name) + key_suffix(self.key)


def block_address(module: str, mode: str, type_: str, name: str) -> str:
    return f"{module + '.' if module else ''}{'' if mode == 'managed' else mode + '.'}{type_}.{name}"


def _steps(text: str) -> list[Step]:
    steps, position = [], 0
    while match := _STEP.match(text, position):
        name, key, dot = match.groups()
        if key is not None:
            key = unescape(key[1:-1]) if key.startswith('"') else int(key)
        steps.append(Step(name, key))
        if not dot:
            return steps
        position = match.end()
    raise _invalid(text)


def _invalid(text: str) -> InvalidInputError:
    return InvalidInputError(
        f"{json.dumps(text[:200])} is not a resource or module address.",
        """Write it like aws_instance.web or module.app["a"].aws_instance.web[0]. A shell needs that in quotes.""",
    )
