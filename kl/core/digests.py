"""The hash that kl and the server both use for baselines."""

import hashlib

import msgspec

_encode = msgspec.msgpack.Encoder().encode

# In place of an attribute's name: all of a block is read.
WHOLE = ""


def digest(*parts: bytes) -> bytes:
    """The parts are encoded with their lengths, so moving a byte from one part to the next gives another hash."""
    return hashlib.blake2b(_encode(parts), digest_size=16).digest()
