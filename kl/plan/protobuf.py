"""Just enough of protobuf's wire format for a saved plan. A damaged message raises ValueError or LookupError."""

from collections.abc import Iterator

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    """A message's fields by number. A missing field has protobuf's default: zero or empty."""

    __slots__ = ("_numbers", "_parts")

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._parts: dict[int, list[bytes]] = {}
        position, end = 0, len(data)
        while position < end:
            tag, position = _varint(data, position)
            field, wire_type = tag >> 3, tag & 7
            if wire_type == _VARINT:
                self._numbers[field], position = _varint(data, position)
                continue
            size, position = _varint(data, position) if wire_type == _SIZED else (_FIXED_SIZES[wire_type], position)
            self._parts.setdefault(field, []).append(data[position : position + size])
            position += size
        if position != end:
            raise ValueError("the message is cut off")

    def fields(self) -> set[int]:
        return self._numbers.keys() | self._parts.keys()

    def number(self, field: int) -> int:
        return self._numbers.get(field, 0)

    def repeated(self, field: int) -> list[bytes]:
        return self._parts.get(field, [])

    def data(self, field: int) -> bytes:
        parts = self._parts.get(field)
        return parts[-1] if parts else b""

    def text(self, field: int) -> str:
        return self.data(field).decode()

    def message(self, field: int) -> "Message":
        return Message(self.data(field))

    def messages(self, field: int) -> Iterator["Message"]:
        return map(Message, self.repeated(field))


def with_field(message: bytes, field: int, content: bytes) -> bytes:
    """The message with this in place of a length-prefixed field. Every other byte stays as it is."""
    kept = []
    position = 0
    while position < len(message):
        start = position
        tag, position = _varint(message, position)
        if tag & 7 == _VARINT:
            position = _varint(message, position)[1]
        else:
            size, position = _varint(message, position) if tag & 7 == _SIZED else (_FIXED_SIZES[tag & 7], position)
            position += size
        if tag >> 3 != field:
            kept.append(message[start:position])
    return b"".join([*kept, _as_varint(field << 3 | _SIZED), _as_varint(len(content)), content])


def _as_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number that starts at `position`, and the position after it."""
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value &= 0x7F
    for offset in range(1, 10):
        byte = data[position + offset]
        value |= (byte & 0x7F) << (7 * offset)
        if byte < 0x80:
            return value, position + offset + 1
    raise ValueError("a number has no end")
