"""The size limit, and the limit on kept writes."""

import pytest

from kl.core.api import recovery
from kl.core.api.endpoint import OfState
from kl.errors import PolicyError, TooLargeError
from kl.server.store.kept import MOST_FULL_STATES
from tests.support.access import events, new_token
from tests.support.remote import Remote, block, document
from tests.support.server import Server
from tests.support.slices import Slices


def test_the_size_limit_stops_growth_and_never_traps_a_state(tmp_path):
    def sized(serial, *kilobytes):
        return document(serial, *(block(f"b{n}", 1, "x" * size * 1000) for n, size in enumerate(kilobytes)))

    with Server(tmp_path, "--max-state-size", 20_000) as server:
        plain = Remote(server, "plain")
        plain.lock()
        kept = plain.post(sized(1, 15, 15), "one", 413).json()["error"]["details"]["kept_write"]
        plain.unlock()
        assert plain.api.call(recovery.ACCEPT, recovery.Accept(plain.name, id=kept)).applied
        with pytest.raises(TooLargeError):
            plain.check(1)
        assert plain.check(-1).admitted
        plain.post(sized(2, 15, 16), expect=413)
        plain.post(sized(2, 15, 14))

        scoped = Slices(server, "scoped")
        for name in ("@a", "@b", "@c", "@d"):
            scoped.apply(name, {name: "x" * 15_000}, writes=name)
        smaller = dict.fromkeys(("@a", "@b", "@c"), "x" * 15_000)
        scoped.store(smaller, lineage=scoped.graph().lineage)
        assert scoped.values() == smaller


def test_a_token_that_fills_its_room_for_kept_writes_is_stopped_and_loses_none(tmp_path):
    with Server(tmp_path, "--max-state-size", 20_000) as server:
        remote = Remote(server, "acme/prod/app")
        remote.post(document(99))

        def refused(number):
            return remote.post(document(1, block(f"r{number}", 1, "x" * 15_000)), expect=409).json()["error"]

        kept = []
        while "kept_write" in (error := refused(len(kept)))["details"]:
            kept.append(error["details"]["kept_write"])
            assert len(kept) <= 2 * MOST_FULL_STATES
        assert len(kept) > MOST_FULL_STATES
        assert "NOT kept" in error["hint"]
        assert len(events(server, "acme", action="kept.full")) == 1
        assert [write.id for write in remote.api.call(recovery.KEPT, OfState(remote.name)).kept_writes] == kept[::-1]

        assert "kl state recover" in remote.lock(expect=423).json()["ID"]
        with pytest.raises(PolicyError, match="unresolved"):
            remote.start()
        other = ("kl", new_token(server, "apply", "acme"))
        assert "kept_write" in server.http.post(server.address(remote.name), content=document(1), auth=other).text
        for number in kept[: len(kept) * 2 // 3]:
            remote.api.call(recovery.DISCARD, recovery.OfKept(remote.name, number))
        remote.lock()
