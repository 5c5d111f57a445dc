"""A user with an empty home and PATH, whose commands run inside the test's process."""

import json
import os
import re
import shlex

import platformdirs
import pytest

from kl.cli import main
from kl.cli.terminal import output
from kl.client.context import Context
from tests.support.processes import Result, clean_env

# What an installer needs to reach its registry from this machine, and the cache that saves it the download.
REGISTRY_ENV = {
    "RATTLER_CACHE_DIR": str(platformdirs.user_cache_path("rattler") / "cache"),
    "UV_CACHE_DIR": str(platformdirs.user_cache_path("uv")),
} | {name: value for name, value in os.environ.items() if re.match(r"(?i)SSL_|UV_|RATTLER_|\w+_proxy$", name)}


class User:
    def __init__(self, root, monkeypatch, capfd):
        self.root, self.home, self.bin, self.directory = root, root / "home", root / "bin", root / "repo" / "stack"
        self.warnings = []
        self._monkeypatch, self._capfd = monkeypatch, capfd
        self.directory.mkdir(parents=True)
        monkeypatch.chdir(self.directory)
        for name in [name for name in os.environ if not name.startswith(("PYTEST", "TMP"))]:
            monkeypatch.delenv(name)
        self.set(**clean_env(self.home, PATH=self.bin, **REGISTRY_ENV))

    def set(self, **variables):
        """None unsets."""
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))
            if value is None:
                self._monkeypatch.delenv(name)

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def fake(self, name, title, then=""):
        """A program that answers `version` like a title such as `Terraform 1.9.8`. A bare name goes on PATH."""
        banner = shlex.quote(title.replace(" ", " v"))
        path = self.write(self.bin / name, f'#!/bin/sh\n[ "$1" = version ] && echo {banner} && exit\n{then}\n')
        path.chmod(0o755)
        return path

    def backend(self, kind="http", **settings):
        body = "".join(f"    {name} = {json.dumps(value)}\n" for name, value in settings.items())
        return self.write("backend.tf", f'terraform {{\n  backend "{kind}" {{\n{body}  }}\n}}\n')

    def context(self, **flags):
        return Context(self.directory, warn=self.warnings.append, **flags)

    def kl(self, *args, expect=0):
        output.console.cache_clear()
        code = main.run([*map(str, args)])
        result = Result(args, code, *self._capfd.readouterr())
        assert expect in (None, code), f"kl {args} exited {code}:\n{result.output}"
        return result


@pytest.fixture
def user(tmp_path, monkeypatch, capfd):
    return User(tmp_path, monkeypatch, capfd)
