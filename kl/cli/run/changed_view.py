"""What `--changed` says before the plan, and after it."""

from rich.text import Text

from kl.changed.report import Report
from kl.cli.terminal import output
from kl.core.text import one_line, plural
from kl.plan.model import Plan
from kl.scoped.cut import Cut

_LISTED = 10


def show_choice(report: Report, cut: Cut | None, *, explain: bool) -> None:
    if report.replanned:
        output.note(report.replanned)
    output.note(report.headline(), "bold")
    reasons = report.reasons()
    shown = list(reasons) if explain else list(report.differing or report.chosen.evaluated)[:_LISTED]
    for address in shown:
        _line(address, reasons[address])
    for owner, keys in report.chosen.instances.items():
        listed = keys if explain else keys[:_LISTED]
        more = f" and {len(keys) - len(listed):,} more" if len(keys) > len(listed) else ""
        _line(owner, f"only {', '.join(map(one_line, listed))}{more}")
    if explain:
        for address, why in cut.pulled_in.items() if cut else ():
            if address not in reasons:
                _line(address, f"only refreshed; {why}")
    elif len(reasons) > len(shown) and cut:
        output.note(f"  and {plural(len(reasons) - len(shown), 'more block')}; --explain lists them all", "dim")


def show_limits(report: Report, plan: Plan, *, explain: bool) -> None:
    """Last, so that it stands next to the question whether to apply."""
    if conclusion := report.conclusion(plan):
        output.note(conclusion, "bold")
    if explain and (verification := report.verification()):
        output.note(verification)
    if unrepeated := report.unrepeated_warnings():
        output.note(unrepeated)
    if footer := report.footer():
        output.note(footer)
    for warning in report.warnings(plan):
        output.warn(warning)


def _line(address: str, why: str) -> None:
    output.note(Text.assemble(f"  {one_line(address, 500)}", (f": {one_line(why, 500)}", "dim")))
