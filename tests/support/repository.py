"""A repository of linked stacks on KiloLock, for `kl stacks` and --all."""

import json
import shutil

from kl.core.api import holds, quota, rules
from tests.support.access import new_token
from tests.support.estate import Estate
from tests.support.processes import KL, run


def data(name, value, more=""):
    return f'resource "terraform_data" "{name}" {{\n  input = {value}\n{more}}}\n'


def output(name, value):
    return f'output "{name}" {{\n  value = {value}\n}}\n'


def read(stack, name):
    return f"data.terraform_remote_state.{stack}.outputs.{name}"


def running(command):
    """The body of a resource that runs this shell command when it is created."""
    return f'  provisioner "local-exec" {{\n    command = {json.dumps(command)}\n  }}\n'


class Repository(Estate):
    """A stack `app` has the state TENANT/WORKSPACE/app. Without `workspaces`, its one state is in `prod`."""

    def __init__(self, *args, workspaces=(), **options):
        super().__init__(*args, **options)
        self.workspaces = workspaces
        if workspaces:
            self.write(".kl.toml", f"[run]\nworkspaces = {json.dumps(list(workspaces))}\n")

    def state(self, stack, workspace="prod"):
        return f"{self.tenant}/{workspace}/{stack}"

    def stack(self, name, text="", reads=()):
        if self.workspaces:
            place = f'hostname = "{self.server.url.partition("://")[2]}"\norganization = "{self.tenant}"'
            backend = f'backend "remote" {{\n{place}\nworkspaces {{ prefix = "{name}--" }}\n}}'
        else:
            address = self.server.address(self.state(name))
            lines = "".join(f'{key} = "{address}"\n' for key in ("address", "lock_address", "unlock_address"))
            backend = f'backend "http" {{\n{lines}}}'
        self.write(f"{name}/backend.tf", f"terraform {{\n{backend}\n}}\n")
        self.write(f"{name}/main.tf", "".join(map(self.reader, reads)) + text)

    def reader(self, source):
        state = self.state(source, "${terraform.workspace}" if self.workspaces else "prod")
        config = f'{{ address = "{self.server.url}/v1/outputs/{state}" }}'
        return f'data "terraform_remote_state" "{source}" {{\n  backend = "http"\n  config = {config}\n}}\n'

    def run(self, *args, folder=".", env=None, **options):
        return run([KL, *args], cwd=self.root / folder, env=self.env | (env or {}), **options)

    def statuses(self, *args, **options):
        """By the stack's directory, with its workspace where there are several. `self.last` has the whole result."""
        self.last = self.run(*args, "--json", **options)
        return {
            each["directory"] + (f":{each['workspace']}" if self.workspaces else ""): each["status"]
            for each in self.last.json["stacks"]
        }

    def check_out_afresh(self):
        for folder in self.root.glob("*/.terraform"):
            shutil.rmtree(folder)

    def inputs(self, stack, workspace="prod"):
        """What the state's resources were given, by name. None if there is no state."""
        response = self.server.http.get(f"/v1/states/{self.state(stack, workspace)}")
        if response.status_code == 404:
            return None
        managed = [each for each in response.json()["resources"] if each["mode"] == "managed" and each["instances"]]
        return {each["name"]: each["instances"][0]["attributes"]["input"]["value"] for each in managed}

    def holders(self):
        found = self.server.api.call(holds.HOLDERS, holds.ListHolders(self.tenant)).holders
        return sorted((each.state_name.partition("/")[2], each.kind) for each in found)

    def limit(self, hard):
        self.server.api.call(quota.SET_LIMIT, quota.SetLimit(self.tenant, hard=hard))

    def rule(self, path="", **fields):
        self.server.api.call(rules.SET_RULES, rules.SetRules(f"{self.tenant}/{path}".rstrip("/"), **fields))

    def approve(self, review_id):
        return self.run(
            "review", "approve", review_id, "--yes", env={"KL_TOKEN": new_token(self.server, "apply", self.tenant)}
        )
