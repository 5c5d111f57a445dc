import json

from kl.migrate.pulled_states import read


def pulled(serial):
    blocks = [{"mode": "managed", "instances": [{}, {"deposed": "1"}]}, {"mode": "data", "instances": [{}]}]
    return read(json.dumps({"lineage": "l", "serial": serial, "resources": blocks}).encode())


def test_only_current_managed_objects_count():
    assert pulled(1).resources == 1


def test_a_write_that_changes_only_the_serial_is_noticed():
    assert pulled(1).content == pulled(2).content
    assert pulled(1).fingerprint != pulled(2).fingerprint
