"""How many public root modules need Terraform to tell that nothing has changed. No binary runs here.

    python -m benchmarks.public_roots FOLDER

FOLDER holds checkouts named OWNER+REPOSITORY. A root is a folder that no other calls, and that has a `provider` or
`backend` block or lies in `stages`. A call to a registry or to GitHub leads to the checkout of that name, whatever
its version, and to an empty module if there is none. A variable with no default gets a placeholder.

A root starts Terraform in every run if kl cannot tell whether one of its blocks has changed. It also plans a slice
if that takes a refresh or an apply, as for a block that expires. With no state to tell, every block is taken to have
one instance, although most of a public module's are switched off.
"""

import argparse
import json
import os
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from kl.changed.inputs import PlanInputs
from kl.changed.keys import keys_of
from kl.config.modules import Tree
from kl.errors import InvalidInputError

_CALL = re.compile(r'^module\s+"([^"]+)"\s*\{.*?^\s*source\s*=\s*"([^"]+)"', re.MULTILINE | re.DOTALL)
_ROOT = re.compile(r'^(?:provider|\s+backend)\s+"', re.MULTILINE)
_VARIABLE = re.compile(r'^variable\s+"([^"]+)"\s*\{(.*?)^\}|^variable\s+"([^"]+)"\s*\{()\}', re.MULTILINE | re.DOTALL)
_GITHUB = re.compile(r".*github\.com[/:]([^/]+)/([^/?]+?)(?:\.git)?(?://?([^?]*))?(?:\?.*)?")
_REGISTRY = re.compile(r"([\w-]+)/([\w-]+)/(\w+)(?://(.*))?")


def _code(directory):
    return "\n".join(path.read_text(errors="replace") for path in sorted(directory.glob("*.tf")) if path.is_file())


def _called(folder, directory, source):
    """None for a module that is not at hand."""
    if source.startswith("."):
        path = directory / source
    elif match := _GITHUB.fullmatch(source):
        path = folder / f"{match[1]}+{match[2]}" / (match[3] or "")
    elif match := _REGISTRY.fullmatch(source):
        path = folder / f"{match[1]}+terraform-{match[3]}-{match[2]}" / (match[4] or "")
    else:
        return None
    return path.resolve() if path.is_dir() else None


def roots_in(folder, checkout):
    code = {path: _code(path) for path in sorted({each.parent for each in checkout.resolve().rglob("*.tf")})}
    called = {_called(folder, path, source) for path, text in code.items() for _, source in _CALL.findall(text)}
    return [
        path
        for path, text in code.items()
        if (_ROOT.search(text) or path.parent.name == "stages") and path not in called
        if {"deprecated", "tests", "mixins"}.isdisjoint(path.parts)
    ]


def _install(folder, root, data_dir):
    """Write what `init` would."""
    (empty := data_dir / "modules" / "empty").mkdir(parents=True)
    modules, pending = [], [("", root)]
    for prefix, directory in pending:
        for name, source in _CALL.findall(_code(directory)):
            path = _called(folder, directory, source) or empty
            modules.append({"Key": prefix + name, "Dir": os.path.relpath(path, root)})
            pending.append((f"{prefix}{name}.", path))
    (data_dir / "modules" / "modules.json").write_text(json.dumps({"Modules": modules}))


def _placeholders(root):
    found = {}
    for name, body, bare, _ in _VARIABLE.findall(_code(root)):
        if not re.search(r"^\s{1,2}default\s*=", body, re.MULTILINE):
            type_ = "".join(re.findall(r"^\s*type\s*=\s*(\w+)", body, re.MULTILINE)[:1])
            found[f"TF_VAR_{name or bare}"] = {"list": "[]", "set": "[]", "": "x", "string": "x"}.get(type_, "{}")
    return found


def keys_in(folder, root):
    with tempfile.TemporaryDirectory() as name:
        _install(folder, root, Path(name))
        tree = Tree(root, Path(name), tofu_files=False)
        return keys_of(PlanInputs(tree, [], _placeholders(root) | {"HOME": name}, "default", "a/b/c"), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth root")
    parser.add_argument("--causes", action="store_true", help="list the causes, each with its roots and an example")
    options = parser.parse_args()
    total, causes = Counter(), defaultdict(dict)
    print(
        "| Checkout | Roots | Start Terraform | Plan a slice | Blocks | Evaluated in every run |\n" + "|---" * 6 + "|"
    )
    for checkout in sorted(options.folder.glob("*+*")):
        counts = Counter()
        for root in roots_in(options.folder, checkout)[:: options.every]:
            try:
                keys = keys_in(options.folder, root)
            except (InvalidInputError, OSError) as error:
                counts.update(roots=1, starts=1, slices=1)
                causes[f"no keys: {error}"][root] = ""
                continue
            planned = keys.always | keys.if_stored
            blocks = keys.blocks.keys() - keys.unread.keys()
            slices = keys.needs_slice & planned.keys()
            counts.update(roots=1, starts=int(bool(planned)), slices=int(bool(slices)))
            counts.update(blocks=len(blocks), planned=len(blocks & planned.keys()))
            for address, why in planned.items():
                source = re.search(r"(?:^|\.)(data\.\w+)\.[\w-]+$", address)
                causes[f"{source[1]}: {why}" if source and why.startswith("it ") else why].setdefault(root, address)
        total += counts
        print(_row(checkout.name, counts), flush=True)
    print(_row("All", total))
    for why, roots in sorted(causes.items(), key=lambda each: -len(each[1])) if options.causes else ():
        print(f"{len(roots):4} {why}\n     {' '.join(map(str, next(iter(roots.items()))))}")


def _row(name, counts):
    return f"| {name} | " + "".join(
        f"{counts[each]:,} | " for each in ("roots", "starts", "slices", "blocks", "planned")
    )


if __name__ == "__main__":
    main()
