"""The client's side of a lease, against a server that fails to order."""

import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import msgspec
import pytest

from kl.client.api import Api
from kl.core.api import holds
from kl.core.api.states import Head
from kl.errors import LockedError, UnavailableError, WrongLockError
from kl.run.lease import LockWait, Run
from tests.support.processes import wait_for

HEAD = Head("t/e/app", False, 0, 0, "", 0, 0, False, 0, 1000)


def refusal(error):
    return httpx.Response(error.status, json=error.as_json())


class FaultyServer:
    """`faults` maps a verb to a function of how often it was called, which may give a reply of its own."""

    def __init__(self, **faults):
        self.faults, self.calls, self.warnings, self.waits = faults, [], [], []

    def __call__(self, request):
        verb = request.url.path.rpartition("/")[2]
        self.calls.append((verb, msgspec.json.decode(request.content)["id"]))
        usual = {"start": holds.RunStarted(HEAD), "renew": {}, "end": HEAD}[verb]
        fault = self.faults.get(verb, lambda _: None)(self.count(verb))
        return fault or httpx.Response(200, content=msgspec.json.encode(usual))

    def count(self, verb):
        return sum(called == verb for called, _ in self.calls)

    def run(self, lease=1.0, timeout=0):
        api = Api("http://127.0.0.1", "token", transport=httpx.MockTransport(self), sleep=lambda _: None)
        context = SimpleNamespace(
            api=api, state_name=HEAD.state_name, warn=self.warnings.append, directory=Path("/"), environ={}
        )
        return Run(context, "apply", lease, LockWait(timeout, lambda error, _: self.waits.append(error.message)))


def test_a_short_outage_does_not_stop_the_run():
    server = FaultyServer(renew=lambda count: count <= 2 and httpx.Response(502))
    with server.run(lease=5) as run:
        wait_for(lambda: server.count("renew") >= 4)
        assert not run.cancellation.requested


def test_the_binary_is_stopped_before_the_lease_runs_out_and_renewing_goes_on():
    server, began = FaultyServer(renew=lambda _: httpx.Response(502)), time.monotonic()
    with server.run(lease=6) as run:
        wait_for(lambda: run.cancellation.requested)
        assert 3 < time.monotonic() - began < 6
        tried = server.count("renew")
        wait_for(lambda: server.count("renew") > tried)
        with pytest.raises(UnavailableError, match="could not be renewed"):
            run.require_held()


def test_a_lock_forced_open_stops_the_run_at_the_next_renewal():
    server = FaultyServer(renew=lambda _: refusal(WrongLockError("Not held.")))
    with server.run() as run:
        wait_for(lambda: run.cancellation.requested)
        with pytest.raises(WrongLockError, match="was lost"):
            run.require_held()
    assert server.count("renew") == 1


def test_waiting_repeats_one_id_and_tells_once():
    server = FaultyServer(start=lambda count: count <= 2 and refusal(LockedError("Held by ann.")))
    with server.run(timeout=60) as run:
        assert server.calls[:3] == [("start", run.id)] * 3
    assert server.waits == ["Held by ann."]


def test_giving_up_leaves_the_queue():
    server = FaultyServer(start=lambda _: refusal(LockedError("Held by ann.")))
    with pytest.raises(LockedError), server.run(timeout=0.1):
        pass
    assert server.calls[-1] == ("end", server.calls[0][1])


def test_a_lock_that_cannot_be_released_is_only_a_warning():
    server = FaultyServer(end=lambda _: httpx.Response(502))
    with server.run(lease=300):
        pass
    assert "will run out within 5m" in server.warnings[0]
