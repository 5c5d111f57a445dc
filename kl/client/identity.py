"""Who is calling, as others should see it in a lock."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kl.core.api.reviews import MOST_UNCOMMITTED
from kl.core.text import one_line

_CONFIGURATION = re.compile(r"\.((tf|tofu|tfvars)(\.json)?|tftpl|tpl)\Z")
_DOWNLOADED = re.compile(r"/\.(terraform|terragrunt-cache)/")


def who() -> str:
    """`user@host`, as the binary writes it. It asks the system, so USER and HOSTNAME change nothing."""
    return f"{_user()}@{socket.gethostname()}"


def _user() -> str:
    if sys.platform == "win32":
        return "\\".join(filter(None, map(os.environ.get, ("USERDOMAIN", "USERNAME"))))
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user may have no passwd entry
        return os.environ.get("USER", "")


def job_link(environ: Mapping[str, str] = os.environ) -> str:
    """The page of the GitHub Actions run or GitLab CI job that this is, or an empty string."""
    repository, run = environ.get("GITHUB_REPOSITORY"), environ.get("GITHUB_RUN_ID")
    if repository and run:
        server = environ.get("GITHUB_SERVER_URL") or "https://github.com"
        return f"{server.rstrip('/')}/{repository}/actions/runs/{run}"
    return environ.get("CI_JOB_URL", "")


def commit(directory: Path, environ: Mapping[str, str]) -> str:
    """The commit that is checked out, or the one that a CI job names where git cannot tell, or an empty string."""
    found = _git(["rev-parse", "--verify", "--quiet", "HEAD"], directory, environ).strip()
    found = found or environ.get("GITHUB_SHA") or environ.get("CI_COMMIT_SHA", "")
    return found if re.fullmatch(r"[0-9a-fA-F]{4,64}", found) else ""


def uncommitted_files(directory: Path, environ: Mapping[str, str]) -> list[str]:
    """The first of the repository's files that differ from its commit. Modules may be anywhere in it.

    A new file counts only if it is configuration, because a job leaves its plans and logs in the checkout.
    """
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    entries = _git(["--no-optional-locks", "status", *options], directory, environ).split("\0")
    names = [
        entry[3:]
        for entry in filter(None, entries)
        if not entry.startswith("??") or (_CONFIGURATION.search(entry) and not _DOWNLOADED.search(f"/{entry[3:]}"))
    ]
    return [one_line(name, 300) for name in names[:MOST_UNCOMMITTED]]


def _git(arguments: list[str], directory: Path, environ: Mapping[str, str]) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            ["git", *arguments], cwd=directory, env=environ, input=b"", capture_output=True, timeout=30
        )
        return done.stdout.decode(errors="replace")
    return ""
