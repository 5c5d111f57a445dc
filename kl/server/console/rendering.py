"""Templates, their filters, and the static files."""

import hashlib
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from markupsafe import Markup

from kl.core.addresses import Address
from kl.core.api.grants import describe
from kl.core.rules import in_words
from kl.core.state import change_text
from kl.core.state.sensitive import as_text
from kl.core.text import plural, printable
from kl.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from jinja2 import Environment

_FOLDER = Path(__file__).parent
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "logo.svg": "image/svg+xml"}
_LONGEST_WORD = 28
_TIME_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60)]


class StaticFile(NamedTuple):
    content: bytes
    media_type: str
    fingerprint: str


@cache
def static_file(name: str) -> StaticFile:
    if name not in _STATIC:
        raise NotFoundError("The console has no such file.")
    content = (_FOLDER / "static" / name).read_bytes()
    return StaticFile(content, _STATIC[name], hashlib.sha256(content).hexdigest()[:10])


def render(template: str, /, **values: object) -> str:
    # Escaping keeps users' text from being markup. This also disarms characters that would reorder it on the screen.
    return printable(_environment().get_template(template).render(values))


def relative(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _TIME_UNITS:
        if abs(seconds) >= length:
            amount = plural(round(abs(seconds) / length), unit)
            return f"{amount} ago" if seconds > 0 else f"in {amount}"
    return "just now" if seconds > -1 else "in under a minute"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" or count >= 10 else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def code_spans(text: str) -> Markup:
    """Messages put commands in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(breakable(text))))


def breakable(name: object) -> Markup:
    """A long name breaks after a slash or a dot. A long part of one breaks after an underscore, or else anywhere."""
    parts = []
    for part in re.findall(r"[^/.@]*[/.@]?", str(name)):
        parts += (
            re.findall(rf"[^_]{{1,{_LONGEST_WORD}}}_*|_+", part)
            if re.search(rf"[^\s-]{{{_LONGEST_WORD}}}", part)
            else [part]
        )
    return Markup("<wbr>").join(filter(None, parts))


def operation(name: str) -> str:
    """The binaries call an apply OperationTypeApply, and an import OperationTypeInvalid."""
    return clip(name.removeprefix("OperationType").lower().replace("invalid", "import"), 40)


def block_of(address: str) -> str:
    try:
        return str(Address.parse(address.partition(" (deposed ")[0]).block)
    except InvalidInputError:
        return address


@cache
def _environment() -> "Environment":
    # A server whose console nobody opens need not load Jinja2.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "as_text": as_text,
        "block_of": block_of,
        "breakable": breakable,
        "clip": clip,
        "dependent_totals": change_text.dependent_totals,
        "how_affected": change_text.how_affected,
        "in_words": in_words,
        "totals": change_text.totals,
        "date": "{:%Y-%m-%d %H:%M} UTC".format,
        "code_spans": code_spans,
        "grants": describe,
        "number": "{:,}".format,
        "operation": operation,
        "plural": plural,
        "relative": relative,
        "size": size,
        "status_style": {"ok": "good", "near": "warn", "full": "bad"}.get,
        "utc": "{:%Y-%m-%d %H:%M:%S} UTC".format,
    }
    environment.tests["web_address"] = lambda text: str(text).lower().startswith(("https://", "http://"))
    return environment
