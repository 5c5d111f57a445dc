"""One state on a server, spoken to as the binaries and kl speak to it."""

import json
import uuid

from kl.core.api import holds, quota, states
from kl.core.api.endpoint import OfState

PROVIDER = 'provider["terraform.io/builtin/terraform"]'


def block(name, count=1, value="", needs=(), **fields):
    instances = [
        {"index_key": n, "schema_version": 0, "attributes": {"id": f"{name}{n}", "input": value}}
        | ({"dependencies": list(needs)} if needs else {})
        for n in range(count)
    ]
    header = {"mode": "managed", "type": "terraform_data", "name": name, "provider": PROVIDER}
    return header | {"instances": instances} | fields


def document(serial, *blocks, lineage="main", outputs=None, **fields):
    """A number among `blocks` stands for a block `r` with that many instances."""
    resources = [block("r", each) if isinstance(each, int) else each for each in blocks]
    outputs = {name: {"value": value, "type": "string"} for name, value in (outputs or {}).items()}
    top = {"version": 4, "terraform_version": "1.9.8", "serial": serial, "lineage": lineage}
    return json.dumps(top | {"outputs": outputs, "resources": resources} | fields, indent=2).encode() + b"\n"


def encrypted(serial, lineage="main"):
    envelope = {"serial": serial, "lineage": lineage, "meta": {}, "encrypted_data": uuid.uuid4().hex}
    return json.dumps(envelope | {"encryption_version": "v0"}).encode()


class Remote:
    """Backend requests assert their status and return the response."""

    def __init__(self, server, name):
        self.server, self.name, self.api = server, name, server.api

    def sibling(self, name, environment="prod"):
        return Remote(self.server, f"{self.name.partition('/')[0]}/{environment}/{name}")

    def request(self, method, expect=200, content=None, headers=None, **params):
        params = {key: value for key, value in params.items() if value is not None}
        path = f"/v1/states/{self.name}"
        response = self.server.http.request(method, path, content=content, params=params, headers=headers)
        assert response.status_code == expect, response.text
        return response

    def get(self):
        return self.request("GET").content

    def post(self, content, lock=None, expect=200):
        return self.request("POST", expect, content, ID=lock)

    def lock(self, lock="one", expect=200, operation="OperationTypeApply", who="ann@laptop", **params):
        body = {"ID": lock, "Operation": operation, "Info": "", "Who": who, "Version": "1.9.8", "Path": ""}
        return self.request("LOCK", expect, json.dumps(body | {"Created": "2026-01-02T03:04:05.123456789Z"}), **params)

    def unlock(self, lock="one", expect=200):
        return self.request("UNLOCK", expect, json.dumps({"ID": lock, "Operation": "OperationTypeApply"}))

    def head(self):
        return self.api.call(states.HEAD, OfState(self.name))

    def remaining(self):
        return self.api.call(quota.REMAINING, OfState(self.name))

    def check(self, delta=None, **fields):
        return self.api.call(quota.CHECK, quota.QuotaCheck(self.name, delta, **fields))

    def soft_lock(self, lock="soft", **fields):
        return self.api.call(holds.SOFT_LOCK, holds.TakeSoftLock(self.name, lock, **fields))

    def soft_unlock(self, lock="soft", **fields):
        return self.api.call(holds.SOFT_UNLOCK, holds.ReleaseSoftLock(self.name, lock, **fields)).released

    def start(self, run="run", operation="apply", **fields):
        return self.api.call(holds.START_RUN, holds.StartRun(self.name, run, operation, **fields))

    def end(self, run="run", **fields):
        return self.api.call(holds.END_RUN, holds.EndRun(self.name, run, **fields))

    def holders(self):
        found = self.api.call(holds.HOLDERS, holds.ListHolders(state_name=self.name)).holders
        return [(holder.kind, holder.id) for holder in found]
