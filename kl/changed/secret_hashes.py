"""Hashes of sensitive values. Keys are stored in saved plans and on the server, and a password may be guessable."""

import hashlib
from functools import lru_cache

from kl.core.digests import digest


@lru_cache(maxsize=1024)
def secret_hash(value: bytes, state_name: str, name: str) -> bytes:
    """As a password is stored: a guess costs about 40 ms and 16 MB, and holds for one name in one state only."""
    salt = digest(state_name.encode(), name.encode(errors="replace"))
    return hashlib.scrypt(value, salt=salt, n=2**14, r=8, p=1, dklen=16)
