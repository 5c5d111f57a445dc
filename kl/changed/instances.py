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

from kl.changed.files import Lookup
from kl.changed.inputs import PlanInputs
from kl.config.declarations import Declaration
from kl.config.files import Edit, to_bytes
from kl.config.listing import automatic_variable_files
from kl.config.references import usage_of
from kl.config.syntax import Node
from kl.core.digests import digest
from kl.core.hcl_strings import quote
from kl.core.slicing.units import ModulePath, Unit
from kl.errors import BinaryFailedError
from kl.terraform import scratch
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform

_DECLARATION = ("type", "default", "nullable", "sensitive", "ephemeral")
# The temporary root module lies this many folders deep, so that a path that starts with `../` has somewhere to go.
_DEPTH = 12


class _UnsupportedError(Exception):
    pass


def instance_hashes(
    inputs: PlanInputs, binary: Binary, unit: Unit, lookups: Iterable[Lookup]
) -> dict[str, bytes] | None:
    """By instance key. None if the binary cannot work the `for_each` out. `lookups` has at least the files it reads."""
    # Each value is printed twice. Its plain form shows its type and which parts are sensitive, but hides those parts.
    # Its hash covers them. The random mark separates the entries in the console's output.
    mark = secrets.token_hex(16)
    hashed = "nonsensitive(sensitive(sha256(jsonencode(value))))"
    question = f'[for key, value in local.kl_for_each : ["{mark}:${{base64encode(key)}}", {hashed}, value]]'
    with scratch.folder("kl-for-each-") as folder:
        root = Path(folder, *["root"] * _DEPTH)
        try:
            _write(inputs, unit, root)
            _link(inputs, root, lookups)
        except (_UnsupportedError, OSError):
            return None
        flags = [_anchored(flag, inputs.tree.directory) for flag in inputs.flags]
        try:
            printed = Terraform(binary, inputs.tree.directory, inputs.environ).in_scratch(root).console(question, flags)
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


def _write(inputs: PlanInputs, unit: Unit, root: Path) -> None:
    """One folder for each module on the way to `unit`. Each passes `local.kl_for_each` up to its caller."""
    needed = defaultdict[ModulePath, set[str]](set)
    for each in _read_by_for_each(inputs, unit):
        needed[each.module].add(each.name)
    needed[()] |= {name for name in inputs.tree.root.declared if name.startswith("var.")}
    manifest = []
    for depth in range(len(unit.module) + 1):
        module, folder = unit.module[:depth], Path(*[".kl"] * depth)
        lines = [_declaration(inputs, Unit(module, name)) for name in sorted(needed[module])]
        if module == unit.module:
            value = _copied(inputs, unit, _only(inputs, unit).node.arguments()["for_each"].value)
        else:
            inner = unit.module[: depth + 1]
            call = Unit(inner).call
            given = _only(inputs, call).node.arguments()
            arguments = [_copied(inputs, call, each) for name, each in given.items() if f"var.{name}" in needed[inner]]
            lines += ['module "kl" {', 'source = "./.kl"', *arguments, "}"]
            value = "module.kl.kl_for_each"
        lines += ["locals {", f"kl_for_each = {value}", "}"]
        if depth:
            lines += ['output "kl_for_each" {', "value = local.kl_for_each", "}"]
        (root / folder).mkdir(parents=True)
        (root / folder / "kl.tf").write_bytes(to_bytes("\n".join([*lines, ""])))
        manifest.append({"Key": ".".join(["kl"] * depth), "Source": "./.kl" if depth else "", "Dir": str(folder)})
    (root / ".kl-data" / "modules").mkdir(parents=True)
    (root / ".kl-data" / "modules" / "modules.json").write_text(json.dumps({"Modules": manifest}))


def _copied(inputs: PlanInputs, unit: Unit, node: Node) -> str:
    """The text of a piece of the unit's code, with `path.module` and `terraform.workspace` set to their real values.

    Raises _UnsupportedError if anything else, such as `path.cwd`, would have another value in the temporary folder.
    """
    place = inputs.tree.module_at(unit.module).place
    known = {"path.module": place, "terraform.workspace": inputs.workspace, "tofu.workspace": inputs.workspace}
    usage, edits = usage_of(node), []
    for reference, site in usage.references:
        if reference.name in known and not reference.steps:
            edits.append(Edit(site.node.start, site.node.end, quote(known[reference.name])))
        elif reference.name.startswith(("path.", "terraform.", "tofu.")) and reference.name != "path.root":
            raise _UnsupportedError
    if any(site.node.text == "abspath" for site in usage.calls):
        raise _UnsupportedError
    return _only(inputs, unit).file.text_of(node, edits)


def _read_by_for_each(inputs: PlanInputs, unit: Unit) -> Iterator[Unit]:
    """The variables and locals that the `for_each` reads."""
    references = inputs.tree.module_at(unit.module).references(unit.name, ("for_each",))
    pending = [Unit(unit.module, reference.name) for reference in references]
    seen = set()
    while pending:
        each = pending.pop()
        if each not in seen and each.kind in ("var", "local") and inputs.tree.code(each):
            seen.add(each)
            pending += inputs.tree.graph.reads(each)
            yield each


def _only(inputs: PlanInputs, unit: Unit) -> Declaration:
    if not inputs.tree.module_at(unit.module).is_exact(unit.name):
        raise _UnsupportedError
    return inputs.tree.declarations(unit)[0]


def _declaration(inputs: PlanInputs, unit: Unit) -> str:
    """A variable's validations are left out, since they may read anything. The real plan runs them."""
    node = _only(inputs, unit).node
    if unit.kind == "local":
        return f"locals {{\n{_copied(inputs, unit, node)}\n}}"
    settings = [_copied(inputs, unit, each) for name, each in node.arguments().items() if name in _DECLARATION]
    return "\n".join([f'variable "{unit.name.removeprefix("var.")}" {{', *settings, "}"])


def _link(inputs: PlanInputs, root: Path, lookups: Iterable[Lookup]) -> None:
    """Put the files of variables, and the folders that hold the files that are read, where the binary looks."""
    real = inputs.tree.directory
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
