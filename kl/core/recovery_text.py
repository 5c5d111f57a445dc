"""The refusal of a recovery that clashes."""

from kl.core.api.recovery import Recovery
from kl.core.text import one_line
from kl.errors import ConflictError

_NAMED_CLASHES = 10


def clash_error(report: Recovery) -> ConflictError:
    named, more = report.clashes[:_NAMED_CLASHES], len(report.clashes) - _NAMED_CLASHES
    return ConflictError(
        f"{report.state_name} has moved on, and both sides changed {', '.join(map(one_line, named))}"
        + (f" and {more:,} more." if more > 0 else "."),
        "Nothing was changed. Choose a side for these with --prefer kept or --prefer current.",
        {"clashes": report.clashes},
    )
