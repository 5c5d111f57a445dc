import gzip

import pytest

from kl.errors import InvalidInputError
from kl.state.reading import clean_document
from tests.support.documents import document, thing

CLEAN = document(thing("t.a", v="planted")).replace(b"planted", "planted é".encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_encoding_gives_the_same_bytes(encoding, pack):
    assert clean_document(pack(CLEAN.decode().encode(encoding)), "x") == CLEAN


REFUSED = {
    "is empty": b"\n",
    "cut off": CLEAN[:-9],
    "not UTF-8 at line 18": CLEAN.decode().encode("cp1252"),
    "JSON at line 4": CLEAN.replace(b'"serial": 1', b'"serial": NaN'),
    "saved plan": b"PK\x03\x04\xff",
    "prints of a plan": b'{"format_version": "1.2", "planned_values": {}}',
    "prints of a state": b'{"format_version": "1.0", "values": {}}',
    "event stream": b'{"@level": "info"}\n{"@level": "info"}\n',
    "record of its backend": b'{"version": 3, "serial": 1, "lineage": "x", "backend": {}, "modules": []}',
    "0.11": b'{"version": 3, "serial": 1, "lineage": "x", "modules": []}',
    "encrypted OpenTofu plan": b'{"meta": {}, "encrypted_data": "", "encryption_version": "v0"}',
    "format is 5": CLEAN.replace(b'"version": 4', b'"version": 5'),
    "other text around": b"[command]terraform state pull\n" + CLEAN,
    "t.a twice": document(thing("t.a"), thing("t.b")).replace(b'"b"', b'"a"'),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_no_state_is_refused_by_name(cause):
    with pytest.raises(InvalidInputError, match=f"^old.tfstate .*{cause}") as error:
        clean_document(REFUSED[cause], "old.tfstate")
    assert "planted" not in error.value.message
