"""State content as it is stored: compressed and, given a key, encrypted.

A sealed value is the byte 0 and a zstd frame, or the byte 1, an 8-byte key id, a 12-byte nonce and that frame
under AES-256-GCM.
"""

import hashlib
import os
import threading
from collections.abc import Sequence

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from kl.errors import UnavailableError

_CLEAR, _ENCRYPTED = b"\x00", b"\x01"
_HEADER, _NONCE = 9, 12


class SealError(UnavailableError):
    """Stored content cannot be opened."""


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


class Sealer:
    """The first key encrypts, and any of them opens."""

    def __init__(self, keys: Sequence[bytes] = ()) -> None:
        self._ciphers = {_ENCRYPTED + hashlib.sha256(b"kl key id" + key).digest()[:8]: AESGCM(key) for key in keys}
        self.header = next(iter(self._ciphers), _CLEAR)
        self._codecs = _Codecs()

    def seal(self, data: bytes | bytearray | memoryview) -> bytes:
        packed = self._codecs.compress(data)
        if self.header == _CLEAR:
            return _CLEAR + packed
        nonce = os.urandom(_NONCE)
        return self.header + nonce + self._ciphers[self.header].encrypt(nonce, packed, self.header)

    def open(self, sealed: bytes) -> bytes:
        try:
            if sealed[:1] == _CLEAR:
                return self._codecs.decompress(sealed[1:])
            header, nonce = sealed[:_HEADER], sealed[_HEADER : _HEADER + _NONCE]
            if header[:1] == _ENCRYPTED and header not in self._ciphers:
                raise SealError(
                    f"Stored content is encrypted with key {header[1:].hex()}, which this server was not given.",
                    "Give that key in KL_ENCRYPTION_KEY or its key file.",
                )
            return self._codecs.decompress(self._ciphers[header].decrypt(nonce, sealed[_HEADER + _NONCE :], header))
        except (InvalidTag, KeyError, ValueError, zstandard.ZstdError):
            raise SealError("Stored content is damaged.", "Run `kl server verify`, and restore a backup.") from None
