"""`kl review list`, `show`, `approve` and `reject`."""

from typing import Annotated

import typer
from rich.text import Text

from kl.cli import options
from kl.cli.run import plan_view
from kl.cli.terminal import output
from kl.client.run_options import check_id
from kl.core import approval, quota_text, rules, urls
from kl.core.api import reviews
from kl.core.api.reviews import PlanSummary, Review
from kl.core.text import plural

ReviewId = Annotated[str, typer.Argument(metavar="ID", help="As `kl plan --out` and `kl review list` print it.")]
Comment = Annotated[str, typer.Option("--comment", metavar="TEXT", help="Shown with the decision.")]

_STATUS_STYLES = {"pending": "yellow", "approved": "green", "applied": "green", "rejected": "red", "failed": "red"}


def list_(
    prefix_argument: options.PrefixArgument = "",
    prefix: options.Prefix = "",
    all_: Annotated[bool, typer.Option("--all", help="Also those that can no longer be applied.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Show at most this many.")] = 100,
    state: options.State = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """List the saved plans that can still be approved or applied, newest first."""
    context = options.open_context(server=server, state=state)
    state_name = None if state is None else context.state_name
    request = reviews.ListReviews(options.one_prefix(prefix_argument, prefix), state_name, all=all_, limit=limit)
    with context.api as api:
        reply = api.call(reviews.LIST, request)
    if json:
        output.show_json(reply)
    elif reply.reviews:
        rows = [
            [each.id, each.place, _status(each), each.author, output.when(each.created_at), each.summary.headline]
            for each in reply.reviews
        ]
        output.show(output.table(["ID", "State", "Status", "Author", "Planned", "Changes"], rows))
        if len(rows) == limit:
            output.note("There may be more, which a higher --limit shows.")
    else:
        output.note("There are no reviews." if all_ else "No review is open. --all shows the closed ones.")


def show(review_id: ReviewId, server: options.Server = None, json: options.Json = False) -> None:
    """Show what a saved plan does, and what was decided. Old and new values are shown, masked, if it has them."""
    context = options.open_context(server=server)
    with context.api as api:
        review = api.call(reviews.SHOW, reviews.OfReview(check_id(review_id, "A review's id")))
    if json:
        output.show_json(review)
    else:
        _show(review, stderr=False)
        output.note(f"In the console: {urls.console_page(context.server_url, f'reviews/{review.id}')}", "dim")


def approve(
    review_id: ReviewId,
    comment: Comment = "",
    yes: options.Yes = False,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Let a saved plan be applied, once. It needs the apply role, and someone other than the plan's author."""
    request = reviews.Decide(check_id(review_id, "A review's id"), comment)
    with options.open_context(server=server).api as api:
        review = api.call(reviews.SHOW, reviews.OfReview(request.id))
        _show(review, stderr=True)
        # For any other status the server has a refusal that says more than a question would.
        if review.status == "pending":
            output.confirm(f"Approve {'these plans' if review.members else 'this plan'} for {review.place}?", yes=yes)
        review = api.call(reviews.APPROVE, request)
    if json:
        output.show_json(review)
    output.note(f"Review {review.id} is approved for one apply, until {output.when(review.expires_at)}.")


def reject(
    review_id: ReviewId,
    comment: Comment = "",
    _yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Stop a saved plan from being applied, even one that is approved. Its author may do so too."""
    with options.open_context(server=server).api as api:
        review = api.call(reviews.REJECT, reviews.Decide(check_id(review_id, "A review's id"), comment))
    if json:
        output.show_json(review)
    output.note(f"Review {review.id} is rejected, so its plan cannot be applied.")


def _status(review: Review) -> Text:
    if review.status == "pending" and not review.required:
        return Text("needs no approval", "dim")
    return Text(review.status, _STATUS_STYLES.get(review.status, "dim"))


def _show(review: Review, *, stderr: bool) -> None:
    decision = review.decided_by and f"{review.decided_by}, {output.when(review.decided_at)}"
    facts = {
        "State": None if review.members else f"{review.state_name}, version {review.base_version}",
        "Status": _status(review),
        "Author": f"{review.author} ({review.who})" if review.who else review.author,
        "Planned": output.when(review.created_at),
        "Expires": output.when(review.expires_at) if review.status in ("pending", "approved", "expired") else None,
        "Commit": review.commit,
        "Reason": review.reason,
        "Soft lock": approval.soft_lock_text(review),
        "Job": review.link,
        "Targets": ", ".join(review.summary.targets),
        "Decided by": decision,
        "Comment": review.comment,
    }
    lines: list[str | Text] = [output.text(f"Review {review.id}", "bold")]
    lines += [Text.assemble(f"  {name + ':':<12}", output.text(value)) for name, value in facts.items() if value]
    for warning in filter(None, [approval.explanation(review), approval.uncommitted_warning(review)]):
        lines += ["", output.text(warning, "yellow")]
    lines += ["", *_plan_lines(review.summary)]
    for member in review.members:
        title = output.text(f"{member.state_name}, version {member.base_version}: ", "bold cyan")
        lines += ["", Text.assemble(title, _status(member)), *_plan_lines(member.summary)]
    if review.hidden_members:
        lines += ["", f"It also has {plural(review.hidden_members, 'plan')} on states that you may not read."]
    if waiting := review.summary.waiting:
        lines += ["", f"Planned after this apply, and not covered by this review: {', '.join(waiting)}"]
    for line in lines:
        output.show(line, stderr=stderr)
    if not stderr and review.required and review.status == "pending":
        output.note(approval.how_to_approve(review))


def _plan_lines(summary: PlanSummary) -> list[str | Text]:
    lines = list(plan_view.in_full(summary))
    if summary.quota:
        lines += ["", quota_text.verdict(summary.quota)]
        lines += [output.text(rules.describe(broken), "red") for broken in summary.quota.broken_rules]
    return lines
