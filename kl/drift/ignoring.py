"""`[drift] ignore`: the outside changes that are expected, such as a size that an autoscaler sets."""

import re
from collections.abc import Sequence

from kl.client.settings import ListSetting
from kl.core.patterns import matches_type, patterns_for_address, require_address_pattern
from kl.errors import InvalidInputError
from kl.plan.findings import Finding, OutsideChange

_ENTRY = re.compile(r"(?P<address>.*?)(?::(?P<attribute>[\w*-]+))?")


class Ignored:
    """An entry with no attribute covers all that happens to an object, its deletion too."""

    def __init__(self, setting: ListSetting) -> None:
        self._entries: list[tuple[str, str | None]] = []
        for text in setting.values:
            entry = _ENTRY.fullmatch(text)
            assert entry
            try:
                require_address_pattern(entry["address"])
            except InvalidInputError as error:
                raise InvalidInputError(
                    f"In {setting.file}, [drift] ignore: {error.message}",
                    'Write it like "aws_instance.web", or with a top-level attribute, "aws_ecs_service:desired_count".',
                ) from None
            self._entries.append((entry["address"], entry["attribute"]))

    def split(self, changes: Sequence[OutsideChange]) -> tuple[list[OutsideChange], list[OutsideChange]]:
        """What still counts as drift, and what is ignored. One object may have a part in each."""
        counted, ignored = [], []
        for change in changes:
            finding = change.finding
            patterns = [name for address, name in self._entries if patterns_for_address((address,), finding.address)]
            names = tuple(name for name in finding.attributes if any(_matches(each, name) for each in patterns))
            if None in patterns or (finding.action == "changed" and names and names == finding.attributes):
                ignored.append(change)
            elif finding.action == "changed" and names:
                ignored.append(_only(change, names))
                counted.append(_only(change, tuple(name for name in finding.attributes if name not in names)))
            else:
                counted.append(change)
        return counted, ignored


def _only(change: OutsideChange, attributes: tuple[str, ...]) -> OutsideChange:
    recorded = tuple(name for name in change.recorded if name in attributes)
    finding = Finding(change.finding.address, change.finding.action, attributes)
    return OutsideChange(finding, not recorded, recorded, change.is_stored)


def _matches(pattern: str | None, attribute: str) -> bool:
    """`tags_all` is `tags` with the provider's default tags."""
    return pattern is None or matches_type(pattern, attribute) or (pattern, attribute) == ("tags", "tags_all")
