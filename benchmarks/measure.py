"""Timing, and the table that every benchmark prints."""

import statistics
import time
from dataclasses import dataclass

HEADER = "| Work | Measured | Against | Ratio | Target | Holds |\n|---|---|---|---|---|---|"


@dataclass
class Ratio:
    """`measured / against`, to be kept at or under `at_most`, or at or over `at_least`."""

    work: str
    measured: float
    against: float
    unit: str = "s"
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self):
        ratio, target, holds = self.measured / self.against, "", ""
        if self.at_most is not None:
            target, holds = f"at most {self.at_most:g}x", "yes" if ratio <= self.at_most else "NO"
        if self.at_least is not None:
            target, holds = f"at least {self.at_least:g}x", "yes" if ratio >= self.at_least else "NO"
        figures = f"{self.measured:.4g} {self.unit} | {self.against:.4g} {self.unit}"
        return f"| {self.work} | {figures} | {ratio:.2f}x | {target} | {holds} |"


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*works, rounds):
    """Take turns, so that a change in the machine's load falls on every side alike."""
    samples = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]
