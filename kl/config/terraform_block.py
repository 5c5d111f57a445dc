"""What a root module's `terraform` blocks say before `init` has run: `required_version` and its like.

Errors in a file are left for the binary to report, since its message is the better one.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kl.config import hcl
from kl.config.listing import config_names, read_source

_OVERRIDE = re.compile(r"(^|_)override\.(tf|tofu)(\.json)?\Z")


def compatible_tofu_versions(folders: list[Path]) -> list[tuple[str, Path]]:
    """Every `language { compatible_with { opentofu = ... } }` in these modules, with its file."""
    found = []
    for folder in folders:
        for path, block in _top_blocks(folder, True, "language", b"compatible_with"):
            if isinstance(block, hcl.Block):
                texts = [each.string("opentofu") for each in block.blocks("compatible_with")]
            else:
                texts = [each.get("opentofu") for each in json_objects(block.get("compatible_with"))]
            found += [(text, path) for text in texts if isinstance(text, str)]
    return found


def module_folders(directory: Path, installed: Mapping[str, str], *, tofu: bool) -> list[Path]:
    """The root, and the folder of each module that it calls, however deep.

    `installed` has the folders that `init` recorded. It also lists modules that are no longer called.
    """
    pending = [("", directory)]
    seen = {os.path.realpath(directory)}
    for prefix, folder in pending:
        followed = set()
        for name, source in _module_calls(folder, tofu).items():
            if source in followed:
                continue
            if source.startswith(("./", "../")):
                followed.add(source)
                child = folder / source
            elif prefix + name in installed:
                child = directory / installed[prefix + name]
            else:
                continue
            if (real := os.path.realpath(child)) not in seen and os.path.isdir(real):
                seen.add(real)
                pending.append((f"{prefix}{name}.", child))
    return [folder for _, folder in pending]


def _module_calls(directory: Path, tofu: bool) -> dict[str, str]:
    calls: dict[str, Any] = {}
    for _, block in _top_blocks(directory, tofu, "module", b"source"):
        if isinstance(block, hcl.Block):
            sources = [(name, block.string("source")) for name in block.labels[:1]]
        else:
            sources = [(name, body.get("source")) for name, value in block.items() for body in json_objects(value)]
        calls |= {name: source for name, source in sources if isinstance(source, str)}
    return calls


def own_versions(directory: Path, *, tofu: bool) -> list[tuple[str, Path]]:
    """One module's `required_version`s, each with its file. One in an override file replaces all before it."""
    found: list[tuple[str, Path]] = []
    for path, block in terraform_blocks(directory, tofu, b"required_version"):
        text = block.string("required_version") if isinstance(block, hcl.Block) else block.get("required_version")
        if isinstance(text, str):
            if _OVERRIDE.search(path.name):
                found = [each for each in found if each[1] == path]
            found.append((text, path))
    return found


def terraform_blocks(directory: Path, tofu: bool, *words: bytes) -> Iterator[tuple[Path, hcl.Block | dict[str, Any]]]:
    """Those of the files that hold one of these words, with override files last."""
    return _top_blocks(directory, tofu, "terraform", *words)


def _top_blocks(
    directory: Path, tofu: bool, kind: str, *words: bytes
) -> Iterator[tuple[Path, hcl.Block | dict[str, Any]]]:
    for name in sorted(config_names(directory, tofu_files=tofu), key=lambda name: bool(_OVERRIDE.search(name))):
        try:
            source = read_source(directory, name)
            if kind.encode() not in source or not any(word in source for word in words):
                continue
            path = directory / name
            if name.endswith(".json"):
                blocks = [each for top in json_objects(json.loads(source)) for each in json_objects(top.get(kind))]
                yield from ((path, block) for block in blocks)
            else:
                yield from ((path, block) for block in hcl.parse(source, name, strict=False).blocks(kind))
        except (OSError, ValueError, RecursionError):
            continue


def json_objects(value: Any) -> list[dict[str, Any]]:
    """JSON syntax lets a block be an object or a list of them."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
