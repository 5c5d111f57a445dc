"""Saying what rules and limits cover."""

from collections.abc import Sequence

from kl.cli.terminal import output
from kl.client.api import Api
from kl.core.api.coverage import COVERAGE, MOST_GUARDS, Coverage, Guard, Guards


def fetch(api: Api, guards: Sequence[Guard]) -> list[Coverage]:
    batches = (list(guards[start : start + MOST_GUARDS]) for start in range(0, len(guards), MOST_GUARDS))
    return [coverage for batch in batches for coverage in api.call(COVERAGE, Guards(batch)).items]


def warn_of_empty(coverages: Sequence[Coverage]) -> None:
    for warning in dict.fromkeys(coverage.warning for coverage in coverages):
        if warning:
            output.warn(warning)
