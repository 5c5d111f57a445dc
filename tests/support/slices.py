"""Scoped runs through the API alone, with no binary.

Addresses come in one string, and `@a` is terraform_data.a. Content is values by address, where `@a<@b,@c` depends on
the other two and None is absent.
"""

import uuid

from kl.core.addresses import block_address, key_suffix
from kl.core.api import holds, run_tokens
from kl.core.api.endpoint import OfState
from kl.core.api.slices import BACKEND_PATH, GRAPH, LINEAGE_PREFIX, Scope, Slice
from tests.support.documents import document, output, thing
from tests.support.hcl_text import expand


def as_document(values, **top):
    things, outputs = [], {}
    for name, value in values.items():
        address, _, needs = expand(name).partition("<")
        if address.startswith("output."):
            outputs[address.removeprefix("output.")] = output(value)
        elif value is not None:
            things.append(thing(address, needs=needs.split(",") if needs else (), input=value))
    return document(*things, outputs=outputs, **top)


class Slices:
    def __init__(self, server, state):
        self.server, self.state = server, state
        self.address = f"/v1/states/{state}"

    def stored(self):
        return self.server.http.get(self.address).raise_for_status().json()

    def store(self, values, **top):
        """Write the whole state."""
        body = as_document(values, serial=self.graph().version + 1, **top)
        self.server.http.post(self.address, content=body).raise_for_status()

    def values(self, state=None):
        state = state or self.stored()
        found = {f"output.{name}": each["value"] for name, each in state["outputs"].items()}
        for row in state["resources"]:
            block = block_address(row.get("module", ""), row["mode"], row["type"], row["name"])
            found |= {block + key_suffix(i.get("index_key")): i["attributes"]["input"] for i in row["instances"]}
        return {address.replace("terraform_data.", "@"): value for address, value in found.items()}

    def apply(self, units, values, **claims):
        with self.start(units, **claims) as run:
            run.save(values)

    def graph(self):
        return self.server.api.call(GRAPH, OfState(self.state))

    def scope(self, units, *, reads="", writes="", removes=""):
        """What a plan made now would claim."""
        graph = self.graph()
        units, reads, writes, removes = (expand(text).split() for text in (units, reads, writes, removes))
        cut = Slice(LINEAGE_PREFIX + str(uuid.uuid4()), graph.lineage, graph.version, units)
        return Scope(cut, reads, writes + removes, removes)

    def start(self, units, **claims):
        return self.run(self.scope(units, **claims))

    def run(self, scope, operation="apply", **options):
        request = holds.StartRun(self.state, str(uuid.uuid4()), operation, scope=scope, **options)
        return SliceRun(self.server, request, self.server.api.call(holds.START_RUN, request))


class SliceRun:
    def __init__(self, server, request, started):
        self.server, self.request, self.started = server, request, started
        self.id, self.lineage, self.serial = request.id, request.scope.slice.lineage, 1
        self.address = f"{BACKEND_PATH}{request.state_name}?{holds.RUN_PARAM}={self.id}"

    def read(self):
        state = self.request.state_name
        token = self.server.api.call(run_tokens.ISSUE, run_tokens.IssueRunToken(states=[state], run_id=self.id)).token
        return self.server.http.get(f"/v1/states/{state}", auth=("kl", token)).raise_for_status().json()

    def post(self, body):
        return self.server.http.post(self.address, content=body)

    def save(self, values, expect=200):
        """Post the next snapshot."""
        self.serial += 1
        reply = self.post(as_document(values, serial=self.serial, lineage=self.lineage))
        assert reply.status_code == expect, reply.text

    def end(self):
        return self.server.api.call(holds.END_RUN, holds.EndRun(self.request.state_name, self.id))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()
