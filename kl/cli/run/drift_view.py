"""What `kl drift` prints."""

from rich.text import Text

from kl.cli.terminal import output
from kl.core.text import plural, single_line
from kl.drift.check import Report
from kl.errors import KlError
from kl.plan.findings import Finding, OutsideChange, effect

_LISTED = 20
STATUSES = {
    "clean": Text("clean", "green"),
    "drifted": Text("drifted", "red"),
    "not_applied": Text("not applied", "yellow"),
    "failed": Text("failed", "bold red"),
}


def line(finding: Finding) -> str:
    attributes = f" ({', '.join(finding.attributes)})" if finding.attributes else ""
    return single_line(f"    {finding.action} {finding.address}{attributes}")


def show(reports: list[Report]) -> None:
    rows = []
    any_ignored = any(report.ignored for report in reports)
    for report in reports:
        _show_findings(report)
        counts = [
            "-" if report.error and not found else f"{len(found):,}"
            for found in (report.changed_outside, report.not_applied)
        ]
        ignored = [f"{len(report.ignored):,}"] if any_ignored else []
        rows.append([report.stack.label, report.state_name or "-", STATUSES[report.status], *counts, *ignored])
    headers = ["Stack", "State", "Status", "Outside", "Waiting", *(["Ignored"] if any_ignored else [])]
    output.show(output.table(headers, rows, right=headers[3:]))


def _show_findings(report: Report) -> None:
    parts = {
        "Accepted": [[line(finding)] for finding in report.accepted],
        "Changed outside": [[line(each.finding), f"      {effect(each)}"] for each in report.changed_outside],
        "Configured but not applied": [[line(finding)] for finding in report.not_applied],
        "Not counted, as the configuration does not ask for what is gone": [
            [single_line(f"    {each.address} has less in {', '.join(each.attributes)}")] for each in report.lost
        ],
    }
    if not any(parts.values()):
        return
    output.show(output.text(report.stack.label, "bold"))
    for title, items in parts.items():
        if items:
            output.show(f"  {title}:")
        for lines in items[:_LISTED]:
            output.show("\n".join(lines))
        if len(items) > _LISTED:
            output.show(f"    and {len(items) - _LISTED:,} more; --json lists them all")
    output.show()


def show_next_steps(reports: list[Report], accept: bool) -> None:
    for report in reports:
        if error := report.error:
            output.fail(KlError(f"{report.stack.label}: {error.message}", error.hint))
    if ignored := sum(len(report.ignored) for report in reports):
        output.note(f"Ignored {plural(ignored, 'outside change')}, by [drift] ignore. --json lists them.", "dim")
    drifted = [report for report in reports if report.status == "drifted"]
    if drifted and not accept:
        changes = [change for report in drifted for change in report.changed_outside]
        output.note(
            f"{plural(len(drifted), 'stack')} drifted. {_advice(changes, all(report.state_name for report in drifted))}"
        )
    if any(report.accepted and report.not_applied for report in reports):
        output.note("The next apply carries out what is now waiting, even where that undoes what was accepted.")


def _advice(changes: list[OutsideChange], is_ours: bool) -> str:
    staying = sum(not change.undone for change in changes)
    if not staying:
        return "`kl apply` undoes these changes; `kl drift --accept` records them in the state."
    cause = f"An apply does not undo {staying:,} of {plural(len(changes), 'change')}."
    if not is_ours:
        cause += " On a backend that is not KiloLock's, no check finds those after the next apply."
    return f"{cause} Revert those by hand, put them into the configuration, or keep them with `kl drift --accept`."


def document(report: Report) -> dict[str, object]:
    return {
        "directory": report.stack.directory,
        "workspace": report.workspace,
        "state_name": report.state_name,
        "status": report.status,
        "changed_outside": [change.finding for change in report.changed_outside],
        "next_apply": [
            {"address": change.finding.address, "undoes": change.undone, "only_records": change.recorded}
            for change in report.changed_outside
        ],
        "not_applied": report.not_applied,
        "not_counted": report.lost,
        "ignored": [change.finding for change in report.ignored],
        "accepted": report.accepted,
        "recorded": report.recorded,
        "error": report.error.as_json()["error"] if report.error else None,
    }
