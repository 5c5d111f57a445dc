"""The shadow: a temporary copy of the root module's directory, with only the kept blocks and links to all else."""

import errno
import itertools
import os
import secrets
import shlex
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kl.config.declarations import SETTINGS, cut, declarations_in
from kl.config.files import ConfigFile, Edit
from kl.config.modules import Module, Tree
from kl.config.syntax import Node
from kl.core.hcl_strings import quote
from kl.core.slicing.units import Unit
from kl.plan.model import Plan
from kl.scoped.instances import Narrowed
from kl.terraform import scratch

# Part of the shadow's path. It is random for each process, so that no text of the user's, and no value from an earlier
# run, can be taken for that path.
_MARK = f"kl-shadow-{secrets.token_hex(4)}"

# Stands first on PATH under a program's name, and starts the real program in the real directory. What the program
# makes there, such as a packager's build folder, is then linked into the shadow for the rest of the plan to read.
_LAUNCHER = """#!/bin/sh
PATH={path}
here=$(pwd -P)
case $here in {base}/*) cd "${{here#{base}}}" || exit ;; esac
(exec {program} "$@")
status=$?
for real in {folders}; do
  for made in "$real"/* "$real"/.[!.]*; do
    if [ -e "$made" ] && [ ! -e {base}"$made" ]; then
      PATH=/usr/bin:/bin:$PATH ln -sn "$made" {base}"$made" 2>/dev/null
    fi
  done
done
exit $status
"""


@dataclass(frozen=True)
class Contents:
    """What a shadow keeps: the names in each directory, and the instances of some calls and resources.

    `programs` are those that a plan may run.
    """

    names: Mapping[Module, Collection[str]]
    narrowed: Narrowed
    programs: Collection[str] = ()
    resources: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Shadow:
    """Plan with `-chdir=directory`, and with `environment` on top of the usual one."""

    directory: Path
    environment: dict[str, str]


def shows_in(plan: Plan) -> str | None:
    """A change that holds the shadow's own path. Providers and templates can find it where no scan looks."""
    mark = _MARK.encode()
    return next((change.address for change in plan.changes if mark in bytes(change.change.after)), None)


@contextmanager
def shadow(tree: Tree, contents: Contents, environ: Mapping[str, str]) -> Iterator[Shadow]:
    """Ancestors are mirrored too, so that `../` holds. What a run creates is copied to its real place."""
    with scratch.folder(_MARK) as folder:
        base = folder.resolve() / "root"
        files = _changed_files(tree, contents, base)
        folders = _folders(files)
        for real, below in folders.items():
            _mirror(_under(base, real), real, files.get(real, {}), links=_listing(real) - below)
        environment = {}
        if contents.programs:
            environment["PATH"] = _launchers(base, folders, contents.programs, environ.get("PATH", os.defpath))
        try:
            yield Shadow(_under(base, tree.directory), environment)
        finally:
            for real, below in folders.items():
                _bring_back(_under(base, real), real, ours={*files.get(real, ()), *below})


def _under(base: Path, real: Path) -> Path:
    return base.joinpath(*real.parts[1:])


def _changed_files(tree: Tree, contents: Contents, base: Path) -> dict[Path, dict[str, bytes]]:
    """By real directory. A file that loses every block stays as an empty one, so that listings hold."""
    narrowing = defaultdict[Module, dict[str, Sequence[int | str]]](dict)
    for path, keys in contents.narrowed.items():
        narrowing[tree.module_at(path[:-1])][Unit(path).call.name] = keys
    for address, keys in contents.resources.items():
        narrowing[tree.module_at(Unit.of(address).module)][Unit.of(address).name] = keys
    changed: dict[Path, dict[str, bytes]] = {tree.directory: {}}
    for module, names in contents.names.items():
        for file in module.files if module.can_be_cut else ():
            text = cut(file, names, _edits(file, names, narrowing[module], base))
            if text != file.source:
                changed.setdefault(module.directory, {})[file.name] = text
    return changed


def _edits(
    file: ConfigFile, kept: Collection[str], narrowed: Mapping[str, Sequence[int | str]], base: Path
) -> Iterator[Edit]:
    """Narrow calls and resources to their kept instances, and make `abspath` give the real directory.

    No edit adds a line, so line numbers in errors stay right. A saved plan holds the edited files and the apply runs
    them in the real directory, so each edit must give the same value there.
    """
    for declaration in declarations_in(file):
        name = declaration.names[0]
        if name not in kept or name == SETTINGS:
            continue
        if name in narrowed:
            yield from _narrowing(declaration.node, narrowed[name])
        for call in declaration.usage.calls:
            if call.node.text == "abspath":
                yield from _around(call.node, "replace(", f', {quote(str(base))}, "")')


def _narrowing(call: Node, keys: Sequence[int | str]) -> list[Edit]:
    arguments = call.arguments()
    if "count" in arguments:
        return _around(arguments["count"].value, f"min({len(keys)}, (", "))")
    wanted = ", ".join(f"{quote(str(key))} = true" for key in keys)
    # The binary refuses a list as a `for_each`, but this loop would turn one into a map and hide the mistake. So a
    # numeric key makes the condition null, which is an error too.
    after = f") : key => value if key == tostring(key) ? lookup({{ {wanted} }}, key, false) : null }}"
    return _around(arguments["for_each"].value, "{ for key, value in (", after)


def _around(item: Node, before: str, after: str) -> list[Edit]:
    return [Edit(item.start, item.start, before), Edit(item.end, item.end, after)]


def _folders(changed: Iterable[Path]) -> dict[Path, set[str]]:
    """The directories that cannot be mere links: these and all above them. Each comes with those just below it."""
    folders: dict[Path, set[str]] = {}
    for real in changed:
        folders.setdefault(real, set())
        for below, above in itertools.pairwise([real, *real.parents]):
            folders.setdefault(above, set()).add(below.name)
    return folders


def _mirror(mirror: Path, real: Path, written: Mapping[str, bytes], *, links: set[str]) -> None:
    mirror.mkdir(parents=True, exist_ok=True)
    for name, text in written.items():
        with open(f"{mirror}/{name}", "wb") as file:
            file.write(text)
    for name in links - written.keys():
        os.symlink(os.path.join(real, name), f"{mirror}/{name}")


def _launchers(base: Path, folders: Iterable[Path], programs: Collection[str], path: str) -> str:
    """Returns the PATH that finds them. The program itself gets the user's own."""
    launchers = base.with_name("programs")
    launchers.mkdir()
    words = {"path": shlex.quote(path), "base": shlex.quote(str(base)), "folders": shlex.join(map(str, folders))}
    for program in programs:
        if shutil.which(program, path=path):
            launcher = launchers / program
            launcher.write_text(_LAUNCHER.format(program=shlex.quote(program), **words))
            launcher.chmod(0o700)
            # On a `noexec` mount the launcher would be passed over in silence.
            if not os.access(launcher, os.X_OK):
                raise PermissionError(errno.EACCES, "the temporary directory cannot hold programs")
    return f"{launchers}{os.pathsep}{path}"


def _listing(directory: Path) -> set[str]:
    with suppress(PermissionError):  # A home's parent may let us through and not let us look.
        return set(os.listdir(directory))
    return set()


def _bring_back(mirror: Path, directory: Path, ours: set[str]) -> None:
    """Copy what the plan made in the shadow, such as an archive, to the real directory. kl itself made `ours`."""
    with os.scandir(mirror) as entries:
        created = [entry for entry in entries if not entry.is_symlink() and entry.name not in ours]
    for entry in created:
        if entry.is_dir():
            shutil.copytree(entry, directory / entry.name, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(entry, directory / entry.name)
