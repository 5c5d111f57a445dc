"""Which values of a state must not be shown. Every view asks `hidden_paths`.

marked: the state says so, in this version or a later one.
copy: it holds the text of a marked value, here or in another state's outputs.
likely: its name or form says so. Older releases do not record what a provider's schema calls sensitive.
"""

import base64
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, quote_plus

import msgspec

from kl.core.addresses import key_suffix
from kl.core.state import remote_state
from kl.core.state.model import Instance, ResourceBlock, State, decode
from kl.core.state.remote_state import PublicOutputs, RemoteRead

Path = tuple[str | int, ...]
Reason = Literal["marked", "copy", "likely"]
MASK = "(sensitive)"

# A very short secret also occurs by chance in ordinary values. Masking a known word would then give the secret away.
_MIN_EQUAL, _MIN_INSIDE = 4, 6
_FEW_NEEDLES = 100
# In place of a type. A provider could name a resource type `output`, but not this.
_OUTPUT = "(output)"
_NAME = re.compile(r"[A-Za-z_][\w-]*")
_MARKS = re.compile(rb'"sensitive_attributes"\s*:\s*(?!\s|\[\s*\]|null)')
_REMOTE_STATE = f'"{remote_state.TYPE}"'.encode()
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|token|credentials?|connection_?string|kube_?(admin_)?config"
    r"|(private|api|access|secret|client|primary|secondary|master)_?key)"
    r"(_(pem|pem_pkcs8|openssh|raw|base64|string|binary|data|value|hash))?\Z|\Asensitive_",
    re.IGNORECASE,
)
# A quote ends the URL, or a port and a later mail address in one line of JSON would pass for a password.
URL_PASSWORD = re.compile(r'://[^/@\s:"]*:([^/@\s"]+)@')
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")
_SECRET_ATTRIBUTES = {
    "aws_ssm_parameter": ("value",),
    "azurerm_key_vault_secret": ("value",),
    # They repeat the release's values, the sensitive ones too, in another notation.
    "helm_release": ("metadata", "manifest"),
    "kubernetes_secret": ("data", "binary_data"),
    "kubernetes_secret_v1": ("data", "binary_data"),
    "local_sensitive_file": ("content", "content_base64"),
    "random_bytes": ("base64", "hex"),
    "random_password": ("result", "bcrypt_hash"),
    # Another state's sensitive outputs arrive here without their marks.
    "terraform_remote_state": ("outputs",),
    "vault_generic_secret": ("data", "data_json"),
    "vault_kv_secret_v2": ("data", "data_json"),
}


class Values(NamedTuple):
    """An object's attributes, or an output under the name `value`, with the paths that the state marks."""

    tree: Any
    marks: frozenset[Path]
    type: str = ""
    address: str = ""

    @classmethod
    def of_instance(cls, block: ResourceBlock, instance: Instance) -> "Values":
        attributes, flat = instance.get("attributes"), instance.get("attributes_flat")
        tree = _unwrapped(attributes) if attributes is not None else flat or {}
        paths = instance.get("sensitive_attributes") or []
        steps: list[Path] = [_steps(path) for path in paths] if isinstance(paths, list) else [()]
        values = cls.of_object(block.type, block.address_of(instance), tree, steps)
        return values._replace(marks=frozenset(_reachable(tree, path) for path in values.marks))

    @classmethod
    def of_object(cls, type_: str, address: str, tree: Any, marks: list[Path]) -> "Values":
        if type_ == "terraform_data":
            marks = marks + [("output", *path[1:]) for path in marks if path[:1] == ("input",)]
        return cls(tree, frozenset(marks), type_, address)

    @classmethod
    def of_output(cls, name: str, raw: bytes | msgspec.Raw) -> "Values":
        output = decode(raw)
        value = output.get("value") if isinstance(output, dict) else output
        return cls.of_output_value(name, value, is_marked=is_sensitive_output(output))

    @classmethod
    def of_output_value(cls, name: str, value: Any, *, is_marked: bool) -> "Values":
        marks: list[Path] = [("value",)] if is_marked else []
        return cls({"value": value}, frozenset(marks), _OUTPUT, f"output.{name}")


def is_sensitive_output(output: Any) -> bool:
    return not isinstance(output, dict) or output.get("sensitive") not in (None, False)


def has_marks(block: bytes) -> bool:
    """A quick test that spares decoding the blocks that `Secrets.of` has no use for."""
    return _MARKS.search(block) is not None or _REMOTE_STATE in block


def _unwrapped(node: Any) -> Any:
    """An attribute of no fixed type is stored as {value, type}, and sensitive paths step over that wrapper."""
    if isinstance(node, list):
        return [_unwrapped(item) for item in node]
    if not isinstance(node, dict):
        return node
    if len(node) == 2 and "value" in node and _is_type(node.get("type")):
        return node["value"]
    return {name: _unwrapped(item) for name, item in node.items()}


def _is_type(spec: Any) -> bool:
    if isinstance(spec, list):
        return len(spec) > 1 and spec[0] in ("list", "set", "map", "object", "tuple")
    return spec in ("string", "number", "bool", "dynamic")


def _steps(path: Any) -> Path:
    steps: list[str | int] = []
    for step in path if isinstance(path, list) else []:
        key = step.get("value") if isinstance(step, dict) else None
        key = key.get("value") if isinstance(key, dict) else key
        if not isinstance(key, str | int):
            break
        steps.append(key)
    return tuple(steps)


def _reachable(node: Any, path: Path) -> Path:
    """The part of a sensitive path that exists. If the rest does not, the whole value at that point is masked."""
    for depth, step in enumerate(path):
        in_list = isinstance(node, list) and isinstance(step, int) and 0 <= step < len(node)
        if not in_list and not (isinstance(node, dict) and step in node):
            return path[:depth]
        node = node[step]
    return path


def _children(node: Any) -> Iterable[tuple[str | int, Any]]:
    return node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()


def leaves(node: Any, stop: Container[Path] = (), path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every scalar and empty collection. The value at a path in `stop` comes whole."""
    if path in stop or not (isinstance(node, dict | list) and node):
        yield path, node
    else:
        for step, child in _children(node):
            yield from leaves(child, stop, (*path, step))


def value_at(node: Any, path: Path) -> Any:
    for step in path:
        node = node[step]
    return node


def holds_something(node: Any) -> bool:
    return any(value not in (None, "", [], {}) for _, value in leaves(node))


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def path_text(path: Path) -> str:
    """`tags.Name`, `ingress[0].port` or `labels["a/b"]`."""
    parts = (f".{step}" if isinstance(step, str) and _NAME.fullmatch(step) else key_suffix(step) for step in path)
    return "".join(parts).removeprefix(".")


def marked_values(state: State) -> Iterator[Values]:
    """The objects and outputs that may mark something."""
    yield from (Values.of_output(name, raw) for name, raw in state.outputs.items())
    for block in state.blocks:
        if has_marks(block.raw):
            yield from (Values.of_instance(block, instance) for instance in block.instances)


def secret_inputs(read: RemoteRead, public_outputs: PublicOutputs) -> Values:
    """What a state has read from another's outputs, unless it is among `public_outputs`."""
    return Values(remote_state.secret_values(read, public_outputs, _SECRET_NAME.search), marks=frozenset([()]))


def secret_sources(state: State, public_outputs: PublicOutputs) -> Iterator[Values]:
    yield from marked_values(state)
    yield from (secret_inputs(read, public_outputs) for read in remote_state.remote_reads(state.blocks))


class Secrets:
    """The text of marked values, by which their unmarked copies are known, and the paths where they are marked.

    A text that is `harmless` is masked only where it is marked.
    """

    def __init__(self, sources: Iterable[Values] = (), *, harmless: Callable[[str], object] = lambda _: False) -> None:
        self._whole = set[str]()
        self._marks: dict[str, frozenset[Path]] = {}
        for values in sources:
            if values.marks and values.address:
                self._marks[values.address] = self.marks_of(values)
            texts = (
                as_text(value).strip() for path in values.marks for _, value in leaves(value_at(values.tree, path))
            )
            self._whole.update(text for text in texts if len(text) >= _MIN_EQUAL and not harmless(text))
        self._whole -= {"true", "false", "null"}
        self._needles = {form for text in self._whole if len(text) >= _MIN_INSIDE for form in _forms(text)}
        self._by_start: dict[str, list[str]] = {}
        for needle in self._needles:
            self._by_start.setdefault(needle[:_MIN_INSIDE], []).append(needle)
        self._seen: dict[str, bool] = {}

    @classmethod
    def of(cls, *states: State, public_outputs: PublicOutputs = lambda _: None) -> "Secrets":
        return cls(values for state in states for values in secret_sources(state, public_outputs))

    def marks_of(self, values: Values) -> frozenset[Path]:
        """A path that one version marks held a secret in the versions before it too."""
        return values.marks.union(self._marks.get(values.address, ()))

    def __bool__(self) -> bool:
        return bool(self._whole)

    def inside(self, text: str) -> bool:
        if text not in self._seen:
            needles: Iterable[str] = self._needles
            if len(self._needles) > _FEW_NEEDLES:
                starts = {text[i : i + _MIN_INSIDE] for i in range(len(text) - _MIN_INSIDE + 1)}
                needles = (needle for start in starts for needle in self._by_start.get(start, ()))
            self._seen[text] = text.strip() in self._whole or any(needle in text for needle in needles)
        return self._seen[text]


def _forms(text: str) -> set[str]:
    """The text as it looks after `jsonencode`, `urlencode` or `base64encode` of something that holds it."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    for_html = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", escaped)
    data = text.encode()
    # Base64 works in groups of three bytes, so the text can sit at three offsets.
    groups = (data[skip : skip + (len(data) - skip) // 3 * 3] for skip in range(3))
    forms = {text, escaped, for_html, quote(text, safe=""), quote_plus(text)}
    forms |= {base64.b64encode(data).decode(), *(base64.b64encode(group).decode() for group in groups)}
    return {form for form in forms if len(form) >= _MIN_INSIDE}


def hidden_paths(values: Values, secrets: Secrets) -> dict[Path, Reason]:
    """The outermost paths to mask, and why."""
    hidden: dict[Path, Reason] = {}
    known = _SECRET_ATTRIBUTES.get(values.type, ())
    marks = secrets.marks_of(values)

    def visit(node: Any, path: Path, name: str) -> None:
        if path in marks:
            hidden[path] = "marked"
        elif secrets and _is_copy(node, secrets, is_root=not path):
            hidden[path] = "copy"
        elif (len(path) == 1 and name in known) or (isinstance(node, str) and _looks_secret(name, node)):
            hidden[path] = "likely"
        else:
            for step, child in _children(node):
                visit(child, (*path, step), _name_of(node, step) if isinstance(step, str) else name)

    if values.type == _OUTPUT:
        # An output called db_password is masked like an attribute of that name.
        visit(values.tree["value"], ("value",), values.address.removeprefix("output."))
    else:
        visit(values.tree, (), "")
    return hidden


def _looks_secret(name: str, text: str) -> bool:
    return bool(text and (_SECRET_NAME.search(name) or URL_PASSWORD.search(text) or _PRIVATE_KEY.search(text)))


def _name_of(parent: dict[str, Any], key: str) -> str:
    """In a pair such as {name = "DB_PASSWORD", value = "..."}, the value goes by the pair's name."""
    name = parent.get("name") or parent.get("key")
    return name if key == "value" and isinstance(name, str) else key


def holds_secret(values: Values, secrets: Secrets) -> bool:
    """Whether any part is marked or is a copy, whatever its name."""

    def has_copy(node: Any) -> bool:
        return _is_copy(node, secrets, is_root=False) or any(has_copy(child) for _, child in _children(node))

    return bool(values.marks) or any(has_copy(child) for _, child in _children(values.tree))


def _is_copy(node: Any, secrets: Secrets, *, is_root: bool) -> bool:
    if isinstance(node, dict):
        # The root's keys are the provider's attribute names. Deeper ones may be data.
        return not is_root and any(map(secrets.inside, node))
    return not isinstance(node, list) and secrets.inside(as_text(node))


def masked(node: Any, hidden: Container[Path], path: Path = ()) -> Any:
    if path in hidden:
        return MASK
    if isinstance(node, dict):
        return {name: masked(child, hidden, (*path, name)) for name, child in node.items()}
    if isinstance(node, list):
        return [masked(child, hidden, (*path, index)) for index, child in enumerate(node)]
    return node
