"""A user's working directory, wired to a server and a real binary."""

import json
import subprocess
from pathlib import Path

from tests.support import tools
from tests.support.processes import KL, clean_env, run

STYLES = ["hcl", "backend-config", "env"]


def resources(count, name="r"):
    return f'resource "terraform_data" "{name}" {{\n  count = {count}\n}}\n'


class Stack:
    """`style` says how the backend is configured. Call `init()` once the files are written."""

    def __init__(self, directory, server, state, binary=tools.TERRAFORM, style="hcl"):
        self.directory, self.server, self.state = Path(directory), server, state
        self.release, self.binary, self.style = binary, tools.binary(binary), style
        self.directory.mkdir(parents=True, exist_ok=True)
        home = self.directory.with_name(self.directory.name + "-home")
        self.env = clean_env(home, KL_IAC_BIN=self.binary, TF_HTTP_USERNAME="kl", TF_HTTP_PASSWORD=server.token)
        backend = dict.fromkeys(("address", "lock_address", "unlock_address"), server.address(state))
        body = "".join(f'    {key} = "{value}"\n' for key, value in backend.items()) if style == "hcl" else ""
        self.write("backend.tf", f'terraform {{\n  backend "http" {{\n{body}  }}\n}}\n')
        self.init_args = [f"-backend-config={k}={v}" for k, v in backend.items()] if style == "backend-config" else []
        if style == "env":
            self.env |= {f"TF_HTTP_{key.upper()}": value for key, value in backend.items()}

    def write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def init(self, *args):
        self.tf("init", "-input=false", *self.init_args, *args)
        return self

    def tf(self, *args, env=None, **options):
        """The plain binary."""
        env = self.env | {"TF_CLI_ARGS": "-no-color"} | (env or {})
        return run([self.binary, *args], cwd=self.directory, env=env, **options)

    def kl(self, *args, env=None, **options):
        return run([KL, *args], cwd=self.directory, env=self.env | (env or {}), **options)

    def spawn(self, *command, env=None):
        """Start in its own process group, with stderr joined to stdout. Use it in a `with` block."""
        return subprocess.Popen(
            [*map(str, command)],
            cwd=self.directory,
            env=self.env | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def stored(self):
        """The state on the server, or None."""
        response = self.server.http.get(f"/v1/states/{self.state}")
        return None if response.status_code == 404 else json.loads(response.raise_for_status().content)

    def count(self):
        blocks = (self.stored() or {"resources": []})["resources"]
        return sum("deposed" not in i for block in blocks if block["mode"] == "managed" for i in block["instances"])
