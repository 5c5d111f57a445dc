"""A user's working directory, wired to a server and a real binary."""

import json
import subprocess
import tempfile
from pathlib import Path

from kl.core.names import StateName
from kl.core.workspaces import BASE_PATH, workspace_of
from kl.terraform import cli_config
from tests.support import tools
from tests.support.processes import KL, clean_env, run

# Ways to set up the `http` backend, and then the two blocks that speak the `cloud` protocol.
STYLES = ["hcl", "backend-config", "env"]
CLOUD_STYLES = ["cloud", "remote"]
PROTOCOL_STYLES = ["hcl", *CLOUD_STYLES]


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

        if style in CLOUD_STYLES:
            self._use_cloud_protocol()

    def _use_cloud_protocol(self):
        """A `cloud` block names its workspace. A `remote` one has a prefix, and TF_WORKSPACE selects."""
        name = StateName.parse(self.state)
        workspace = workspace_of(name)
        opening, choice = "cloud", f'name = "{workspace}"'
        if self.style == "remote":
            opening, choice = 'backend "remote"', f'prefix = "{workspace.removesuffix(name.environment)}"'
            self.env["TF_WORKSPACE"] = name.environment
            made = {"data": {"attributes": {"name": workspace}}}
            self.server.http.post(f"{BASE_PATH}organizations/{name.tenant}/workspaces", json=made).raise_for_status()
        place = f'hostname = "{self.hostname}"\norganization = "{name.tenant}"'
        self.write("backend.tf", f"terraform {{\n{opening} {{\n{place}\nworkspaces {{ {choice} }}\n}}\n}}\n")
        self.env["KL_API_URL"] = self.server.url

    @property
    def hostname(self):
        return self.server.url.partition("://")[2]

    def _for_plain_binary(self, env):
        """Under the `cloud` protocol, the host and the token go into a CLI configuration that kl never sees."""
        if self.style not in CLOUD_STYLES:
            return env
        env = {name: str(value) for name, value in env.items() if value is not None}
        blocks = cli_config.host_block(self.hostname, self.server.url)
        blocks += cli_config.credentials_block(self.hostname, env.get("TF_HTTP_PASSWORD", ""))
        with tempfile.NamedTemporaryFile(dir=env["HOME"], suffix=".tfrc", delete=False) as file:
            file.write(cli_config.combined(env, tofu=False) + blocks.encode())
        return env | {cli_config.FILE_VARIABLE: file.name}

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
        return run([self.binary, *args], cwd=self.directory, env=self._for_plain_binary(env), **options)

    def kl(self, *args, env=None, **options):
        return run([KL, *args], cwd=self.directory, env=self.env | (env or {}), **options)

    def spawn(self, *command, env=None):
        """Start in its own process group, with stderr joined to stdout. Use it in a `with` block."""
        env = self.env | (env or {})
        return subprocess.Popen(
            [*map(str, command)],
            cwd=self.directory,
            env=self._for_plain_binary(env) if command[0] == self.binary else env,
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
