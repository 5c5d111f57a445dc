"""Who is calling, as others should see it in a lock."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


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
    found = ""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        done = subprocess.run(command, cwd=directory, env=environ, input=b"", capture_output=True, timeout=5)
        found = done.stdout.decode(errors="replace").strip()
    found = found or environ.get("GITHUB_SHA") or environ.get("CI_COMMIT_SHA", "")
    return found if re.fullmatch(r"[0-9a-fA-F]{4,64}", found) else ""
