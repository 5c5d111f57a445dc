"""Asking an executable what it is.

Only a real binary's answer is cached. A version manager's shim starts another release in each directory.
"""

import contextlib
import mmap
import os
import re
import subprocess
import zlib
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from kl.core import atomic
from kl.core.text import one_line
from kl.errors import BinaryNotFoundError
from kl.terraform.binaries.binary import Binary

_BANNER = re.compile(r"^(Terraform|OpenTofu) v(\d+\.\d+\.\d+(?:-[0-9A-Za-z.-]+)?)", re.MULTILINE)
# The shims of tenv and mise are compiled programs too. Go records a program's main package in the file, and only a
# real binary has one of these.
_MAIN_PACKAGES = (b"path\tgithub.com/hashicorp/terraform\n", b"path\tgithub.com/opentofu/opentofu/cmd/tofu\n")
STAND_INS = ("kl-terraform", "kl-tofu")
# A copy of a stand-in, or a script around one, cannot be told by its name. With this variable set, it says what it is.
PROBE_VARIABLE = "KL_PROBE"
PROBE_ANSWER = "This is a stand-in of kl."
_SHIM = "shim"
_TIMEOUT = 120  # a shim may download a release first


class IsStandInError(BinaryNotFoundError):
    """The program is kl-terraform or kl-tofu under another name. If kl ran it, kl would call itself for ever."""

    def __init__(self) -> None:
        super().__init__("is kl's own stand-in")


def probe(path: Path, directory: Path, environ: Mapping[str, str]) -> Binary:
    if Path(os.path.realpath(path)).stem in STAND_INS:
        raise IsStandInError
    try:
        entry = _cache_entry(path)
        cached = _read(entry)
        banner = _BANNER.match(cached)
        is_shim = banner is None and (cached == _SHIM or not _is_real(path))
        if banner is None:
            banner = _ask(path, directory, environ)
            if cached != _SHIM:
                _write(entry, _SHIM if is_shim else banner[0])
    except OSError as error:
        raise BinaryNotFoundError(f"cannot be run: {error.strerror}") from None
    return Binary(path, "tofu" if banner[1] == "OpenTofu" else "terraform", banner[2], is_shim=is_shim)


def _ask(path: Path, directory: Path, environ: Mapping[str, str]) -> re.Match[str]:
    env = {name: value for name, value in environ.items() if not name.startswith(("TF_CLI_ARGS", "TF_LOG"))}
    try:
        done = subprocess.run(
            [path, "version"],
            cwd=directory,
            env=env | {"CHECKPOINT_DISABLE": "1", PROBE_VARIABLE: "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise BinaryNotFoundError(f"gave no answer to `version` in {_TIMEOUT} s") from None
    if PROBE_ANSWER in done.stdout:
        raise IsStandInError
    banner = _BANNER.search(done.stdout)
    if banner is None:
        said = one_line(done.stderr or done.stdout, 120) or "nothing"
        raise BinaryNotFoundError(f"does not report a Terraform or OpenTofu version (it said: {said})")
    return banner


def _is_real(path: Path) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content[:2] != b"#!" and any(content.rfind(package) >= 0 for package in _MAIN_PACKAGES)
    except (OSError, ValueError):
        return False


def _cache_entry(path: Path) -> Path:
    status = path.stat()
    # Some file systems number no inodes, and some package managers give every file one time. So the path counts too.
    place = zlib.crc32(os.fsencode(os.path.realpath(path)))
    name = f"{place:x}-{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"
    return platformdirs.user_cache_path("kilolock", appauthor=False) / "versions" / name


def _read(entry: Path) -> str:
    try:
        return entry.read_text(errors="replace")
    except OSError:
        return ""


def _write(entry: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # a read-only home only costs a probe next time
        entry.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(entry, text.encode(), durable=False)
