"""A hash for each value of a `for_each`, so that one edited key need not plan every instance.

The binary works the values out, in a small configuration that holds only the variables and locals that the `for_each`
reads. It has no resource, so no provider starts. No value leaves memory.
"""

import base64
import json
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from kl.changed.code import Code
from kl.changed.facts import facts_of
from kl.changed.files import Lookup
from kl.config import hcl
from kl.config.listing import automatic_variable_files
from kl.config.syntax import UnreadableError, parse_body
from kl.core.addresses import key_suffix
from kl.core.slicing.row_hashes import digest
from kl.core.slicing.units import ModulePath, Unit
from kl.errors import BinaryFailedError
from kl.terraform import scratch
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform

_DECLARATION = ("type", "default", "nullable", "sensitive", "ephemeral")
_SURROUNDINGS = re.compile(r"(?<![\w.-])(?:(path\.module)|(?:terraform|tofu)\.workspace)(?![\w-])")
# The temporary root module lies this many folders deep, so that a path that starts with `../` has somewhere to go.
_DEPTH = 12


class _UnsupportedError(Exception):
    pass


def instance_hashes(code: Code, binary: Binary, unit: Unit, lookups: Iterable[Lookup]) -> dict[str, bytes] | None:
    """By instance key. None if the binary cannot work the `for_each` out. `lookups` has at least the files it reads."""
    # Each value is printed twice. Its plain form shows its type and which parts are sensitive, but hides those parts.
    # Its hash covers them. The random mark separates the entries in the console's output.
    mark = secrets.token_hex(16)
    hashed = "nonsensitive(sensitive(sha256(jsonencode(value))))"
    question = f'[for key, value in local.kl_for_each : ["{mark}:${{base64encode(key)}}", {hashed}, value]]'
    with scratch.folder("kl-for-each-") as folder:
        root = Path(folder, *["root"] * _DEPTH)
        try:
            _write(code, unit, root)
            _link(code, root, lookups)
        except (_UnsupportedError, UnreadableError, OSError):
            return None
        flags = [_anchored(flag, code.tree.directory) for flag in code.flags]
        try:
            printed = Terraform(binary, code.tree.directory, code.environ).in_scratch(root).console(question, flags)
        except BinaryFailedError:
            return None
    if "(known after apply)" in printed:
        return None
    before, *entries = re.split(rf'"{mark}:([^"]*)",', printed)
    if not re.search(r"^\[\s*(?:\[\s*|\]\s*)\Z", before, re.MULTILINE):
        return None
    # The last line of an entry opens the next one, or closes the list.
    values = [text.rstrip().rpartition("\n")[0] for text in entries[1::2]]
    return {
        base64.b64decode(key).decode(): digest(text.encode()) for key, text in zip(entries[::2], values, strict=True)
    }


def _anchored(flag: str, directory: Path) -> str:
    kind, _, path = flag.partition("=")
    return f"{kind}={directory / path}" if kind == "-var-file" else flag


def _write(code: Code, unit: Unit, root: Path) -> None:
    """One folder for each module on the way to `unit`. Each passes `local.kl_for_each` up to its caller."""
    needed = defaultdict[ModulePath, set[str]](set)
    for each in _inputs(code, unit):
        needed[each.module].add(each.name)
    needed[()] |= {name for name in code.module(()).declared if name.startswith("var.")}
    manifest = []
    for depth in range(len(unit.module) + 1):
        module, folder = unit.module[:depth], Path(*[".kl"] * depth)
        lines = [_declaration(code, Unit(module, name)) for name in sorted(needed[module])]
        if module == unit.module:
            value = _block(code, unit).attributes()["for_each"].expression
        else:
            inner = unit.module[: depth + 1]
            given = _block(code, Unit(inner).call).attributes()
            arguments = [each.text for name, each in given.items() if f"var.{name}" in needed[inner]]
            lines += ['module "kl" {', 'source = "./.kl"', *arguments, "}"]
            value = "module.kl.kl_for_each"
        lines += ["locals {", f"kl_for_each = {value}", "}"]
        if depth:
            lines += ['output "kl_for_each" {', "value = local.kl_for_each", "}"]
        text = _as_in_the_real_directory("\n".join([*lines, ""]), code.place(module), code.workspace)
        (root / folder).mkdir(parents=True)
        (root / folder / "kl.tf").write_text(text, encoding="utf-8")
        manifest.append({"Key": ".".join(["kl"] * depth), "Source": "./.kl" if depth else "", "Dir": str(folder)})
    (root / ".kl-data" / "modules").mkdir(parents=True)
    (root / ".kl-data" / "modules" / "modules.json").write_text(json.dumps({"Modules": manifest}))


def _as_in_the_real_directory(text: str, place: str, workspace: str) -> str:
    """Replace `path.module` and `terraform.workspace` with their real values.

    Raises _UnsupportedError if anything else, such as `path.cwd`, would have another value in the temporary folder.
    """
    text = _SURROUNDINGS.sub(lambda match: key_suffix(place if match[1] else workspace)[1:-1], text)
    facts = facts_of(parse_body(text))
    if facts.places - {"path.root", "pathexpand"} or any(
        n.startswith(("terraform.", "tofu.")) for n in facts.references
    ):
        raise _UnsupportedError
    return text


def _inputs(code: Code, unit: Unit) -> Iterator[Unit]:
    """The variables and locals that the `for_each` reads."""
    references = code.module(unit.module).references(unit.name, ("for_each",))
    pending = [Unit(unit.module, reference.name) for reference in references]
    seen = set()
    while pending:
        each = pending.pop()
        if each not in seen and each.kind in ("var", "local") and code.bodies(each):
            seen.add(each)
            pending += code.tree.graph.reads(each)
            yield each


def _item(code: Code, unit: Unit) -> hcl.Block | hcl.Attribute:
    parts = code.tree.parts(unit)
    if len(parts) != 1 or parts[0].item is None:
        raise _UnsupportedError
    return parts[0].item


def _block(code: Code, unit: Unit) -> hcl.Block:
    item = _item(code, unit)
    assert isinstance(item, hcl.Block)
    return item


def _declaration(code: Code, unit: Unit) -> str:
    """A variable's validations are left out, since they may read anything. The real plan runs them."""
    if unit.kind == "local":
        return f"locals {{\n{_item(code, unit).text}\n}}"
    settings = [each.text for name, each in _block(code, unit).attributes().items() if name in _DECLARATION]
    return "\n".join([f'variable "{unit.name.removeprefix("var.")}" {{', *settings, "}"])


def _link(code: Code, root: Path, lookups: Iterable[Lookup]) -> None:
    """Put the files of variables, and the folders that hold the files that are read, where the binary looks."""
    real = code.tree.directory
    for path in automatic_variable_files(real):
        (root / path.name).symlink_to(path)
    for lookup in lookups:
        if os.path.isabs(lookup.path) or lookup.path.startswith("~"):
            continue
        parts = Path(os.path.normpath(os.path.join(lookup.path, lookup.pattern))).parts
        up = parts.count("..")
        # Of a pattern, only a first step that is a plain name can be linked. A folder of `.tf` files must not be.
        if up >= min(_DEPTH, len(parts)) or re.search(r"[*?{\[\\]|\.(?:tf|tofu)(?:\.json)?\Z", parts[up]):
            raise _UnsupportedError
        link = Path(os.path.normpath(root.joinpath(*parts[: up + 1])))
        if link.is_dir() and not link.is_symlink():
            raise _UnsupportedError
        if not link.is_symlink():
            link.symlink_to(real.joinpath(*parts[: up + 1]))
