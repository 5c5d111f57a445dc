"""Text as people save it, and text that is safe to show."""

import codecs
import io
import re

from kl.errors import InvalidInputError, TooLargeError

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_GZIP_ALWAYS_ALLOWED = 2**26
_GZIP_LARGEST = 2**30
# States and plans pack far less well than this. A run of one byte packs a thousand times.
_GZIP_BEST_RATIO = 250
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def to_utf8(data: bytes, source: str) -> bytes:
    """Undo gzip, UTF-16, UTF-32 and byte order marks. Other input comes back unchanged and unchecked."""
    if data[:2] == b"\x1f\x8b":
        data = _gunzip(data, source)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if encoding is None:
        return data
    try:
        return data.decode(encoding).lstrip("\ufeff").encode()
    except UnicodeError:
        raise InvalidInputError(
            f"{source} starts as {encoding} text but is damaged or cut off.", "Save it again as UTF-8."
        ) from None


def _gunzip(data: bytes, source: str) -> bytes:
    import gzip
    import zlib

    limit = min(max(_GZIP_ALWAYS_ALLOWED, len(data) * _GZIP_BEST_RATIO), _GZIP_LARGEST)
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


def decode_text(data: bytes, source: str) -> str:
    """A small text file, with LF line ends. Bytes that are not UTF-8 are read as Windows-1252."""
    data = to_utf8(data, source)
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Spell out the characters that would drive a terminal. Newlines and tabs stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 200) -> str:
    """A caller's free text, made fit to store and to show inside a sentence."""
    text = printable(" ".join(text[: limit * 2].split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
