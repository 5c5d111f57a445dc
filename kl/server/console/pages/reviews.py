"""Reading a plan, and approving or rejecting it."""

from msgspec.structs import replace
from starlette.responses import Response

from kl.core import approval, plan_text
from kl.core.api import reviews
from kl.core.api.endpoint import Role
from kl.core.api.inspect import Page
from kl.core.api.reviews import Review
from kl.errors import InvalidInputError
from kl.server.console import review_page
from kl.server.console.visit import PageRoute, Question, Visit
from kl.server.services.reviews import identity_of, obstacle_to_approval

_REVIEWS_A_PAGE = 20


def listing(visit: Visit) -> Response:
    """Plans that wait for someone come first, however many newer ones there are. Each list has pages of its own."""
    request = reviews.ListReviews(prefix=visit.text("prefix"), limit=_REVIEWS_A_PAGE + 1)
    waiting = visit.ask(reviews.LIST, replace(request, waiting=True, after=visit.text("waiting") or None)).reviews
    request = replace(request, not_waiting=True, all=bool(visit.text("all")), after=visit.text("cursor") or None)
    others = visit.ask(reviews.LIST, request).reviews
    return visit.page(
        "reviews/list.html", waiting=_page(waiting), others=_page(others), is_dangerous=review_page.is_dangerous
    )


def _page(found: list[Review]) -> Page[Review]:
    return Page(found[:_REVIEWS_A_PAGE], found[_REVIEWS_A_PAGE - 1].id if len(found) > _REVIEWS_A_PAGE else None)


def list_form(visit: Visit) -> Response:
    return visit.page("reviews/list.html")


def show(visit: Visit) -> Response:
    review = visit.ask(reviews.SHOW, reviews.OfReview(visit.request.path_params["id"]))
    plans = review_page.plans_of(review)
    return visit.page(
        "reviews/show.html",
        review=review,
        plans=plans,
        page=review_page.parts_on_page(review, visit.number("cursor")),
        text=plan_text,
        is_dangerous=review_page.is_dangerous,
        warnings=list(filter(None, [approval.explanation(review), approval.uncommitted_warning(review)])),
        soft_lock=approval.soft_lock_text(review),
        may_decide=not review.hidden_members and all(visit.may(Role.APPLY, plan.state_name) for plan in plans),
        obstacle=obstacle_to_approval(visit.db, visit.caller, review.id),
    )


def decide(visit: Visit) -> Response:
    decision = visit.text("decision")
    if decision not in ("approved", "rejected"):
        raise InvalidInputError("No decision is given.", "Choose Approve or Reject.")
    request = reviews.Decide(visit.request.path_params["id"], visit.text("comment"))
    if decision == "rejected" and not visit.text("confirmed"):
        return _reject_question(visit, request)
    review = visit.ask(reviews.APPROVE if decision == "approved" else reviews.REJECT, request)
    if review.decided_by == str(identity_of(visit.caller)):
        return visit.done(f"You {decision} the plan.", visit.path, "good" if decision == "approved" else "info")
    return visit.done(
        f"{review.decided_by} had {decision} the plan already. Your decision is noted too.", visit.path, "info"
    )


def _reject_question(visit: Visit, request: reviews.Decide) -> Response:
    review = visit.ask(reviews.SHOW, reviews.OfReview(request.id, brief=True))
    visit.require(Role.APPLY, review.state_name, "Deciding on a review")
    freed = " A soft lock that the plan took is released." if review.soft_lock_held else ""
    question = Question(
        title=f"Reject the plan{'s' if review.members else ''} for {review.place}?",
        facts={"Plan": review.summary.headline, "Author": review.author, "Your comment": request.comment},
        consequence="This cannot be undone. The plan can never be applied, so its author has to plan again." + freed,
        button="Reject",
        fields={"decision": "rejected", "comment": request.comment, "confirmed": 1},
        back=visit.url(visit.path),
    )
    return visit.page("confirm.html", question=question)


PAGES = [
    PageRoute("GET", "reviews", Role.READ, listing, list_form),
    PageRoute("GET", "reviews/{id}", Role.READ, show),
    PageRoute("POST", "reviews/{id}", Role.APPLY, decide, show),
]
