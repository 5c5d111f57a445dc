"""Text as people save it, and text that is safe to show."""

import codecs
import gzip
import io
import json
import re
import zlib

from kl.core.files import MAX_DOCUMENT
from kl.errors import InvalidInputError, TooLargeError

_STRAY_BYTES = "kl.windows-1252"
_GZIP_ALWAYS_ALLOWED = 2**26
# States and plans pack far less well than this. A run of one byte packs a thousand times.
_GZIP_BEST_RATIO = 250
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not (isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8"):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)


def _decode(data: bytes, source: str, errors: str) -> str:
    """The only place where a user's bytes become text: UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data), errors).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8":
            raise InvalidInputError(
                f"{source} starts as {error.encoding} text but is damaged or cut off.", "Save it again as UTF-8."
            ) from None
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{source} is not UTF-8 at line {line}, and a guess at its encoding could alter values.",
            "Fetch it again, or save it as UTF-8.",
        ) from None


def decode_text(data: bytes, source: str) -> str:
    """A file that a person wrote, with LF line ends. Bytes that are not UTF-8 are read as Windows-1252."""
    return _decode(data, source, _STRAY_BYTES).replace("\r\n", "\n").replace("\r", "\n")


def to_utf8(data: bytes, source: str, *, exact: bool = True) -> bytes:
    """A JSON document, which may be gzipped. Unless its values must be `exact`, it may be Windows-1252 too."""
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, source)
    if data.isascii() and b"\0" not in data[:2]:
        return data  # A large one is not copied.
    return _decode(data, source, "strict" if exact else _STRAY_BYTES).encode()


def _gunzip(data: bytes, source: str) -> bytes:
    limit = min(max(_GZIP_ALWAYS_ALLOWED, len(data) * _GZIP_BEST_RATIO), MAX_DOCUMENT)
    try:
        # Measure first, keeping nothing: a few megabytes can unpack to more than the machine's memory.
        with gzip.open(io.BytesIO(data)) as file:
            too_large = file.seek(limit + 1) > limit
        if too_large:
            raise TooLargeError(
                f"{source} unpacks to more than {limit:,} bytes, which is too much for its size.",
                "Check that it is the right file. If it is, unpack it first.",
            )
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error):
        raise InvalidInputError(f"{source} is a damaged or cut-off gzip file.", "Fetch it again.") from None


def printable(text: str) -> str:
    """Spell out the characters that would drive a terminal. Newlines and tabs stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def single_line(text: str) -> str:
    """Unlike `one_line`, it loses nothing: line breaks and tabs are spelt out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def one_line(text: str, limit: int = 200) -> str:
    """A caller's free text, made fit to store and to show inside a sentence."""
    text = printable(" ".join(text[: limit * 2].split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
