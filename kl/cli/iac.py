"""`kl iac`: which binary runs, which are here, and which have written to the server."""

import os
from typing import Annotated, Any

import typer

from kl.cli import options
from kl.cli.terminal import output
from kl.cli.terminal.meter import meter
from kl.core.api import platform
from kl.errors import BinaryNotFoundError, UsageError
from kl.terraform.binaries import install as store
from kl.terraform.binaries import toolchain
from kl.terraform.binaries.binary import Binary
from kl.terraform.binaries.pins import TESTED, parse_pin, support_level
from kl.terraform.binaries.resolve import FAMILY_OF, Finder
from kl.terraform.binaries.versions import TITLES


def _facts(binary: Binary) -> dict[str, Any]:
    support = support_level(binary.family, binary.version)
    return {"family": binary.family, "version": binary.version, "path": str(binary.path), "support": support}


def which(
    directory: options.Directory = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    json: options.Json = False,
) -> None:
    """Show the binary that kl runs here, why, and how well it is supported."""
    binary = options.open_context(directory, terraform_bin=terraform_bin, iac_version=iac_version).binary
    facts = _facts(binary)
    if json:
        return output.show_json(facts | {"reason": binary.reason})
    support = facts["support"]
    if support != "supported":
        support += f" (CI runs {', '.join(TESTED[binary.family])})"
    rows = [("Binary", binary.title), ("Path", binary.path), ("Reason", binary.reason), ("Support", support)]
    return output.show(output.table(["", ""], rows))


def list_(directory: options.Directory = None, json: options.Json = False) -> None:
    """List the binaries that kl can find. A star marks the one that it runs here."""
    context = options.open_context(directory)
    named = context.settings.bin
    found = list(Finder(context.directory, os.environ, context.warn).installed(named.value if named else None))
    try:
        chosen = context.binary.path
    except BinaryNotFoundError:
        chosen = None
    rows = [_facts(binary) | {"found_in": each.place, "selected": binary.path == chosen} for each, binary in found]
    if json:
        output.show_json({"binaries": rows})
    elif rows:
        cells = [
            ["*" if row["selected"] else "", *map(row.get, ("family", "version", "support", "found_in", "path"))]
            for row in rows
        ]
        output.show(output.table(["", "Name", "Version", "Support", "Found in", "Path"], cells))
        if chosen is None:
            output.note("None of these fits this directory. `kl iac which` says why.")
    else:
        output.note(f"No binary is found. Get one with {toolchain.install_hint('tofu', TESTED['tofu'][-1])}.")


def install(
    name: Annotated[str, typer.Argument(metavar="NAME", help="terraform or tofu.")],
    version: Annotated[
        str, typer.Argument(metavar="VERSION", help="Exact, a series like 1.9, a constraint or latest.")
    ],
    json: options.Json = False,
) -> None:
    """Install a release from conda-forge into kl's own store."""
    family = FAMILY_OF.get(name.lower())
    if family is None:
        raise UsageError(f"kl cannot install {name!r}.", "NAME is terraform or tofu.")
    pin = parse_pin(version, "VERSION")
    if pin.obeys_required_version or pin.prefer == "path":
        raise UsageError(f"{version} names no release to install.", "Give a version, a constraint or latest.")
    with meter(f"Looking for {TITLES[family]} {pin.text}"):
        release = store.pick_release(family, pin)
    binary = present = store.installed(family, release)
    if binary is None:
        with meter(f"Installing {TITLES[family]} {release} from conda-forge"):
            binary = store.install(family, release)
    if json:
        output.show_json(_facts(binary) | {"already_installed": present is not None})
    else:
        output.show(f"{binary.title} is {'already ' if present else ''}installed at {binary.path}")


def versions(
    limit: Annotated[int, typer.Option(min=1, max=platform.MAX_IAC_VERSIONS, metavar="N", help="Show this many.")] = 50,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Show which binary versions have written to the server, latest first. Only for an admin of the whole server."""
    with options.open_context(server=server).api as api:
        reply = api.call(platform.IAC_VERSIONS, platform.ListIacVersions(limit))
    if json:
        output.show_json(reply)
    elif reply.versions:
        rows = [[each.terraform_version, f"{each.count:,}", output.when(each.last_seen_at)] for each in reply.versions]
        output.show(output.table(["Version", "Writes", "Last seen"], rows, right=["Writes"]))
    else:
        output.note("No state has been written yet.")
